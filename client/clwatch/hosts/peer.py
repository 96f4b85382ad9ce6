"""One host, through any number of connections: connects, retries, and says how it is."""

import time
from collections.abc import Iterator

import zmq

from clwatch.hosts.conversation import Conversation
from clwatch.hosts.link import Link
from clwatch.hosts.route import STARTING_SECONDS, Lost, Route
from clwatch.mirror.sink import Sink
from clwatch.protocol import messages as m
from clwatch.protocol.errors import ClwatchError
from clwatch.protocol.snapshot import Problem, Snapshot
from clwatch.protocol.transfer import Read
from clwatch.results import Event, Health

_FIRST_RETRY_SECONDS = 0.05
_LAST_RETRY_SECONDS = {False: 1.0, True: 5.0}  # by whether the host is remote
_RECONNECTIONS = 3  # of a command that runs once
_WAIT_FOR_LOCAL_SECONDS = 5.0


class Peer:
    def __init__(self, route: Route, sink: Sink, *, subscribe: bool, once: bool) -> None:
        self._route, self._sink, self._subscribe, self._once = route, sink, subscribe, once
        self.health = Health(route.name, "connecting")
        self._link: Link | None = None
        self._conversation: Conversation | None = None
        self._snapshots: dict[str, tuple[Snapshot, Read]] = {}
        self._unsent: set[str] = set()
        self._has_work = False
        self._last_loss: Problem | None = None
        self._stumbling = False
        """Each connection ends alike (a full disk), so only settling shows that all is well again."""
        self._born = self._retry_at = time.monotonic()
        self._pause, self._losses = _FIRST_RETRY_SECONDS, 0

    @property
    def sockets(self) -> tuple[zmq.Socket[bytes], ...]:
        return self._link.sockets if self._link else ()

    @property
    def due(self) -> float:
        """When `step` must next be called, even if nothing arrives."""
        if self.health.state == "refused":
            return float("inf")
        return self._link.deadline if self._link else self._retry_at

    @property
    def finished(self) -> bool:
        talk = self._conversation
        return self.health.state == "refused" or bool(talk and talk.settled and not self._unsent)

    def push(self, snapshot: Snapshot, read: Read) -> None:
        self._snapshots[snapshot.root] = (snapshot, read)
        self._unsent.add(snapshot.root)
        self._has_work, self._retry_at = True, 0

    def step(self) -> Iterator[Event]:
        """Does what can be done without waiting."""
        try:
            if not self._link and time.monotonic() >= self.due:
                # A daemon that was stopped stays so until there is something for it to do.
                self._link = Link(self._route, start=self._has_work)
            if self._link:
                yield from self._talk(self._link)
        except Lost as lost:
            yield from self._lose(lost)
        except ClwatchError as error:
            yield from self._lose(Lost(Problem.of(error), again=False))
        except OSError as error:  # starting anew is how the mirror catches up once there is room again
            self._pause = max(self._pause, 1)
            yield from self._lose(
                Lost(Problem(f"cannot write the results: {error}", 2), again=not self._once)
            )

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = self._conversation = None

    def _talk(self, link: Link) -> Iterator[Event]:
        self._flush()
        for message in link.receive():
            if isinstance(message, m.Welcome):
                self._conversation = Conversation(
                    self._route.name, self._sink, link.send, subscribe=self._subscribe
                )
                self._unsent = set(self._snapshots)
                self._flush()
                if not self._stumbling:
                    yield from self._become(Health(self._route.name, "connected"))
            elif self._conversation:
                yield from self._conversation.handle(message)
        if self.finished:
            self._has_work, self._pause = False, _FIRST_RETRY_SECONDS
            self._stumbling, self._last_loss = False, None
            yield from self._become(Health(self._route.name, "connected"))

    def _flush(self) -> None:
        while self._conversation and self._unsent:
            self._conversation.push(*self._snapshots[self._unsent.pop()])

    def _lose(self, lost: Lost) -> Iterator[Event]:
        was_connected = self._conversation is not None
        self.close()
        if not lost.problem:
            self._retry_at = time.monotonic() + STARTING_SECONDS
            return
        self._losses += was_connected
        self._stumbling, self._last_loss = was_connected and lost.problem == self._last_loss, lost.problem
        self._retry_at = time.monotonic() + self._pause
        self._pause = min(2 * self._pause, _LAST_RETRY_SECONDS[self._route.remote])
        is_awaited = self._subscribe and not self._route.remote
        may_come = is_awaited and time.monotonic() - self._born < _WAIT_FOR_LOCAL_SECONDS
        again = lost.again and (
            not self._once or may_come or (was_connected and self._losses <= _RECONNECTIONS)
        )
        yield from self._become(Health(self._route.name, "down" if again else "refused", lost.problem))

    def _become(self, health: Health) -> Iterator[Event]:
        if health != self.health:
            self.health = health
            yield health
