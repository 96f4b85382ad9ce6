"""Times one or two arms in turns, by the device's own clock, until the rule says stop."""

import time
from dataclasses import dataclass

import pyopencl as cl

from clwatch.protocol.launch import Cache
from clwatch.protocol.timing import Stop
from clwatchd.timing import rules
from clwatchd.timing.arm import Arm
from clwatchd.timing.problems import Work

_SLICE = 0.02  # seconds of work queued at once: the longest that an interruption waits, but for one run
_WARM_UP = 0.003  # seconds
_SLOW_NS = 100e6  # a first run this long was warm-up enough
_IDLE_TURNS = 3000  # some 25 us on a GPU, which is more than it takes to queue a launch


@dataclass(frozen=True)
class Samples:
    steps: list[list[list[int]]]
    """Nanoseconds: by arm, then by sample, then by step."""
    stopped: Stop

    def totals(self, arm: int) -> list[int]:
        return [sum(sample) for sample in self.steps[arm]]


def sample(arms: list[Arm], cache: Cache, goal: rules.Goal) -> Work[Samples]:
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
    steps: list[list[list[int]]] = [[] for _ in arms]
    totals: list[list[int]] = [[] for _ in arms]
    while not (stopped := rules.stop(goal, time.perf_counter() - began, *totals)):
        done, started = len(totals[0]), time.perf_counter()
        seconds = min(_SLICE, goal.seconds - (started - began))
        rounds = max(
            1, min(int(seconds / each / len(arms)), max(rules.ENOUGH - done, done // 2), rules.MOST - done)
        )
        # AB, BA, AB: neither always has the place after the other.
        order = [
            index
            for turn in range(done, done + rounds)
            for index in range(len(arms))[:: -1 if turn % 2 else 1]
        ]
        for batch in [order] if each < _SLICE else [[index] for index in order]:
            for index, times in zip(batch, _run([arms[index] for index in batch], cache), strict=True):
                steps[index].append(times)
                totals[index].append(sum(times))
            yield None
        each = (time.perf_counter() - started) / len(order)
    return Samples(steps, stopped)


def _run(arms: list[Arm], cache: Cache) -> list[list[int]]:
    """Everything is queued before anything is waited for, so no launch waits for the host."""
    bench = arms[0].bench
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
