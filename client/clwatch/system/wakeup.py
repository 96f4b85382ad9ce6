"""Wakes a thread that waits on sockets, from another thread or a signal handler."""

import contextlib
import socket


class Wakeup:
    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self.descriptor = self._reader.fileno()
        """Readable from `set` until `clear`."""

    def set(self, *_: object) -> None:
        with contextlib.suppress(BlockingIOError):  # it is set already
            self._writer.send(b"!")

    def clear(self) -> None:
        self._reader.recv(1 << 16)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()
