"""Questions to a daemon, each waited for: status, targets and history."""

import time
from collections.abc import Iterable, Iterator
from typing import Self, TypeVar

import zmq

from clwatch.hosts.link import Link
from clwatch.hosts.lookup import route
from clwatch.hosts.route import STARTING_SECONDS, Lost, Route
from clwatch.protocol import limits
from clwatch.protocol import messages as m
from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.history import Revision
from clwatch.protocol.transfer import Receiver

T = TypeVar("T", bound=m.Message)


class Asker:
    """A connection for questions. Raises UnavailableError, naming the host, when the daemon cannot be had."""

    def __init__(self, host: str | Route, *, start: bool) -> None:
        self._route = route(host) if isinstance(host, str) else host
        self.name = self._route.name
        while True:
            try:
                self._link = Link(self._route, start=start)
                self.welcome = self._await(m.Welcome)
                return
            except Lost as lost:
                if lost.problem:
                    raise self._unavailable(lost) from None
                time.sleep(STARTING_SECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._link.close()

    def ask(self, question: m.Question | m.Want, answer: type[T]) -> T:
        self._link.send(question)
        try:
            return self._await(answer)
        except Lost as lost:
            raise self._unavailable(lost) from None

    def stop(self) -> None:
        """Returns once the daemon has closed its socket."""
        self._link.send(m.Stop())
        try:
            self._await(m.Stop)
        except Lost as lost:
            if not lost.again:
                raise self._unavailable(lost) from None

    def history(self, root: str, programs: tuple[str, ...] = ()) -> Iterator[Revision]:
        """Newest first. `blobs` can fetch a revision's files and sources until the next is taken."""
        page = m.History((), more=True)
        while page.more:
            before = page.revisions[-1].id if page.revisions else None
            page = self.ask(m.AskHistory(root, programs, before), m.History)
            if not page.revisions:
                return
            yield from page.revisions

    def blobs(self, hashes: Iterable[str]) -> dict[str, bytes]:
        """Without those that the daemon no longer has."""
        receiver = Receiver(limits.RESULT_BYTES)
        found: dict[str, bytes | None] = {}
        receiver.need(hashes)
        while want := receiver.next_want():
            found |= dict(receiver.receive(self.ask(want, m.Pieces)))
        return {blob: content for blob, content in found.items() if content is not None}

    def _await(self, kind: type[T]) -> T:
        try:
            while True:
                zmq.select(list(self._link.sockets), [], [], max(0, self._link.deadline - time.monotonic()))
                for message in self._link.receive():
                    if isinstance(message, kind):
                        return message
        except BaseException:
            self._link.close()
            raise

    def _unavailable(self, lost: Lost) -> UnavailableError:
        return UnavailableError(f"{self.name}: {lost.problem.message if lost.problem else 'it is starting'}")


def ask_targets(host: str) -> m.Targets:
    with Asker(host, start=True) as asker:
        return asker.ask(m.AskTargets(), m.Targets)
