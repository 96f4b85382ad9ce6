"""The kernels that the host launched, and the launches that are kept of each."""

import threading
from collections import deque
from dataclasses import dataclass, field

from clwatch.capturing import wire
from clwatch.capturing.arrays import Arrays
from clwatch.capturing.memory import Memory, memory_of, obstacle
from clwatch.capturing.selection import Selection
from clwatch.capturing.tallies import Tallies
from clwatch.capturing.wire import Call, Offer, Stage

_NO_SHAPE = 2  # the recorder's are odd


@dataclass
class KeptLaunch:
    offer: Offer
    memory: Memory
    room: int
    before: list[str] | None = None
    """The data file of each read."""
    after: list[str] | None = None
    """None if the program ended first."""


@dataclass
class HostKernel:
    program: int
    name: str
    device: str
    tally: int
    shapes: list[int] = field(default_factory=list)
    kept: dict[int, KeptLaunch] = field(default_factory=dict)
    """By ticket."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Each reason, with the first launch that it holds for."""


class Launches:
    """Each method that takes a call reads one topic, and gives the answer."""

    def __init__(self, selection: Selection, tallies: Tallies, arrays: Arrays) -> None:
        self._selection, self._tallies, self._arrays = selection, tallies, arrays
        self.kernels: dict[int, HostKernel] = {}
        """By tally."""
        self._by_name: dict[tuple[int, str], int] = {}
        self._tickets: list[HostKernel] = []
        self._lock = threading.Lock()

    def kernel(self, call: Call) -> int:
        program, name, device = call.word(), call.text(), call.text()
        selection = self._selection
        is_wanted = bool(program) and selection.covers(name)
        with self._lock:
            if (program, name) not in self._by_name:
                try:
                    tally = self._tallies.add(
                        wants_shapes=is_wanted and selection.wants_shape(0),
                        numbers=selection.launches * is_wanted,
                    )
                except OSError:
                    tally = 0
                self._by_name[program, name] = tally
                if tally:
                    self.kernels[tally] = HostKernel(program, name, device, tally)
            return self._by_name[program, name]

    def offer(self, call: Call) -> bytes:
        offer, selection = call.offer(), self._selection
        kernel, memory = self.kernels[offer.tally], memory_of(offer)
        with self._lock:
            kept = len(kernel.kept)
            if not selection.launches and (offer.shape in kernel.shapes or not selection.wants_shape(kept)):
                return wire.request()  # another thread or process came first
            kernel.shapes += [offer.shape] * bool(offer.shape)
            reason = obstacle(offer) or selection.too_large([read.size for read in memory.reads], kept)
            if not reason and memory.reads and self._arrays.size >= selection.room(kept):
                reason = selection.no_room
            if reason:
                kernel.left_out.setdefault(reason, offer.number)
            else:
                self._tickets.append(kernel)
                kernel.kept[len(self._tickets)] = KeptLaunch(offer, memory, selection.room(kept))
            self._update(kernel)
            return wire.request() if reason else wire.request(len(self._tickets), memory.reads)

    def contents(self, call: Call) -> int:
        ticket, stage = call.word(), Stage(call.word())
        kernel = self._tickets[ticket - 1]
        launch, names, reason = kernel.kept.get(ticket), list[str](), None
        if stage in (Stage.REFUSED, Stage.UNREADABLE):
            self._drop(
                kernel, ticket, "the driver did not give its data" if stage == Stage.UNREADABLE else None
            )
            return 0
        try:
            for _ in range(call.word()):
                chunks = call.chunks()
                try:
                    if launch and not reason:
                        names.append(self._arrays.add(chunks))
                        reason = self._selection.no_room if self._arrays.size > launch.room else None
                except OSError as error:
                    reason = f"its data could not be written: {error.strerror}"
                deque(chunks, maxlen=0)  # the program goes on only once all is taken
            if reason:
                self._drop(kernel, ticket, reason)
            elif launch and stage == Stage.BEFORE:
                launch.before, names = names, []
            elif launch:
                launch.after, names = names, []
        finally:
            self._arrays.release(names)
        return 0

    def finish(self) -> None:
        for kernel in self.kernels.values():
            for ticket in [ticket for ticket, launch in kernel.kept.items() if launch.before is None]:
                self._drop(kernel, ticket, "the program ended before its data was read")

    def _drop(self, kernel: HostKernel, ticket: int, reason: str | None) -> None:
        """With no reason, the driver refused the launch, so it never was one."""
        with self._lock:
            if launch := kernel.kept.pop(ticket, None):
                self._arrays.release((*(launch.before or ()), *(launch.after or ())))
                if reason:
                    kernel.left_out.setdefault(reason, launch.offer.number)
                elif (
                    launch.offer.shape
                ):  # the shape is wanted again, and its place stays taken to bound the tries
                    kernel.shapes[kernel.shapes.index(launch.offer.shape)] = _NO_SHAPE
                self._update(kernel)

    def _update(self, kernel: HostKernel) -> None:
        wants_more = self._selection.wants_shape(len(kernel.kept))
        self._tallies.set_shapes(kernel.tally, kernel.shapes, wants_more=wants_more)
