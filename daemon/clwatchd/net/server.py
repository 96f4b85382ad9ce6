"""The sockets. The local one is guarded by its folder's mode; those of TCP connections are always CURVE."""

import asyncio
import logging
import socket as sockets
from collections.abc import Callable
from pathlib import Path
from typing import cast

import zmq
import zmq.asyncio
from zmq.auth.asyncio import AsyncioAuthenticator
from zmq.utils import z85

from clwatch.protocol import codec, limits
from clwatch.protocol import messages as m
from clwatch.protocol.errors import ClwatchError, UnavailableError, UsageError
from clwatch.protocol.relay import FRAME_BYTES
from clwatch.protocol.snapshot import Problem
from clwatch.system import places
from clwatch.system.text import printable
from clwatchd.net.connection import Connection, surplus
from clwatchd.net.keys import Keys, Person
from clwatchd.net.listener import Listener
from clwatchd.net.session import Host, Session

log = logging.getLogger(__name__)

_DOMAIN = "clwatch"
_QUEUE = 64  # messages; a client that reads never has more than a few on their way
_LAST_WORDS_SECONDS = 1
_REFUSAL_CHARACTERS = 2000

Peer = tuple[zmq.asyncio.Socket, bytes]


class Server:
    def __init__(self, host: Host, keys: Keys) -> None:
        self._host, self._keys = host, keys
        self._context = zmq.asyncio.Context()
        self._context.linger = 0
        self._context.set(zmq.MAX_SOCKETS, self._context.get(zmq.SOCKET_LIMIT))
        self._readers: dict[zmq.asyncio.Socket, asyncio.Task[None]] = {}
        self._connections: dict[zmq.asyncio.Socket, Connection] = {}
        self._listener = Listener(self._accept)
        self._secret_key = b""
        self._local: zmq.asyncio.Socket | None = None
        self._authenticator = _Authenticator(self._context, log=logging.getLogger("zap"))
        self.sessions: dict[Peer, Session] = {}

    def listen_locally(self, socket: Path) -> None:
        """May be called again, if the socket's file was removed."""
        self._local = self._local or self._router()
        self._local.bind(f"ipc://{places.short_path(socket)}")

    def listen(self, address: str | None) -> None:
        """Moves the TCP socket, if the address differs. Clients that are connected by the old one are cut."""
        if address == self._listener.address:
            return
        if not self._secret_key:
            self._secret_key = bytes.fromhex(self._keys.server().secret_key)
            self._authenticator.configure_curve_callback(_DOMAIN, _KeyCheck(self._keys))
            self._authenticator.start()
        self._listener.move(address)
        for router in list(self._connections):
            self._hang_up(router)

    def beat(self) -> None:
        """Shows each client that the event loop lives, and finds those that are gone, revoked or stuck."""
        for peer, session in list(self.sessions.items()):
            session.check_builds()
            if self._admitted(peer, session):
                self._send(peer, m.Beat())
            if session.closed:
                self._drop(peer)
        for router, connection in list(self._connections.items()):
            if connection.is_overdue():
                self._hang_up(router)

    async def close(self) -> None:
        self._listener.move(None)
        for session in self.sessions.values():
            session.close()
        readers = list(self._readers.values())
        for router in list(self._readers):
            self._hang_up(router)
        await asyncio.gather(*readers, return_exceptions=True)
        if self._secret_key:
            self._authenticator.stop()
        self._context.destroy(linger=0)

    def _accept(self, outer: sockets.socket, origin: str) -> None:
        router = None
        try:
            router = ours = self._router()
            router.curve_server, router.curve_secretkey = True, self._secret_key
            # Without these two, a CURVE server whose authenticator is not running lets anyone in.
            router.zap_domain, router.zap_enforce_domain = _DOMAIN.encode(), True
            self._connections[router] = Connection(router, outer, origin, lambda: self._hang_up(ours))
        except (OSError, RuntimeError, zmq.ZMQError) as error:
            if router:
                self._hang_up(router)
            raise OSError(str(error)) from None
        if unwanted := surplus(self._connections.values()):
            self._hang_up(next(router for router, one in self._connections.items() if one is unwanted))

    def _hang_up(self, router: zmq.asyncio.Socket) -> None:
        for peer in [peer for peer in self.sessions if peer[0] is router]:
            self._drop(peer)
        if connection := self._connections.pop(router, None):
            connection.relay.close()
        if reader := self._readers.pop(router, None):
            reader.cancel()
            router.close()

    def _router(self) -> zmq.asyncio.Socket:
        router = self._context.socket(zmq.ROUTER)
        router.router_mandatory = True  # or a message to a client that is gone or full vanishes silently
        router.maxmsgsize = FRAME_BYTES
        router.sndhwm, router.rcvhwm = _QUEUE, 8
        self._readers[router] = asyncio.create_task(self._read(router))
        return router

    async def _read(self, router: zmq.asyncio.Socket) -> None:
        while True:
            self._take(router, await router.recv_multipart(copy=False))
            await asyncio.sleep(0)  # a socket that is always ready would never let other tasks run

    def _take(self, router: zmq.asyncio.Socket, frames: list[zmq.Frame]) -> None:
        peer, person = (router, frames[0].bytes), None
        try:
            if router is not self._local:
                self._connections[router].took(frames[1:])
                if not (person := self._keys.person(str(frames[-1].get("User-Id")))):
                    self._revoke(peer)
                    return
            self._handle(peer, frames[1:], person)
        except ClwatchError as error:
            self._refuse(peer, error)
        except OSError as error:
            self._refuse(peer, UnavailableError(str(error)), again=True)
        except Exception as error:  # one client's message must never stop the others'
            log.exception("handling a message")
            self._refuse(peer, UnavailableError(f"internal error: {error!r}"))

    def _handle(self, peer: Peer, frames: list[zmq.Frame], person: Person | None) -> None:
        # A routing id that could be guessed would let another take over a connection that has just dropped.
        if len(frames) != 1 or len(peer[1]) < m.ROUTING_ID_BYTES:
            raise codec.ProtocolError(
                "a message is one frame, from a socket with a random 16-byte routing id"
            )
        is_reader = person and person.role != "submit"
        longest = limits.READER_BYTES if is_reader else limits.MESSAGE_BYTES
        message = codec.decode_from_client(frames[0].bytes, longest)
        session = self.sessions.get(peer)
        if session and not session.closed:
            if session.person == person:
                session.handle(message)
            else:
                self._revoke(peer)
        elif not isinstance(message, m.Hello):
            self._send(peer, m.Refused(Problem("the daemon dropped this connection", 3), again=True))
        elif person and sum(one.person == person for one in self.sessions.values()) >= limits.CONNECTIONS:
            raise UsageError(f"you have {limits.CONNECTIONS} connections to this host, which is the limit")
        else:
            self.sessions[peer] = Session(self._host, person, self._sender(peer))
            if person and peer[0] in self._connections:
                self._connections[peer[0]].admit(person)
                log.info("%s connected", person.name, extra={"CLWATCH_PERSON": person.name})

    def _sender(self, peer: Peer) -> Callable[[m.Message], None]:
        def send(message: m.Message) -> None:
            session = self.sessions.get(peer)
            if not session or isinstance(message, m.Refused) or self._admitted(peer, session):
                self._send(peer, message)

        return send

    def _admitted(self, peer: Peer, session: Session) -> bool:
        if (
            session.person
            and not session.closed
            and self._keys.person(session.person.public_key) != session.person
        ):
            self._revoke(peer)
        return not session.closed

    def _revoke(self, peer: Peer) -> None:
        reason = "your key was revoked or replaced; ask the administrator for a new invite"
        self._refuse(peer, UnavailableError(reason))
        if connection := self._connections.get(peer[0]):
            connection.relay.allow(0)
            asyncio.get_running_loop().call_later(_LAST_WORDS_SECONDS, self._hang_up, peer[0])

    def _refuse(self, peer: Peer, error: ClwatchError, again: bool = False) -> None:
        # It may quote the client at any length, or a path that is not UTF-8.
        problem = Problem(printable(str(error)[:_REFUSAL_CHARACTERS]), error.exit_code)
        self._send(peer, m.Refused(problem, again))
        self._drop(peer)

    def _drop(self, peer: Peer) -> None:
        if session := self.sessions.pop(peer, None):
            session.close()
            if connection := self._connections.get(peer[0]):
                connection.dismiss()

    def _send(self, peer: Peer, message: m.Message) -> None:
        """Never waits. A client whose queue is full has not read for minutes, and starts anew when it wakes."""
        router, connection = peer[0], self._connections.get(peer[0])
        frame = codec.encode(message, compress=connection is not None)
        if connection:
            if connection.relay.unsent_bytes > limits.UNSENT_BYTES:
                log.info("dropping a client at %s, which does not read", connection.origin)
                self._hang_up(router)
                return
            connection.relay.sending(len(frame))
        try:
            # With DONTWAIT the future is done at once.
            cast(asyncio.Future[None], router.send_multipart((peer[1], frame), zmq.DONTWAIT)).result()
        except zmq.ZMQError:
            self._drop(peer)
            if connection:
                self._hang_up(router)


class _Authenticator(AsyncioAuthenticator):
    def curve_user_id(self, client_public_key: bytes) -> str:
        return client_public_key.hex()


class _KeyCheck:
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
