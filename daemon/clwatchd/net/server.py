"""The sockets. The local one is guarded by its folder's mode; the TCP one is always CURVE."""

import asyncio
import errno
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator
from zmq.utils import z85

from clwatch.protocol import codec, limits, places
from clwatch.protocol import messages as m
from clwatch.protocol.errors import ClwatchError, UnavailableError, UsageError
from clwatch.protocol.snapshot import Problem
from clwatch.protocol.text import printable
from clwatchd.net.keys import Keys, Person
from clwatchd.net.session import Host, Session

log = logging.getLogger(__name__)

_DOMAIN = "clwatch"
_QUEUE = 64  # messages; a client that reads never has more than a few on their way
_SILENCE_SECONDS = 30
_RELEASE_SECONDS = 1  # `unbind` returns before the port is free
_REFUSAL_CHARACTERS = 2000

Peer = tuple[zmq.asyncio.Socket, bytes]


class Server:
    def __init__(self, host: Host, keys: Keys) -> None:
        self._host, self._keys = host, keys
        self._context = zmq.asyncio.Context()
        self._context.linger = 0
        self._tasks: list[asyncio.Task[None]] = []
        self._tcp: zmq.asyncio.Socket | None = None
        self._local: zmq.asyncio.Socket | None = None
        self._address: str | None = None
        self._bound = ""  # as ZeroMQ spells it
        self._authenticator = _Authenticator(self._context, log=logging.getLogger("zap"))
        self.sessions: dict[Peer, Session] = {}

    def listen_locally(self, socket: Path) -> None:
        """May be called again, if the socket's file was removed."""
        self._local = self._local or self._router(remote=False)
        self._local.bind(f"ipc://{places.short_path(socket)}")

    def listen(self, address: str | None) -> None:
        """Moves the TCP socket, if the address differs. Clients that are connected by the old one are cut."""
        old = self._address
        if address == old:
            return
        self._tcp = router = self._tcp or self._curve_router()
        try:
            try:
                self._move(router, address)
            except zmq.ZMQError as error:
                if error.errno != errno.EADDRINUSE or _port(address) != _port(old):
                    raise
                self._move(router, None)  # 0.0.0.0 and a single address cannot share a port, even briefly
                self._move(router, address, _RELEASE_SECONDS)
        except zmq.ZMQError as error:
            if old != self._address:
                self._move(router, old, _RELEASE_SECONDS)
            is_foreign = error.errno in (errno.ENODEV, errno.EADDRNOTAVAIL)
            hint = "; give one of this machine's IP addresses, or 0.0.0.0" if is_foreign else ""
            raise UnavailableError(
                f"cannot listen on {address}: {zmq.strerror(error.errno or 0)}{hint}"
            ) from None

    def beat(self) -> None:
        """Shows each client that the event loop lives, and finds those that are gone or revoked."""
        for peer, session in list(self.sessions.items()):
            if self._admitted(session):
                self._send(peer, m.Beat())
            if session.closed:
                self.sessions.pop(peer, None)

    async def close(self) -> None:
        for session in self.sessions.values():
            session.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._tcp:
            self._authenticator.stop()
        self._context.destroy(linger=0)

    def _move(self, router: zmq.asyncio.Socket, address: str | None, patience: float = 0) -> None:
        deadline = time.monotonic() + patience
        while address:
            try:
                router.ipv6 = "[" in address
                router.bind(address)
                break
            except zmq.ZMQError:
                if time.monotonic() >= deadline:
                    raise
                time.sleep(0.005)
        if self._address:
            router.unbind(self._bound)
        self._address, self._bound = address, router.get_string(zmq.LAST_ENDPOINT)

    def _curve_router(self) -> zmq.asyncio.Socket:
        key = self._keys.server()
        self._authenticator.configure_curve_callback(_DOMAIN, _Doorman(self._keys))
        self._authenticator.start()
        router = self._router(remote=True)
        router.curve_server = True
        router.curve_secretkey = bytes.fromhex(key.secret_key)
        # Without these two, a CURVE server whose authenticator is not running lets anyone in.
        router.zap_domain = _DOMAIN.encode()
        router.zap_enforce_domain = True
        # TCP finds dead clients. ZeroMQ's heartbeats abort the process if a peer goes while its queue is full.
        router.tcp_maxrt = _SILENCE_SECONDS * 1000
        router.tcp_keepalive, router.tcp_keepalive_idle = 1, _SILENCE_SECONDS
        return router

    def _router(self, remote: bool) -> zmq.asyncio.Socket:
        router = self._context.socket(zmq.ROUTER)
        router.router_mandatory = True  # or a message to a client that is gone or full vanishes silently
        router.maxmsgsize = limits.MESSAGE_BYTES + 1024
        router.sndhwm, router.rcvhwm = _QUEUE, 8
        self._tasks.append(asyncio.create_task(self._read(router, remote)))
        return router

    async def _read(self, router: zmq.asyncio.Socket, remote: bool) -> None:
        while True:
            frames = await router.recv_multipart(copy=False)
            peer = (router, frames[0].bytes)
            try:
                self._handle(peer, frames[1:], self._identify(frames[-1]) if remote else None)
            except ClwatchError as error:
                self._refuse(peer, error)
            except OSError as error:
                self._refuse(peer, UnavailableError(str(error)), again=True)
            except Exception as error:  # one client's message must never stop the others'
                log.exception("handling a message")
                self._refuse(peer, UnavailableError(f"internal error: {error!r}"))
            await asyncio.sleep(0)  # a socket that is always ready would never let other tasks run

    def _identify(self, frame: zmq.Frame) -> Person:
        if person := self._keys.person(str(frame.get("User-Id"))):
            return person
        raise _revoked()

    def _handle(self, peer: Peer, frames: list[zmq.Frame], person: Person | None) -> None:
        # A routing id that could be guessed would let another take over a connection that has just dropped.
        if len(frames) != 1 or len(peer[1]) < m.ROUTING_ID_BYTES:
            raise codec.ProtocolError(
                "a message is one frame, from a socket with a random 16-byte routing id"
            )
        message = codec.decode_from_client(frames[0].bytes)
        session = self.sessions.get(peer)
        if session and not session.closed:
            if session.person != person:
                raise _revoked()
            session.handle(message)
        elif not isinstance(message, m.Hello):
            self._send(peer, m.Refused(Problem("the daemon dropped this connection", 3), again=True))
        elif person and self._is_at_limit(person):
            raise UsageError(f"you have {limits.CONNECTIONS} connections to this host, which is the limit")
        else:
            self.sessions[peer] = Session(self._host, person, self._sender(peer))
            if person:
                log.info("%s connected", person.name, extra={"CLWATCH_PERSON": person.name})

    def _is_at_limit(self, person: Person) -> bool:
        """Only sending shows that a client has gone, and a script may run many commands between two beats."""
        own = [peer for peer, session in self.sessions.items() if session.person == person]
        for peer in own if len(own) >= limits.CONNECTIONS else ():
            self._send(peer, m.Beat())
        return sum(peer in self.sessions for peer in own) >= limits.CONNECTIONS

    def _sender(self, peer: Peer) -> Callable[[m.Message], None]:
        def send(message: m.Message) -> None:
            session = self.sessions.get(peer)
            if not session or isinstance(message, m.Refused) or self._admitted(session):
                self._send(peer, message)

        return send

    def _admitted(self, session: Session) -> bool:
        if (
            session.person
            and not session.closed
            and self._keys.person(session.person.public_key) != session.person
        ):
            session.refuse(_revoked())
        return not session.closed

    def _refuse(self, peer: Peer, error: ClwatchError, again: bool = False) -> None:
        # It may quote the client at any length, or a path that is not UTF-8.
        problem = Problem(printable(str(error)[:_REFUSAL_CHARACTERS]), error.exit_code)
        self._send(peer, m.Refused(problem, again))
        self._drop(peer)

    def _drop(self, peer: Peer) -> None:
        if session := self.sessions.pop(peer, None):
            session.close()

    def _send(self, peer: Peer, message: m.Message) -> None:
        """Never waits. A client whose queue is full has not read for minutes, and starts anew when it wakes."""
        frame = codec.encode(message, compress=peer[0] is self._tcp)
        try:
            # With DONTWAIT the future is done at once.
            cast(asyncio.Future[None], peer[0].send_multipart((peer[1], frame), zmq.DONTWAIT)).result()
        except zmq.ZMQError:
            self._drop(peer)


class _Authenticator(AsyncioAuthenticator):
    def curve_user_id(self, client_public_key: bytes) -> str:
        return client_public_key.hex()


class _Doorman:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys

    def callback(self, domain: str, key: bytes) -> bool:
        """Must not raise: that would hang every later handshake."""
        try:
            self._keys.refresh()
            return self._keys.person(z85.decode(key).hex()) is not None
        except Exception:
            log.exception("checking a key")
            return False


def _port(address: str | None) -> str | None:
    return address and address.rpartition(":")[2]


def _revoked() -> UnavailableError:
    return UnavailableError("your key was revoked or replaced; ask the administrator for a new invite")
