"""Compares what a launch wrote with another build's output, or with a file."""

import numpy as np
import pyopencl as cl
from msgspec.structs import replace

from clwatch.protocol.expressions import nearest
from clwatch.protocol.launch import Data, Method, Tolerance
from clwatch.protocol.timing import Against, Difference
from clwatchd.timing.arm import Arm
from clwatchd.timing.contents import CHUNK_BYTES, Content, elements
from clwatchd.timing.layouts import Array, leaves
from clwatchd.timing.problems import MisfitError, Work

RELATIVE = {2: 1e-2, 4: 1e-4, 8: 1e-10}
"""By a float's size in bytes: room for sums in another order, and for fused multiply-adds."""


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
        bench, content = self._arm.bench, self._arm.buffers[name][0]
        if bench.equal(self._kept[name], wanted, content.size):
            return None
        step = max(1, CHUNK_BYTES // content.type.itemsize) * content.type.itemsize
        first, count = None, 0
        for offset in range(0, content.size, step):
            size = min(step, content.size - offset)
            ours, theirs = (
                elements(bench.read(buffer, offset, size), content.type)
                for buffer in (self._kept[name], wanted)
            )
            found = difference(
                ours, theirs, self._method.tolerance, against, name, offset // content.type.itemsize
            )
            first, count = first or found, count + (found.count if found else 0)
            yield None
        total = content.count * sum(leaf.size for _, leaf in leaves(np.zeros(1, content.type)))
        return first and replace(first, count=count, total=total)


def check_names(arm: Arm, method: Method) -> None:
    for key, names in (("expect", method.expect), ("outputs", method.outputs or ())):
        if stray := [name for name in names if name not in arm.buffers]:
            hint = nearest(stray[0], arm.buffers) or f"; it has {', '.join(arm.buffers) or 'none'}"
            raise MisfitError(f"`{key}` names {stray[0]}, which is no buffer of this launch{hint}")


def _layout(arm: Arm, name: str) -> tuple[object, ...]:
    content = arm.buffers[name][0]
    return content.type.base, content.size


def difference(
    found: Array, wanted: Array, tolerance: Tolerance, against: Against, name: str, start: int = 0
) -> Difference | None:
    """Of two arrays of elements, the first of which is the buffer's element `start`."""
    first: tuple[int, Difference] | None = None
    count = total = 0
    for (path, ours), (_, theirs) in zip(leaves(found), leaves(wanted), strict=True):
        relative, absolute = _bounds(theirs, tolerance)
        apart = _apart(ours, theirs, relative, absolute)
        count, total = count + int(np.count_nonzero(apart)), total + apart.size
        if apart.any():
            place = np.unravel_index(apart.argmax(), apart.shape)
            element = f"{name}[{start + place[0]}]{path}" + "".join(f"[{index}]" for index in place[1:])
            if first is None or place[0] < first[0]:
                values = str(ours[place]), str(theirs[place])
                first = int(place[0]), Difference(against, element, *values, 0, 0, relative, absolute)
    return replace(first[1], count=count, total=total) if first else None


def _bounds(wanted: Array, tolerance: Tolerance) -> tuple[float, float]:
    if wanted.dtype.kind != "f":
        return tolerance.relative or 0, tolerance.absolute or 0
    relative = RELATIVE[wanted.dtype.itemsize] if tolerance.relative is None else tolerance.relative
    if tolerance.absolute is not None:
        return relative, tolerance.absolute
    # A sum that cancels to nearly nothing still has the rounding error of a typical one.
    some = np.abs(wanted[:: len(wanted) // 4096 | 1])
    some = some[np.isfinite(some)]
    return relative, relative * float(np.quantile(some, 0.5, method="lower")) if some.size else 0.0


def _apart(found: Array, wanted: Array, relative: float, absolute: float) -> Array:
    apart: Array = found != wanted
    if found.dtype.kind == "f":
        with np.errstate(all="ignore"):
            near = np.abs(found - wanted) <= absolute + relative * np.abs(wanted)
        return np.asarray(apart & ~(near & np.isfinite(wanted)) & ~(np.isnan(found) & np.isnan(wanted)))
    if relative or absolute:
        gap = (np.maximum(found, wanted) - np.minimum(found, wanted)).view(f"u{found.dtype.itemsize}")
        return np.asarray(gap > absolute + relative * np.abs(wanted.astype(np.float64)))
    return apart
