"""One TCP connection. Each has a ZeroMQ socket of its own, so that closing it frees all that it held."""

import asyncio
import contextlib
import os
import secrets
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection

import zmq
import zmq.asyncio

from clwatch.protocol import limits
from clwatch.protocol.relay import FRAME_BYTES, Relay
from clwatchd.net.keys import Person

_STRANGER_SECONDS = 30
_STALLED_BEATS = 3


class Connection:
    def __init__(
        self, router: zmq.asyncio.Socket, outer: socket.socket, origin: str, on_end: Callable[[], None]
    ) -> None:
        """Raises OSError, RuntimeError or ZMQError if the machine is out of something."""
        self.origin = origin
        self.stranger_since: float | None = time.monotonic()
        """None while it has a session."""
        self._stalled_beats = 0
        loop = asyncio.get_running_loop()

        def end() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(on_end)

        # An abstract name needs no room on a disk. The filter keeps other processes from going round the relay.
        name = f"clwatch-{secrets.token_hex(16)}"
        router.setsockopt(zmq.IPC_FILTER_PID, os.getpid())
        router.bind(f"ipc://@{name}")
        with contextlib.ExitStack() as unwanted:
            inner = unwanted.enter_context(socket.socket(socket.AF_UNIX))
            inner.connect(f"\0{name}")
            self.relay = Relay(inner, lambda: outer, limits.STRANGER_BYTES, end)
            unwanted.pop_all()

    def admit(self, person: Person) -> None:
        self.stranger_since = None
        self.relay.allow(FRAME_BYTES if person.role == "submit" else limits.READER_BYTES + 1024)

    def dismiss(self) -> None:
        """Its session has ended. It may say hello again, if it is quick."""
        self.stranger_since = self.stranger_since or time.monotonic()
        self.relay.allow(limits.STRANGER_BYTES)

    def took(self, frames: list[zmq.Frame]) -> None:
        self._stalled_beats = 0
        for frame in frames:
            self.relay.took(len(frame))

    def is_overdue(self) -> bool:
        """Asked at each beat. Beats and not seconds are counted, as a busy daemon stalls its clients too."""
        self._stalled_beats = self._stalled_beats + 1 if self.relay.stalled else 0
        waited = time.monotonic() - self.stranger_since if self.stranger_since else 0
        return self._stalled_beats >= _STALLED_BEATS or waited > _STRANGER_SECONDS


def surplus(connections: Collection[Connection]) -> Connection | None:
    """If there are too many strangers, the oldest from the address that has most. So a newcomer always gets in."""
    strangers = [one for one in connections if one.stranger_since]
    if len(strangers) <= limits.STRANGERS:
        return None
    counts = Counter(one.origin for one in strangers)
    return min(strangers, key=lambda one: (-counts[one.origin], one.stranger_since))
