"""Hosts that were joined with an invite, reached over TCP with CURVE."""

import socket as sockets
from pathlib import Path

import zmq
from zmq.utils import z85

from clwatch.config.tables import parse
from clwatch.hosts import relayed
from clwatch.hosts.route import Lost
from clwatch.protocol.errors import UnavailableError, UsageError, reporting, suggest
from clwatch.protocol.invite import Invite, check_name
from clwatch.protocol.relay import Relay
from clwatch.system import places
from clwatch.system.atomic import write_private


def joined_names() -> list[str]:
    return sorted(file.stem for file in places.config_dir().glob("hosts/*.toml"))


def join(content: bytes, origin: str, name: str | None) -> tuple[str, Invite]:
    """A new invite from the same daemon replaces the old one. One from another daemon needs its own name."""
    invite = parse(content, Invite, origin)
    name = (name or invite.host).lower()
    if name == "local":
        raise UsageError("`local` is your own daemon's name; choose another with --as")
    if not invite.address.startswith("tcp://"):
        raise UsageError(f"{origin}: address: expected tcp://HOST:PORT")
    file = _file(check_name(name, "a host"))
    if file.exists() and _read(file).server_key != invite.server_key:
        raise UsageError(f"another host is already called {name}; choose a name with --as, or remove {file}")
    write_private(file, content)
    return name, invite


class Joined:
    remote = True
    patience = 5.0

    def __init__(self, name: str) -> None:
        self.name = name.lower()
        if self.name not in (known := joined_names()):
            hint = (
                suggest(name, ["local", *known])
                or "; `clwatch join INVITE` adds one, and ssh://BOX needs none"
            )
            raise UsageError(f"there is no host {name!r}{hint}")
        self._invite = _read(_file(self.name))

    def connect(self, socket: zmq.Socket[bytes], *, start: bool) -> Relay:
        secret = z85.encode(bytes.fromhex(self._invite.secret_key))
        socket.curve_secretkey, socket.curve_publickey = secret, zmq.curve_public(secret)
        socket.curve_serverkey = bytes.fromhex(self._invite.server_key)
        host, _, port = self._invite.address.removeprefix("tcp://").rpartition(":")
        if not (host and port.isascii() and port.isdigit() and len(port) < 6 and int(port) < 1 << 16):
            raise UnavailableError(f"cannot connect to {self._invite.address}: expected tcp://HOST:PORT")
        self._relay = relayed.connect(socket, lambda: self._dial(host, int(port)))
        return self._relay

    def _dial(self, host: str, port: int) -> sockets.socket:
        """In the relay's thread, so that a name that is slow to resolve holds up no other host."""
        connection = sockets.socket(sockets.AF_INET6 if "[" in host else sockets.AF_INET)
        try:
            connection.setsockopt(sockets.IPPROTO_TCP, sockets.TCP_NODELAY, 1)
            connection.settimeout(2 * self.patience)
            connection.connect((host.strip("[]"), port))
            connection.settimeout(None)
        except (OSError, TypeError, ValueError) as error:  # the last two for what cannot be a name
            connection.close()
            raise OSError(error) from None
        return connection

    def failure(self, event: int | None) -> Lost:
        address = self._invite.address
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            reason = "the host refuses your key: it was revoked or replaced; ask its administrator for a new invite"
            return Lost.because(reason, again=False)
        handshakes = (zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL)
        if event in handshakes and self._relay.connected:
            return Lost.because(
                f"what answers at {address} does not hold the server key of your invite; "
                "if the host was set up anew, ask for a new invite"
            )
        silence = f": no answer within {self.patience:g} s" if event is None else ""
        return Lost.because(f"{address} is unreachable{silence}")

    def close(self) -> None:
        pass


def _file(name: str) -> Path:
    return places.config_dir() / "hosts" / f"{name}.toml"


def _read(file: Path) -> Invite:
    with reporting(f"cannot read {file}"):
        return parse(file.read_bytes(), Invite, str(file))
