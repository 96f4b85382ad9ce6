"""The way to one host's daemon."""

from typing import Protocol

import zmq

from clwatch.protocol.relay import Relay
from clwatch.protocol.snapshot import Problem

STARTING_SECONDS = 0.01
"""Between attempts to reach a daemon that is starting."""


class Lost(Exception):
    def __init__(self, problem: Problem | None, *, again: bool = True) -> None:
        self.problem = problem
        """None while the daemon is starting."""
        self.again = again

    @staticmethod
    def because(reason: str, *, again: bool = True) -> "Lost":
        return Lost(Problem(reason, 3), again=again)


class Route(Protocol):
    name: str
    """As the user knows the host. Also its folder in the mirror."""
    remote: bool
    patience: float
    """Seconds that a connection may take."""

    def connect(self, socket: zmq.Socket[bytes], *, start: bool) -> Relay | None:
        """With `start`, a daemon that is not running is wanted. Raises UnavailableError.

        Another machine is always reached through a relay, which the caller closes.
        """

    def failure(self, event: int | None) -> Lost:
        """Why connecting failed, given ZeroMQ's event (None for silence)."""

    def close(self) -> None: ...
