"""Finds where two buffers disagree by more than a tolerance."""

import numpy as np
import pyopencl as cl

from clwatch.protocol.launch import Tolerance
from clwatch.protocol.timing import Against, Difference
from clwatchd.timing.bench import Bench
from clwatchd.timing.contents import CHUNK_BYTES, Content, elements
from clwatchd.timing.layouts import Array, leaves
from clwatchd.timing.problems import Work

RELATIVE = {2: 1e-2, 4: 1e-4, 8: 1e-10}
"""By a float's size in bytes: room for sums in another order, and for fused multiply-adds."""
_PLACES, _PLACE_BYTES = 16, 1024  # of the sample that gives a buffer's typical magnitude


def difference(
    bench: Bench,
    content: Content,
    found: cl.Buffer,
    wanted: cl.Buffer,
    tolerance: Tolerance,
    against: Against,
) -> Work[Difference | None]:
    if bench.equal(found, wanted, content.size):
        return None
    each = content.type.itemsize

    def read(buffer: cl.Buffer, start: int, count: int) -> Array:
        return bench.read(buffer, start * each, min(count, content.count - start) * each)

    def numbers(raw: Array) -> dict[str, Array]:
        return dict(leaves(elements(raw, content.type)))

    run = max(1, _PLACE_BYTES // each)
    starts = range(0, content.count, max(run, content.count // _PLACES))
    typical = numbers(np.concatenate([read(wanted, start, run) for start in starts]))
    bounds = {path: _bounds(values, tolerance) for path, values in typical.items()}

    count, first = 0, None
    if content.type.base == np.float32:  # the usual kind, and often too large to fetch
        count, index = bench.disagreement(found, wanted, content.size // 4, bounds[""])
        first = (np.unravel_index(index, (content.count, *content.type.shape)), "") if count else None
    else:
        step = max(1, CHUNK_BYTES // each)
        for start in range(0, content.count, step):
            ours, theirs = (numbers(read(buffer, start, step)) for buffer in (found, wanted))
            for path in ours:
                if (apart := _apart(ours[path], theirs[path], *bounds[path])).any():
                    count += int(np.count_nonzero(apart))
                    row, *lanes = np.unravel_index(apart.argmax(), apart.shape)
                    if first is None or start + row < first[0][0]:
                        first = (start + row, *lanes), path
            yield None
    if first is None:
        return None
    (row, *lanes), path = first
    is_, should = (str(numbers(read(buffer, int(row), 1))[path][0, *lanes]) for buffer in (found, wanted))
    element = f"{content.name}[{row}]{path}" + "".join(f"[{lane}]" for lane in lanes)
    total = content.count * sum(values[0].size for values in typical.values())
    return Difference(against, element, is_, should, count, total, *bounds[path])


def _bounds(typical: Array, tolerance: Tolerance) -> tuple[float, float]:
    if typical.dtype.kind != "f":
        return tolerance.relative or 0, tolerance.absolute or 0
    relative = RELATIVE[typical.dtype.itemsize] if tolerance.relative is None else tolerance.relative
    if tolerance.absolute is not None:
        return relative, tolerance.absolute
    # A sum that cancels to nearly nothing still has the rounding error of a typical one.
    sizes = np.sort(np.abs(typical[np.isfinite(typical)]))
    return relative, relative * float(sizes[(sizes.size - 1) // 2]) if sizes.size else 0.0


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
