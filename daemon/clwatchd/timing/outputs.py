"""Compares what a launch wrote with another build's output, or with a file."""

import pyopencl as cl

from clwatch.protocol.errors import suggest
from clwatch.protocol.launch import Data, Method
from clwatch.protocol.timing import Against, Difference
from clwatchd.timing.arm import Arm
from clwatchd.timing.contents import Content
from clwatchd.timing.differences import difference
from clwatchd.timing.problems import MisfitError, Work


class Output:
    """The current build's, kept on the device while others use its buffers."""

    def __init__(self, arm: Arm, method: Method) -> None:
        self._arm = arm
        self._method = method
        self._kept = arm.start | {name: arm.memories[name].save("result") for name in arm.written}
        self.compared: list[Against] = []
        self.differences: list[Difference] = []
        self.notes: list[str] = []

    def compare_with(self, other: Arm, against: Against) -> Work[None]:
        """`other` has just run."""
        arm, chosen = self._arm, self._method.outputs
        names = [
            name for name in arm.buffers if name in other.buffers and name in (*arm.written, *other.written)
        ]
        names = names if chosen is None else [name for name in chosen if name in other.buffers]
        if chosen == () or not (names or arm.written):
            return
        changed = (*other.written, *other.prepared)
        obstacles = [
            f"{n} holds other data"
            for n in other.keys
            if n not in changed and other.keys[n] != arm.keys.get(n)
        ]
        if not obstacles:
            alike = [name for name in names if _layout(arm, name) == _layout(other, name)]
            obstacles = [f"{name} has another size or type" for name in names if name not in alike]
            for name in alike:
                yield from self._compare(name, other.memories[name].readable(), against)
        if obstacles or not names:
            reason = obstacles[0] if obstacles else "no written buffer has the same name"
            self.notes.append(f"output not compared with the {against} build's: {reason}")

    def compare_with_files(self) -> Work[None]:
        for name, file in self._method.expect.items():
            content, picture = self._arm.buffers[name]
            wanted = Content(name, content.type, content.count, Data(file=file), content.files)
            try:
                memory = yield from self._arm.bench.memory(wanted, picture)
            except MisfitError as error:
                raise MisfitError(f"expect.{name}: {error}") from None
            yield from self._compare(name, memory.initial, "expected")

    def repeats(self) -> Work[bool]:
        """Whether the current build, which has just run again, wrote the same as before."""
        for name in self._arm.written:
            if (yield from self._difference(name, self._arm.memories[name].readable(), "previous")):
                return False
        return True

    def _compare(self, name: str, wanted: cl.Buffer, against: Against) -> Work[None]:
        if against not in self.compared:
            self.compared.append(against)
        if found := (yield from self._difference(name, wanted, against)):
            self.differences.append(found)

    def _difference(self, name: str, wanted: cl.Buffer, against: Against) -> Work[Difference | None]:
        content = self._arm.buffers[name][0]
        return difference(self._arm.bench, content, self._kept[name], wanted, self._method.tolerance, against)


def check_names(arm: Arm, method: Method) -> None:
    for key, names in (("expect", method.expect), ("outputs", method.outputs or ())):
        if stray := [name for name in names if name not in arm.buffers]:
            hint = suggest(stray[0], arm.buffers) or f"; it has {', '.join(arm.buffers) or 'none'}"
            raise MisfitError(f"`{key}` names {stray[0]}, which is no buffer of this launch{hint}")


def _layout(arm: Arm, name: str) -> tuple[object, ...]:
    content = arm.buffers[name][0]
    return content.type.base, content.size
