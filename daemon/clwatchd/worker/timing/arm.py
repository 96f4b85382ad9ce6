"""One build set up for one case: an arm of the comparison. Every run of it starts from the same data."""

import time
from collections.abc import Iterator

import pyopencl as cl

from clwatch.config.cases import Case, MisfitError, names_of
from clwatchd.worker.timing.arguments import Arguments, Shared
from clwatchd.worker.timing.calls import Call
from clwatchd.worker.timing.entrant import Entrant
from clwatchd.worker.timing.memory import Memory
from clwatchd.worker.timing.problems import COMPILING, OverrunError, Work


class Arm:
    def __init__(self, entrant: Entrant, case: Case, *, is_twin: bool = False) -> None:
        self.case = case
        self._role = entrant.role + " twin" * is_twin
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
        self.every_call = [*self._prepare, *self.calls]
        self.buffers = arguments.buffers
        self._check_room()
        self.is_relaunched = False
        """Whether it was given another build's sizes."""
        self.memories: dict[str, Memory] = {}
        self.start: dict[str, cl.Buffer] = {}
        """What each buffer holds when the timed steps begin."""
        self.output: dict[str, cl.Buffer] = {}
        """What each held after them, as of `keep_output`."""
        self.written: list[str] = []
        self.prepared: list[str] = []
        self.first_ns = 0

    @property
    def launch(self) -> tuple[object, ...]:
        return self.data, [call.identity for call in self.every_call]

    @property
    def data(self) -> dict[str, object]:
        return {name: (content.key(), picture) for name, (content, picture) in self.buffers.items()}

    @property
    def code(self) -> list[str]:
        return [
            call.figures.code_sha256 or self.entrant.binary_sha256 + call.name for call in self.every_call
        ]

    def twin(self) -> "Arm":
        """The same again, to be given other inputs before its first run."""
        return Arm(self.entrant, self.case, is_twin=True)

    def is_intermediate(self, name: str) -> bool:
        """Whether a step before the last has this buffer, and so does a later one."""
        return sum(Shared(name) in call.given.values() for call in self.calls) > 1

    def _check_room(self) -> None:
        self.bench.check_room({name: content.size for name, (content, _) in self.buffers.items()})

    def first_run(self) -> Work[None]:
        """Loads, prepares and runs once, to learn what is written. Leaves the output in the buffers."""
        yield self.title
        self._check_room()
        for name, (content, picture) in self.buffers.items():
            try:
                self.memories[name] = yield from self.bench.memory(content, picture)
            except MisfitError as error:
                raise MisfitError(f"argument {name}: {error}") from None
            self.start[name] = self.memories[name].initial
        yield COMPILING  # a driver may compile a binary as it loads it
        self._load()
        yield self.title
        if self._prepare:
            self.prepared = yield from self._observe(self._prepare)
            self.start |= {name: self.memories[name].save(self._role) for name in self.prepared}
        self.written = yield from self._observe(self.calls)

    def _load(self) -> None:
        program = self.entrant.program()
        for call in self.every_call:
            call.bind(program, self.memories)

    def _observe(self, calls: list[Call]) -> Work[list[str]]:
        self._restore_buffers()
        for memory in self.memories.values():
            memory.holds = None
        self.first_ns = 0
        for call in calls:
            alone, began = len(self.every_call) == 1, time.perf_counter_ns()
            event = yield from self._launch(call, self.title if alone else f"{call.name} in {self.title}")
            waited = time.perf_counter_ns() - began
            self.first_ns += event.profile.end - event.profile.start if self.bench.has_clock else waited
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

    def run(self, title: str) -> Work[None]:
        """Once more and to the end, on whatever the buffers hold."""
        yield title
        for memory in self.memories.values():
            memory.holds = None
        self.enqueue()
        self.bench.queue.finish()
        self.check_guards()

    def keep_output(self) -> None:
        """Copies what it has just written. Of the other builds, one at a time has a copy."""
        purpose = f"{self._role} output" if self.entrant.role == "current" else "other output"
        self.output = self.start | {name: self.memories[name].save(purpose) for name in self.written}

    def restore(self) -> None:
        if self.entrant.has_variables:  # no call can write them, so the program starts over
            self._load()
            for memory in self.memories.values() if self._prepare else ():
                memory.restore(memory.initial)
                memory.holds = None
            for call in self._prepare:
                call.enqueue()
        self._restore_buffers()

    def _restore_buffers(self) -> None:
        for name, memory in self.memories.items():
            memory.restore(self.start[name])

    def enqueue(self) -> list[cl.Event]:
        return list(self.steps())

    def steps(self) -> Iterator[cl.Event]:
        """Enqueues one at a time."""
        for name in self.written:
            self.memories[name].holds = None
        return (call.enqueue() for call in self.calls)

    def check_guards(self) -> None:
        found = [
            memory.overrun(self.buffers[name][0].type.itemsize) for name, memory in self.memories.items()
        ]
        if any(found):
            self.bench.overrun = True
            raise OverrunError("; ".join(filter(None, found)))
