"""Times a build and those it is compared with in turns, by the device's own clock if it has one."""

import itertools
import time
from dataclasses import dataclass

import pyopencl as cl

from clwatch.protocol.launch import Cache
from clwatch.protocol.timing import Stop
from clwatchd.worker.timing import rules
from clwatchd.worker.timing.arm import Arm
from clwatchd.worker.timing.problems import Work

_SLICE = 0.02  # seconds of work queued at once: the longest that an interruption waits, but for one run
_WARM_UP = 0.003  # seconds
_SLOW_NS = 100e6  # a first run this long was warm-up enough
_IDLE_TURNS = 3000  # some 25 us on a GPU, which is more than it takes to queue a launch


@dataclass(frozen=True)
class Samples:
    totals: dict[Arm, list[int]]
    """Nanoseconds. Those at one index were measured back to back."""
    steps: list[list[int]]
    """The new arm's, by sample and then by step."""
    stopped: Stop


def sample(new: Arm, old: Arm | None, reference: Arm | None, cache: Cache, goal: rules.Goal) -> Work[Samples]:
    arms = [arm for arm in (new, old, reference) if arm]
    began = time.perf_counter()
    each = max(arm.first_ns for arm in arms) / 1e9
    if each * 1e9 < _SLOW_NS:
        while True:
            started = time.perf_counter()
            _run(arms, cache)
            each = (time.perf_counter() - started) / len(arms)
            yield None
            if time.perf_counter() - began > _WARM_UP:
                break
        began = time.perf_counter()
    steps: dict[Arm, list[list[int]]] = {arm: [] for arm in arms}
    totals: dict[Arm, list[int]] = {arm: [] for arm in arms}
    orders = itertools.cycle(itertools.permutations(arms))  # so that none always follows the same one
    before = totals[old] if old else None
    while not (stopped := rules.stop(goal, time.perf_counter() - began, totals[new], before)):
        done, started = len(totals[new]), time.perf_counter()
        left = [limit - (started - began) for limit in (goal.patience, goal.seconds)]
        affordable = int(min([_SLICE, *(seconds for seconds in left if seconds > 0)]) / each / len(arms))
        rounds = max(1, min(affordable, max(rules.ENOUGH - done, done // 2), rules.MOST - done))
        rounds = rounds if left[1] > 0 else 1
        order = [arm for _ in range(rounds) for arm in next(orders)]
        for batch in [order] if each < _SLICE else [[arm] for arm in order]:
            for arm, times in zip(batch, _run(batch, cache), strict=True):
                steps[arm].append(times)
                totals[arm].append(sum(times))
            yield None
        each = (time.perf_counter() - started) / len(order)
    return Samples(totals, steps[new], stopped)


def _run(arms: list[Arm], cache: Cache) -> list[list[int]]:
    """Everything is queued before anything is waited for, so no launch waits for the host."""
    bench = arms[0].bench
    if not bench.has_clock:
        return [_by_host(arm, cache) for arm in arms]
    if len(arms) > 1 and any(arm.entrant.has_variables for arm in arms):
        return [times for arm in arms for times in _run([arm], cache)]  # one loaded copy at a time
    # A CPU's kernels would compete with the thread that queues them, so they are held until it is done.
    gate = cl.UserEvent(bench.context) if bench.cpu else None
    events = []
    try:
        if gate:
            cl.enqueue_barrier(bench.queue, wait_for=[gate])
        for arm in arms:
            arm.restore()
            if cache == "cold":
                bench.evict()
            elif not bench.cpu:
                bench.idle(_IDLE_TURNS)
            events.append(arm.enqueue())
    finally:
        if gate:
            gate.set_status(cl.command_execution_status.COMPLETE)
    bench.queue.finish()
    return [[event.profile.end - event.profile.start for event in run] for run in events]


def _by_host(arm: Arm, cache: Cache) -> list[int]:
    """Each step from its launch until the host hears of its end."""
    arm.restore()
    if cache == "cold":
        arm.bench.evict()
    arm.bench.queue.finish()
    moments = [time.perf_counter_ns()]
    for _ in arm.steps():
        arm.bench.queue.finish()
        moments.append(time.perf_counter_ns())
    return [end - start for start, end in itertools.pairwise(moments)]
