"""One build set up for one case: an arm of the comparison. Every run of it starts from the same data."""

import time

import pyopencl as cl

from clwatchd.timing.arguments import Arguments
from clwatchd.timing.calls import Call
from clwatchd.timing.cases import Case, names_of
from clwatchd.timing.entrant import Entrant
from clwatchd.timing.memory import Memory
from clwatchd.timing.problems import COMPILING, MisfitError, OverrunError, Work


class Arm:
    def __init__(self, entrant: Entrant, case: Case) -> None:
        self.entrant = entrant
        self.bench = entrant.bench
        self.title = case.title + (f" in the {entrant.role} build" if entrant.role != "current" else "")
        names, arguments = names_of(entrant.runs, case, entrant.contender.defines), Arguments(entrant)
        self._prepare = [
            Call(entrant, step, names, arguments, f"{step.kernel}.") for step in case.entry.prepare
        ]
        self.calls = [
            Call(entrant, step, names, arguments, f"{step.kernel}." * (len(case.steps) > 1))
            for step in case.steps
        ]
        self.buffers = arguments.buffers
        self.bench.check_room({name: content.size for name, (content, _) in self.buffers.items()})
        self.keys = {name: (content.key(), picture) for name, (content, picture) in self.buffers.items()}
        self.memories: dict[str, Memory] = {}
        self.start: dict[str, cl.Buffer] = {}
        """What each buffer holds when the timed steps begin."""
        self.written: list[str] = []
        self.prepared: list[str] = []
        self.first_ns = 0

    @property
    def launch(self) -> tuple[object, ...]:
        return self.keys, [call.identity for call in (*self._prepare, *self.calls)]

    @property
    def code(self) -> list[str]:
        calls = (*self._prepare, *self.calls)
        return [call.figures.code_sha256 or self.entrant.binary_sha256 + call.name for call in calls]

    def first_run(self) -> Work[None]:
        """Loads, prepares and runs once, to learn what is written. Leaves the output in the buffers."""
        yield self.title
        for name, (content, picture) in self.buffers.items():
            try:
                self.memories[name] = yield from self.bench.memory(content, picture)
            except MisfitError as error:
                raise MisfitError(f"argument {name}: {error}") from None
            self.start[name] = self.memories[name].initial
        yield COMPILING  # a driver may compile a binary as it loads it
        for call in (*self._prepare, *self.calls):
            call.bind(self.memories)
        yield self.title
        if self._prepare:
            self.prepared = yield from self._observe(self._prepare)
            self.start |= {name: self.memories[name].save(self.entrant.role) for name in self.prepared}
        self.written = yield from self._observe(self.calls)

    def _observe(self, calls: list[Call]) -> Work[list[str]]:
        self.restore()
        for memory in self.memories.values():
            memory.holds = None
        self.first_ns = 0
        for call in calls:
            alone = len(self.calls) + len(self._prepare) == 1
            event = yield from self._launch(call, self.title if alone else f"{call.name} in {self.title}")
            self.first_ns += event.profile.end - event.profile.start
        self.check_guards()
        for name, memory in self.memories.items():
            if self.bench.equal(memory.readable(), self.start[name], memory.size):
                memory.holds = self.start[name]
        return [name for name, memory in self.memories.items() if memory.holds is None]

    def _launch(self, call: Call, title: str) -> Work[cl.Event]:
        """Runs to the end. A CPU's driver compiles for the local size before the event starts to run."""
        yield title
        event = call.enqueue()
        try:
            if self.bench.cpu:
                self.bench.queue.flush()
                yield COMPILING
                while event.command_execution_status > cl.command_execution_status.RUNNING:
                    time.sleep(0.0005)
                yield title
        finally:
            event.wait()  # also when abandoned: the buffers are about to be reused
        return event

    def restore(self) -> None:
        for name, memory in self.memories.items():
            memory.restore(self.start[name])

    def enqueue(self) -> list[cl.Event]:
        for name in self.written:
            self.memories[name].holds = None
        return [call.enqueue() for call in self.calls]

    def check_guards(self) -> None:
        found = [
            memory.overrun(self.buffers[name][0].type.itemsize) for name, memory in self.memories.items()
        ]
        if any(found):
            raise OverrunError("; ".join(filter(None, found)))
