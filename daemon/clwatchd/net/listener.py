"""The TCP socket that other machines connect to."""

import asyncio
import contextlib
import errno
import fcntl
import ipaddress
import resource
import socket
from collections.abc import Callable

from clwatch.protocol.errors import UnavailableError
from clwatchd.config import ADDRESS

_SILENCE_SECONDS = 30
_SIOCGIFADDR = 0x8915
_DESCRIPTORS = 65536  # a connection takes five, and the usual soft limit is 1,024
_PAUSE_SECONDS = 0.1


class Listener:
    def __init__(self, on_connection: Callable[[socket.socket, str], None]) -> None:
        """`on_connection` gets the peer's IP address too, and may raise OSError."""
        self._on_connection = on_connection
        self._socket: socket.socket | None = None
        self._loop = asyncio.get_running_loop()
        self.address: str | None = None

    def move(self, address: str | None) -> None:
        """If that fails, it listens where it did."""
        old = self.address
        self._close()  # first, as 0.0.0.0 and a single address cannot share a port
        try:
            self._open(address)
        except OSError as error:
            self._open(old)
            is_foreign = error.errno in (errno.ENODEV, errno.EADDRNOTAVAIL)
            hint = "; give one of this machine's IP addresses, or 0.0.0.0" if is_foreign else ""
            reason = (error.strerror or str(error)).partition(" (while")[0]
            raise UnavailableError(f"cannot listen on {address}: {reason}{hint}") from None

    def _open(self, address: str | None) -> None:
        if not (parts := ADDRESS.fullmatch(address or "")):
            return
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _DESCRIPTORS)), hard))
        is_v6 = "[" in parts["host"]
        self._socket = listener = socket.create_server(
            (_ip_address(parts["host"]), int(parts["port"])),
            family=socket.AF_INET6 if is_v6 else socket.AF_INET,
            backlog=socket.SOMAXCONN,
            dualstack_ipv6=is_v6,
        )
        listener.setblocking(False)
        # Connections inherit these. TCP finds dead clients, as ZeroMQ's heartbeats can abort the process.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _SILENCE_SECONDS)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENCE_SECONDS * 1000)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = address
        self._watch(listener)

    def _close(self) -> None:
        if self._socket:
            self._loop.remove_reader(self._socket)
            self._socket.close()
        self._socket = self.address = None

    def _watch(self, listener: socket.socket) -> None:
        if listener is self._socket:
            self._loop.add_reader(listener, self._accept, listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            with contextlib.ExitStack() as unwanted:
                connection, peer = listener.accept()
                self._on_connection(unwanted.enter_context(connection), peer[0])
                unwanted.pop_all()
        except (BlockingIOError, ConnectionError):
            return
        except OSError:  # out of descriptors or threads, and the socket stays ready
            self._loop.remove_reader(listener)
            self._loop.call_later(_PAUSE_SECONDS, self._watch, listener)


def _ip_address(host: str) -> str:
    """Any other word is the name of an interface."""
    with contextlib.suppress(ValueError):
        return str(ipaddress.ip_address("0.0.0.0" if host == "*" else host.strip("[]")))
    with socket.socket() as asker:
        return socket.inet_ntoa(fcntl.ioctl(asker, _SIOCGIFADDR, host.encode().ljust(40, b"\0"))[20:24])
