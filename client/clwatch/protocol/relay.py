"""Stands between another machine and a ZeroMQ socket, and bounds what ZeroMQ holds for that connection.

ZeroMQ bounds a frame, but keeps any number of them until their message ends, and cannot close one connection.
So it never gets the real connection. A frame's length is not encrypted, and the relay passes a frame on only
when there is room for it; otherwise the peer waits. Both threads sleep until bytes come.
"""

import contextlib
import socket
import threading
from collections import deque
from collections.abc import Callable

from clwatch.protocol import limits

FRAME_BYTES = limits.MESSAGE_BYTES + 1024
_GREETING_BYTES = 64
_LONG = 2  # the flag of a frame whose length takes eight bytes and not one
_CURVE_BYTES = 33  # that encryption adds to a frame
_READ_BYTES = 256 * 1024
_UPKEEP_BYTES = 128  # about what ZeroMQ takes for a queued frame, beyond its content


class Relay:
    def __init__(
        self,
        inner: socket.socket,
        dial: Callable[[], socket.socket],
        room: int = FRAME_BYTES,
        on_end: Callable[[], object] = lambda: None,
    ) -> None:
        """`inner` leads to ZeroMQ, and `dial` gives the way to the peer. The relay closes both.

        `dial` may take long or raise OSError. It and `on_end` are called from other threads.
        """
        self._sockets, self._room, self._on_end = [inner], room, on_end
        self._change = threading.Condition()
        self._closed = False
        self._unread: deque[int] = deque()  # the lengths of the frames that were let in
        self._unsent: deque[int] = deque()
        self._unread_bytes = 0
        self.unsent_bytes = 0
        """What ZeroMQ holds for the peer."""
        self.stalled = False
        """Whether a frame waits for room. If ZeroMQ has no message to give, none will ever be made."""
        self.connected = False
        threading.Thread(target=self._run, args=(inner, dial), daemon=True).start()

    def allow(self, room: int) -> None:
        with self._change:
            self._room = room
            self._change.notify_all()

    def took(self, length: int) -> None:
        """ZeroMQ has handed over a frame. Those before it were ZeroMQ's own, such as the handshake's."""
        with self._change:
            while self._unread:
                self._unread_bytes -= (oldest := self._unread.popleft())
                if _is_same(oldest, length):
                    break
            self._change.notify_all()

    def sending(self, length: int) -> None:
        """To be called before ZeroMQ is given a frame."""
        with self._change:
            self._unsent.append(length)
            self.unsent_bytes += length + _UPKEEP_BYTES

    def close(self) -> None:
        with self._change:
            self._closed = True
            self._change.notify_all()
            for end in self._sockets:
                with contextlib.suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def _run(self, inner: socket.socket, dial: Callable[[], socket.socket]) -> None:
        outwards = None
        with contextlib.suppress(OSError, RuntimeError):  # the second, if there is no thread to be had
            outer = dial()
            with self._change:
                self._sockets.append(outer)
                self.connected = not self._closed
            if self.connected:
                thread = threading.Thread(target=self._pass_outwards, args=(inner, outer), daemon=True)
                thread.start()
                outwards = thread
                self._pass(outer, inner, self._let_in)
        with contextlib.suppress(OSError):
            inner.shutdown(socket.SHUT_WR)  # ZeroMQ reads the peer's last words, and then hangs up
        if outwards:
            outwards.join()
        else:
            self._on_end()
        with self._change:
            self._change.wait_for(lambda: self._closed)
            for end in self._sockets:
                end.close()

    def _pass_outwards(self, inner: socket.socket, outer: socket.socket) -> None:
        with contextlib.suppress(OSError):
            self._pass(inner, outer, self._let_out)
        self._on_end()

    def _pass(self, source: socket.socket, sink: socket.socket, admit: Callable[[int], bool]) -> None:
        """Copies a stream of ZMTP 3. ZeroMQ itself hangs up on any other greeting."""
        at, rest = _GREETING_BYTES, b""  # where the next frame begins, and the part of its header that came
        while fresh := source.recv(min(_READ_BYTES, max(self._room, 1))):
            data, done = rest + fresh, 0
            while at < len(data) and (body := at + (9 if data[at] & _LONG else 2)) <= len(data):
                length = int.from_bytes(data[at + 1 : body])
                if not admit(length):
                    sink.sendall(data[done:at])
                    done = at
                    if not self._wait_to_let_in(length):
                        return
                at = body + length
            sink.sendall(data[done:at])
            at, rest = max(at - len(data), 0), data[at:]

    def _let_in(self, length: int) -> bool:
        with self._change:
            if len(self._unread) >= limits.UNREAD_FRAMES or self._unread_bytes + length > self._room:
                return False
            self._unread.append(length)
            self._unread_bytes += length
            return True

    def _wait_to_let_in(self, length: int) -> bool:
        with self._change:
            self.stalled = True
            self._change.wait_for(lambda: length > FRAME_BYTES or self._closed or self._let_in(length))
            self.stalled = False
            return length <= FRAME_BYTES and not self._closed

    def _let_out(self, length: int) -> bool:
        with self._change:
            if self._unsent and _is_same(length, self._unsent[0]):
                self.unsent_bytes -= self._unsent.popleft() + _UPKEEP_BYTES
        return True


def _is_same(on_the_wire: int, plain: int) -> bool:
    return on_the_wire - plain in (0, _CURVE_BYTES)
