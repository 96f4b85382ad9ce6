"""Catches what kernels print. Drivers write it to the process's standard output, without end."""

import ctypes
import os
from contextlib import suppress
from types import TracebackType

PRINTED_BYTES = 16 << 10


class Printed:
    """Standard output becomes a pipe that never blocks and is seldom read: what does not fit is lost."""

    def __enter__(self) -> "Printed":
        self._original = os.dup(1)
        self._pipe, end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        os.dup2(end, 1)
        os.close(end)
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.take()
        os.dup2(self._original, 1)
        os.close(self._original)
        os.close(self._pipe)

    def take(self) -> bytes:
        """The start of what was printed since the last call."""
        ctypes.CDLL(None).fflush(None)
        text = b""
        with suppress(BlockingIOError):
            text = os.read(self._pipe, 1 << 20)
        return text if len(text) <= PRINTED_BYTES else text[:PRINTED_BYTES] + b"\n[the output was cut here]\n"
