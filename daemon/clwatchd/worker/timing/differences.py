"""Finds where two buffers disagree by more than a tolerance.

A sum that cancels to nearly nothing keeps the rounding error of its terms. Other elements cannot tell
how large those were: any scale borrowed from them hides the errors of small values among large ones.
So a trusted build runs again on slightly changed inputs, and how far that moves an element tells the
size of its own terms.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from clwatch.protocol.launch import Tolerance
from clwatch.protocol.timing import Against, Difference
from clwatchd.worker.device import Buffer
from clwatchd.worker.timing.bound_launch import BoundLaunch
from clwatchd.worker.timing.contents import Content
from clwatchd.worker.timing.layouts import Type
from clwatchd.worker.timing.numbers import EVIDENCE_BYTES, Numbers, numbers
from clwatchd.worker.timing.problems import COMPILING, Interruptible, OverrunError

RELATIVE = {2: 1e-2, 4: 1e-4, 8: 1e-10}
"""By a float's size in bytes: room for sums in another order, and for fused multiply-adds."""
_LOW_BITS = {2: 2, 4: 3, 8: 3}  # that a slight change flips, likewise
_INTEGER_STEP = 2**-7  # a slight change of an integer, as a fraction
_NOISE = 10  # times the relative tolerance of a typical input: the most that pure rounding error may be
_ROUNDS = 8
_HOPELESS = 32  # numbers that still disagree, times the rounds that have excused next to none of them


@dataclass(frozen=True)
class Trusted:
    """The build that shows how far rounding can move the numbers of one of its outputs."""

    launch: BoundLaunch
    name: str
    view: Callable[[Buffer], Buffer] = lambda buffer: buffer
    """Turns that output into the type in which it is compared."""


def difference(
    content: Content,
    found: Buffer,
    wanted: Buffer,
    tolerance: Tolerance,
    against: Against,
    trusted: Trusted,
) -> Interruptible[Difference | None]:
    harness = trusted.launch.harness
    if harness.equal(found, wanted, content.size):
        return None
    yield COMPILING  # the probes for the types of raw bytes
    kinds, apart = list(numbers(harness, content.spans())), []
    for kind in kinds:
        bounds = _bounds(kind.scalar, tolerance)
        yield COMPILING
        count, first = kind.disagreement(found, wanted, bounds)
        if count and bounds[0] and tolerance.absolute is None and kind.scalar.kind == "f":
            recount = partial(kind.disagreement, found, wanted, bounds)
            count, first = yield from _beyond_rounding(kind, recount, (count, first), bounds[0], trusted)
        if count:
            apart.append((kind, count, first))
    yield trusted.launch.title
    if not apart:
        return None
    kind, _, first = min(apart, key=lambda one: one[0].place(one[2]))
    return Difference(
        against,
        content.name + kind.label(first),
        str(kind.read(found, first)),
        str(kind.read(wanted, first)),
        sum(count for _, count, _ in apart),
        sum(kind.total for kind in kinds),
        *_bounds(kind.scalar, tolerance),
    )


def _bounds(scalar: Type, tolerance: Tolerance) -> tuple[float, float]:
    if scalar.kind != "f":
        return tolerance.relative or 0, tolerance.absolute or 0
    relative = RELATIVE[scalar.itemsize] if tolerance.relative is None else tolerance.relative
    if tolerance.absolute is not None or not relative:
        return relative, tolerance.absolute or 0
    # Devices may flush subnormal floats to zero, though not halves.
    return relative, float(np.finfo(scalar).smallest_normal) * (relative if scalar.itemsize == 2 else 1)


def _beyond_rounding(
    output: Numbers,
    recount: Callable[[Buffer, float, float], tuple[int, int]],
    apart: tuple[int, int],
    relative: float,
    trusted: Trusted,
) -> Interruptible[tuple[int, int]]:
    """The count and the first of those numbers that are also further apart than their terms allow."""
    launch, harness = trusted.launch, trusted.launch.harness
    if output.total * EVIDENCE_BYTES > harness.limits.allocation_bytes:
        return apart
    evidence = harness.zeros(output.total * EVIDENCE_BYTES)
    usual = trusted.view(launch.output[trusted.name])
    with suppress(OverrunError):  # the kernel cannot take changed inputs, so there is no more to learn
        for scalar, inputs in _inputs(launch):
            low_bits, step = _slight_change(scalar, output.scalar)
            ceiling = _NOISE * relative * max(kind.typical(launch.start[name]) for name, kind in inputs)
            fruitless = 0
            for turn in range(_ROUNDS):
                for far in (False, True):
                    yield COMPILING
                    launch.restore()
                    for seed, (name, kind) in enumerate(inputs, (2 * turn + far) * len(inputs) + 1):
                        with launch.memories[name].changing() as buffer:
                            kind.perturb(
                                buffer, launch.start[name], seed * 2654435761 % 2**32, low_bits * (not far)
                            )
                    launch.distrust()
                    yield from launch.run(f"{launch.title}, on slightly changed inputs")
                    yield COMPILING
                    changed = trusted.view(launch.memories[trusted.name].readable())
                    restart, floats = not (turn or far), scalar.kind == "f"
                    output.observe(changed, usual, evidence, far, restart, floats)
                before, apart = apart[0], recount(evidence, relative / step, ceiling)
                if not apart[0]:
                    return apart
                fruitless = fruitless + 1 if apart[0] > before * 7 / 8 else 0
                if fruitless * apart[0] >= _HOPELESS:
                    break
    return apart


def _inputs(launch: BoundLaunch) -> list[tuple[Type, list[tuple[str, Numbers]]]]:
    """The numbers that may be changed, by type. Integers come last: they only tell of what no float moves."""
    found: dict[Type, list[tuple[str, Numbers]]] = {}
    for name, (content, _) in launch.buffers.items():
        is_made_up = content.is_random and name not in launch.prepared
        for kind in numbers(launch.harness, (span for span in content.spans() if span.is_known)):
            # Wide integers that were given may be links or offsets, which must stay consistent.
            if kind.scalar.kind == "f" or kind.scalar.itemsize <= 2 or is_made_up:
                found.setdefault(kind.scalar, []).append((name, kind))
    return sorted(found.items(), key=lambda item: item[0].kind != "f")


def _slight_change(scalar: Type, output: Type) -> tuple[int, float]:
    """How many of an input's last bits change, and by what fraction. It must reach the output's last bits."""
    if scalar.kind != "f":
        return 1, _INTEGER_STEP
    coarser = min(scalar, output, key=lambda one: one.itemsize)
    kept = np.finfo(coarser).nmant - _LOW_BITS[coarser.itemsize]
    return np.finfo(scalar).nmant - kept, 2.0 ** -(kept + 1)
