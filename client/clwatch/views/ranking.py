"""The order of the timings of one launch on one device."""

from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from clwatch.protocol.record import Record
from clwatch.protocol.timing import Timing

Label = TypeVar("Label")


class Place(Record, Generic[Label]):
    label: Label
    timing: Timing
    place: int | None
    """From 1, and shared by a tie. None for one whose output is wrong."""
    tied: bool
    relative: float | None
    """Its time over the winner's."""


def rank(timings: Mapping[Label, Timing]) -> list[Place[Label]]:
    """Orders timings of one launch on one device: the fastest first, those with wrong output last.

    A timing ties with the fastest of a group unless its whole interval is slower by more than the
    margin. Ties do not chain, or a long row of small steps would all come first.
    """
    anchored = in_turns(timings.values())

    def cost(label: Label) -> tuple[float, float, float]:
        timing = timings[label]
        own = (timing.median_ns, *(timing.interval_ns or (timing.median_ns, timing.median_ns)))
        return timing.reference_ratio if anchored and timing.reference_ratio else own

    ordered = sorted(timings, key=cost)
    groups: list[list[Label]] = []
    for label in ordered:
        if not timings[label].wrong:
            if not groups or cost(label)[1] > cost(groups[-1][0])[2] * (1 + timings[label].margin):
                groups.append([])
            groups[-1].append(label)
    best = cost(groups[0][0])[0] if groups else 0
    places: list[Place[Label]] = []
    for group in groups:
        place, tied = len(places) + 1, len(group) > 1
        places += (Place(n, timings[n], place, tied, cost(n)[0] / best if best else None) for n in group)
    return places + [Place(n, timings[n], None, False, None) for n in ordered if timings[n].wrong]


def in_turns(timings: Iterable[Timing]) -> bool:
    """Whether ratios rank these. A CPU's speed drifts between measurements by far more than within one."""
    return all(timing.reference_ratio for timing in timings)
