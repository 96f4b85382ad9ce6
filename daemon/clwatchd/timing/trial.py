"""Measures one case: checks the current build, compares its output, then times it against the previous."""

import math
import statistics
from collections.abc import Callable

from msgspec.structs import replace

from clwatch.protocol.launch import Amount
from clwatch.protocol.timing import Flag, StepTime, Timing
from clwatchd.timing import rules
from clwatchd.timing.arm import Arm
from clwatchd.timing.calls import Call
from clwatchd.timing.cases import Case, cases, cases_of, number
from clwatchd.timing.entrant import Entrant
from clwatchd.timing.neighbours import Neighbours
from clwatchd.timing.outputs import Output, check_names
from clwatchd.timing.problems import COMPILING, LaunchError, MisfitError, OverrunError, Work
from clwatchd.timing.sampling import Samples, sample

# A CPU shares its cores and caches with everything else that runs.
_CPU = rules.Goal(precision=0.02, margin=0.03, seconds=0)
# A kernel bound by memory can give two heaps of samples, and a median between them is slow to settle.
_GPU = rules.Goal(precision=0.005, margin=0.01, seconds=0, patience=0.03)


class Trial:
    def __init__(
        self, case: Case, current: Entrant, previous: Entrant | None, reference: Entrant | None
    ) -> None:
        self._case = case
        self._previous = previous
        self._reference = reference
        self.arm = Arm(current, case)
        self.spoiled = False
        check_names(self.arm, case.entry)
        self._bytes = self._amount(case.entry.bytes, "bytes")
        self._flops = self._amount(case.entry.flops, "flops")

    def _amount(self, amount: Amount | None, key: str) -> float | None:
        value = None if amount is None else number(amount, self.arm.calls[-1].names, key)
        if value is not None and not 0 < value < math.inf:
            raise MisfitError(f"{key} must be positive, not {value}")
        return value

    def run(self, neighbours: Neighbours, ran_once: Callable[[], None]) -> Work[Timing]:
        arm, entry = self.arm, self._case.entry
        yield from arm.first_run()
        ran_once()
        output = Output(arm, entry)
        yield from output.compare_with_files()
        reference = yield from self._check_reference(output)
        old, identical = yield from self._old_arm(output)
        yield arm.title
        unrepeatable = False
        if output.differences:
            arm.restore()
            arm.enqueue()
            unrepeatable = not (yield from output.repeats())

        # A GPU's times repeat well enough to be ranked as they are.
        anchor = reference if arm.bench.cpu else None
        goal = _CPU if arm.bench.cpu else _GPU
        goal = replace(goal, seconds=len({arm, old, anchor} - {None}) * entry.budget_ms / 1000)
        if entry.precision is not None:
            goal = replace(goal, precision=entry.precision, patience=math.inf)
        yield from neighbours.wait()
        samples = yield from sample(arm, old, None if anchor is arm else anchor, entry.cache, goal)
        raised: dict[Flag, bool] = {
            "no_change": not arm.written,
            "unrepeatable": unrepeatable,
            "launch_changed": old is not None and old.launch != arm.launch,
            "throttled": neighbours.throttled(),
            "busy": neighbours.intruded(),
        }
        arm.check_guards()
        timing = self._timing(samples, goal, output, tuple(flag for flag in raised if raised[flag]))
        if anchor:
            timing = replace(
                timing, reference_ratio=_rounded(rules.ratio(samples.totals[arm], samples.totals[anchor]))
            )
        if not old:
            return replace(timing, verdict="same") if identical else timing
        ratio = rules.ratio(samples.totals[arm], samples.totals[old])
        return replace(
            timing,
            verdict=rules.verdict(ratio, goal.margin),
            ratio=_rounded(ratio)[0],
            ratio_interval=_rounded(ratio)[1:],
            previous_ns=round(statistics.median(samples.totals[old])),
        )

    def _check_reference(self, output: Output) -> Work[Arm | None]:
        """The reference is the first variant, with the first of the local sizes that it can run."""
        reference, reason = self._reference, None
        if not reference:
            return None
        for case in cases_of(self._case.entry):
            if reference.contender is self.arm.entrant.contender and case == self._case:
                return self.arm
            try:
                yield COMPILING
                other = Arm(reference, case)
                yield from other.first_run()
            except LaunchError as error:
                self.spoiled |= isinstance(error, OverrunError)
                reason = reason or error
            else:
                yield from output.compare_with(other, "reference")
                return other
        output.notes.append(f"output not compared, as the reference does not run: {reason}")
        return None

    def _old_arm(self, output: Output) -> Work[tuple[Arm | None, bool]]:
        """The previous build's arm if it is to be timed, and whether it is identical to ours."""
        previous = self._previous
        case = (
            next((c for c in cases(previous.runs) if c.title == self._case.title), None) if previous else None
        )
        if not (previous and case):
            return None, False
        try:
            yield COMPILING
            old = Arm(previous, case)
            if old.code == self.arm.code and old.launch == self.arm.launch:
                return None, True
            yield from old.first_run()
        except LaunchError as error:
            self.spoiled |= isinstance(error, OverrunError)
            output.notes.append(f"the previous build does not run: {error}")
            return None, False
        yield from output.compare_with(old, "previous")
        return old, False

    def _timing(self, samples: Samples, goal: rules.Goal, output: Output, flags: tuple[Flag, ...]) -> Timing:
        found = rules.estimate(samples.totals[self.arm])
        by_step = zip(self.arm.calls, zip(*samples.steps, strict=True), strict=True)
        return Timing(
            median_ns=round(found.median),
            samples=len(samples.steps),
            verdict="first",
            interval_ns=(math.floor(found.low), math.ceil(min(found.high, 2.0**62))),
            stopped=samples.stopped,
            cache=self._case.entry.cache,
            margin=goal.margin,
            gb_per_s=round(self._bytes / found.median, 4) if self._bytes and found.median else None,
            gflop_per_s=round(self._flops / found.median, 4) if self._flops and found.median else None,
            launch=self._case.entry.name,
            steps=tuple(
                StepTime(
                    call.name,
                    round(statistics.median(times)),
                    call.global_size,
                    call.local_size,
                    call.figures.listing,
                    call.occupancy,
                )
                for call, times in by_step
            ),
            compared=tuple(output.compared),
            differences=tuple(output.differences),
            flags=flags,
            notes=(*output.notes, *dict.fromkeys(filter(None, map(_occupancy_note, self.arm.calls)))),
        )


def _occupancy_note(call: Call) -> str | None:
    """The kernel's own figure stands beside the time, and rests on a size of group that may not be this one."""
    found, usual = call.occupancy, call.usual_occupancy
    if not (found and usual) or found.waves == usual.waves:
        return None
    return f"as launched, in groups of {found.work_group}, {call.name} has occupancy {found.waves}/{found.max_waves}"


def _rounded(found: rules.Estimate) -> tuple[float, float, float]:
    return float(f"{found.median:.5g}"), float(f"{found.low:.5g}"), float(f"{found.high:.5g}")
