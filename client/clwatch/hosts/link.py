"""One connection to one daemon. It is never reused: ZeroMQ would hand old messages to a restarted daemon."""

import os
import sys
import time
from collections.abc import Iterator

import zmq

from clwatch.hosts.route import Lost, Route
from clwatch.protocol import codec, limits
from clwatch.protocol import messages as m
from clwatch.protocol.errors import ClwatchError, UnavailableError
from clwatch.protocol.relay import FRAME_BYTES, Relay
from clwatch.protocol.version import RELEASE

_SILENCE_SECONDS = 5 * m.BEAT_SECONDS
_NEVER_MS = 1 << 30
_BATCH = 4  # so that one busy host does not keep the others waiting
_FAILURES = (
    zmq.EVENT_CLOSED
    | zmq.EVENT_DISCONNECTED
    | zmq.EVENT_HANDSHAKE_FAILED_AUTH
    | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
    | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
    | zmq.EVENT_CONNECT_RETRIED
)


class Link:
    def __init__(self, route: Route, *, start: bool) -> None:
        self._route = route
        self.welcome: m.Welcome | None = None
        self.deadline = time.monotonic() + route.patience
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._socket = socket = self._context.socket(zmq.DEALER)
        socket.routing_id = b"c" + os.urandom(m.ROUTING_ID_BYTES)
        # While the receive queue is full, as when a caller pauses, a heartbeat or a reconnection by ZeroMQ can
        # abort the process. Turning reconnection off with -1 would drop the daemon's last words.
        socket.reconnect_ivl = _NEVER_MS
        socket.handshake_ivl = 0  # its limit would report silence as it reports a wrong key
        socket.maxmsgsize = FRAME_BYTES
        socket.sndhwm, socket.rcvhwm = 0, 16
        self._monitor = socket.get_monitor_socket(_FAILURES)
        self.sockets = (socket, self._monitor)
        self._relay: Relay | None = None
        self._submitted_bytes = 0
        """No less than our snapshots take of what is unsent. All else is sent only at the daemon's prompting."""
        try:
            self._relay = route.connect(socket, start=start)
            self.send(m.Hello(RELEASE))
        except (ClwatchError, OSError) as error:
            self.close()
            raise Lost.because(str(error), again=False) from None

    def send(self, message: m.Message) -> None:
        if self.welcome and self.welcome.role == "read" and codec.size(message) > limits.READER_BYTES:
            raise UnavailableError(codec.MAY_ONLY_MIRROR)  # the daemon would not read far enough to say so
        frame = codec.encode(message, compress=self._route.remote)
        if self._relay:
            self._submitted_bytes = min(self._submitted_bytes, self._relay.unsent_bytes)
            self._submitted_bytes += len(frame) if isinstance(message, m.Submit) else 0
            self._relay.sending(len(frame))
        try:
            self._socket.send(frame, zmq.DONTWAIT)
        except zmq.Again:
            return  # the connection is gone, which `receive` is about to say

    def receive(self) -> Iterator[m.FromDaemon]:
        """What has come, without waiting. Raises Lost."""
        for _ in range(_BATCH):
            has_ended = self._monitor.poll(0)  # asked first, so that the daemon's last words are heard
            if not self._socket.poll(0):
                if has_ended or time.monotonic() >= self.deadline:
                    raise self._loss()
                return
            try:
                message = codec.decode_from_daemon(self._next_frame())
            except codec.ProtocolError as error:
                raise Lost.because(str(error), again=False) from None
            if isinstance(message, m.Refused):
                raise Lost(message.problem, again=message.again)
            if isinstance(message, m.Welcome):
                self.welcome = message
            yield message
            self.deadline = time.monotonic() + _SILENCE_SECONDS

    def close(self) -> None:
        if not self._socket.closed:
            for socket in self.sockets:
                socket.close(linger=0)
            self._context.term()
            if self._relay:
                self._relay.close()
            self._route.close()

    def _next_frame(self) -> bytes:
        frame = self._socket.recv()
        if self._relay:
            self._relay.took(len(frame))
            if self._relay.unsent_bytes > self._submitted_bytes + limits.UNSENT_BYTES:
                raise codec.ProtocolError("the daemon asks, and does not read the answers")
        return frame

    def _loss(self) -> Lost:
        event = None
        if self._monitor.poll(0):
            event = int.from_bytes(self._monitor.recv_multipart()[0][:2], sys.byteorder)
        if not event and self._relay and self._relay.stalled:
            return Lost.because("the daemon sent a message beyond the limits", again=False)
        if self.welcome:
            return Lost.because("the connection was lost" if event else "the daemon has stopped answering")
        return self._route.failure(event)
