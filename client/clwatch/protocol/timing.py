"""What measuring one launch on one device found (docs/timing.md), and how to rank and word it."""

from collections.abc import Iterable, Mapping
from typing import Generic, Literal, TypeVar

from clwatch.protocol.analysis import Occupancy
from clwatch.protocol.launch import Cache
from clwatch.protocol.record import Record

Verdict = Literal["first", "faster", "slower", "same", "unclear"]
Stop = Literal["precision", "budget", "samples"]
Against = Literal["previous", "reference", "expected"]
Flag = Literal[
    "no_change", "unrepeatable", "newly_unrepeatable", "launch_changed", "busy", "throttled", "host_clock"
]
Label = TypeVar("Label")

_AGAINST = {"previous": "the previous build's", "reference": "the reference's", "expected": "the expected"}
_FLAGS = {
    "no_change": "changes no buffer: did it return early?",
    "unrepeatable": "output varies from run to run",
    "newly_unrepeatable": "the earlier build's output did not vary",
    "launch_changed": "the launch changed too",
    "busy": "others kept the device busy",
    "throttled": "the GPU was throttling",
    "host_clock": "timed by the host's clock, with the cost of a launch: the device's timestamps are not real",
}


class Difference(Record):
    """How one buffer disagrees with what it was compared to."""

    against: Against
    element: str
    """The first that differs, as the kernel would write it: `y[17]`, `bodies[3].mass`."""
    found: str
    wanted: str
    count: int
    """How many numbers differ, out of `total`."""
    total: int
    relative: float = 0
    absolute: float = 0
    """The tolerance at that element, before what the size of its terms adds."""
    both_vary: bool = False
    """Whether both builds' own runs differ in this buffer, so that the difference may be chance."""

    def __str__(self) -> str:
        return (
            f"output differs from {_AGAINST[self.against]}: {self.element} is {self.found}, "
            f"not {self.wanted} ({self.count} of {self.total} values)"
        )


class NotCompared(Record):
    """A time or an output that should have been compared, and could not be."""

    against: Against
    what: Literal["time", "output"]
    reason: str
    both_ran: bool = False
    """False where the other build does not run or lacks the launch, or where the rest was compared and this
    is only a buffer that was added or grew, or one that passed between steps that were fused."""


class StepTime(Record):
    kernel: str
    median_ns: int
    global_size: tuple[int, ...]
    local_size: tuple[int, ...] | None
    """None where the driver chose."""
    listing: str | None = None
    """Which of the report's files is the code that ran."""
    occupancy: Occupancy | None = None
    """With this local size and these `local` arguments."""
    vector_width: int | None = None
    vector_share: float | None = None
    """As a kernel's, but of the code that ran: a CPU's driver compiles anew for each local size."""


class Timing(Record):
    median_ns: int
    samples: int
    verdict: Verdict
    interval_ns: tuple[int, int] | None = None
    """Holds the true median with 99% confidence, as `ratio_interval` does the true ratio."""
    stopped: Stop | None = None
    cache: Cache | None = None
    ratio: float | None = None
    """This build's time over the previous one's, measured in turns. None unless both were run."""
    ratio_interval: tuple[float, float] | None = None
    previous_ns: int | None = None
    reference_ratio: tuple[float, float, float] | None = None
    """Its time over the reference's, then the interval. On a CPU only, where they are measured in turns."""
    margin: float = 0
    """The fraction by which times must differ on this device before it counts."""
    gb_per_s: float | None = None
    gflop_per_s: float | None = None
    launch: str | None = None
    """The entry's name. Timings that differ only in their local size share it."""
    steps: tuple[StepTime, ...] = ()
    """One for a launch. A pipeline's `median_ns` is that of its steps' sum."""
    compared: tuple[Against, ...] = ()
    """What the output was compared with. It agrees unless `differences` says otherwise."""
    differences: tuple[Difference, ...] = ()
    not_compared: tuple[NotCompared, ...] = ()
    repeatable: bool | None = None
    """Whether its runs wrote the same output, within the tolerance. None if that was not checked."""
    flags: tuple[Flag, ...] = ()
    notes: tuple[str, ...] = ()
    """Whatever else the reader should know, such as why the timed code is not listed."""

    @property
    def wrong(self) -> Difference | None:
        """A difference from the reference or the expected output. One from the last save may be meant."""
        return next((found for found in self.differences if found.against != "previous"), None)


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


def duration(nanoseconds: float) -> str:
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("us", 1e3)):
        if nanoseconds >= scale * 0.9995:
            return f"{_figure(nanoseconds / scale)} {unit}"
    return f"{nanoseconds:.0f} ns"


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def time_text(timing: Timing) -> str:
    """`129 us ±0.3%`, or `1.0 ms -8%/+240%`: a wide interval is far from even."""
    if not (timing.interval_ns and timing.median_ns):
        return duration(timing.median_ns)
    below, above = (abs(end - timing.median_ns) / timing.median_ns for end in timing.interval_ns)
    if (spread := max(below, above)) >= 0.5:
        return f"{duration(timing.median_ns)} -{below:.0%}/+{above:.0%}"
    return f"{duration(timing.median_ns)} ±{spread:.{1 if spread < 0.1 else 0}%}"


def verdict_text(timing: Timing) -> str:
    """`1.21x faster (1.19 to 1.23)`"""
    if timing.verdict in ("first", "same") or not (
        timing.ratio and timing.ratio_interval and all(timing.ratio_interval)
    ):
        return timing.verdict
    low, high = timing.ratio_interval
    if timing.verdict == "unclear":
        return f"unclear ({low:.2f} to {high:.2f}x the time)"
    ratio, low, high = (1 / timing.ratio, 1 / high, 1 / low) if high < 1 else (timing.ratio, low, high)
    return f"{ratio:.2f}x {timing.verdict} ({low:.2f} to {high:.2f})"


def remarks(timing: Timing) -> list[str]:
    """What the reader must know before trusting the time."""
    first = {found.against: str(found) for found in reversed(timing.differences)}
    gaps: dict[tuple[Against, str], list[str]] = {}
    for gap in timing.not_compared:
        gaps.setdefault((gap.against, gap.reason), []).append(gap.what)
    return [
        *reversed(first.values()),
        *(_FLAGS[flag] for flag in timing.flags),
        *(
            f"{' and '.join(what)} not compared with {_AGAINST[against]}: {reason}"
            for (against, reason), what in gaps.items()
        ),
        *timing.notes,
    ]


def describe(timing: Timing) -> str:
    """One line: the time, the verdict and the rates, then any remarks."""
    parts = [" ".join(filter(None, (time_text(timing), timing.cache))), verdict_text(timing)]
    rates = ((timing.gb_per_s, "GB/s"), (timing.gflop_per_s, "GFLOP/s"))
    parts += (f"{_figure(rate)} {unit}" for rate, unit in rates if rate is not None)
    if len(timing.steps) > 1:
        parts.append(" + ".join(f"{step.kernel} {duration(step.median_ns)}" for step in timing.steps))
    return "; ".join((", ".join(parts), *remarks(timing)))
