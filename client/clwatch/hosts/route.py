"""The way to one host's daemon."""

from typing import Protocol

import zmq


class Route(Protocol):
    name: str
    """As the user knows the host. Also its folder in the mirror."""
    remote: bool
    patience: float
    """Seconds that a connection may take."""

    def connect(self, socket: zmq.Socket[bytes], *, start: bool) -> None:
        """With `start`, a daemon that is not running is wanted. Raises UnavailableError."""

    def failure(self, event: int | None) -> str | None:
        """Why connecting failed, given ZeroMQ's event (None for silence). None to try again at once."""

    def close(self) -> None: ...


def route(host: str) -> Route:
    if host == "local":
        from clwatch.hosts.local import Local

        return Local()
    if host.startswith("ssh://"):
        from clwatch.hosts.ssh import Ssh

        return Ssh(host)
    from clwatch.hosts.joined import Joined

    return Joined(host)
