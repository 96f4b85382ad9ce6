"""A measurement beside the last stages of its build. Only a GPU has both, so here they are made up."""

import asyncio
from contextlib import closing

import pytest
from msgspec.structs import replace

from clwatch.protocol.errors import ClwatchError
from clwatch.protocol.report import Kernel
from clwatch.protocol.timing import StepTime, Timing
from clwatchd.overlap import Overlap
from clwatchd.store.blobs import Blobs
from clwatchd.workers.jobs import Measured
from support.results import result


def report(binary, code=None, listing=None, status="partial"):
    made = result(kernels={"k": Kernel(code_sha256=code, listing=listing)}, status=status).report
    return replace(made, files={"program.bin": binary})


def taking(nanoseconds, started):
    async def measure():
        started.append(nanoseconds)
        timing = Timing(nanoseconds, 20, "first", steps=(StepTime("k", nanoseconds, (1,), None),))
        yield Measured(True, {"k": {"default": timing}})

    return measure


def times(shown):
    return [(one.status, [t.median_ns for t in one.kernels["k"].timings.values()]) for one in shown]


def follow(tmp_path, stages, last):
    """Each stage is a report and its measurement. Gives the reports shown, and the finished one."""
    shown = []

    async def run():
        with closing(Overlap(shown.append, Blobs(tmp_path))) as overlap:
            for stage in stages:
                overlap.stage(*stage)
                await asyncio.sleep(0)  # one turn of the loop
            return await overlap.finish(*last)

    finished = asyncio.run(run())
    return shown, finished


def test_the_time_comes_before_the_listing_and_is_measured_once(tmp_path):
    started = []
    stages = [(report("ptx"), taking(1, started)), (report("cubin", "a"), taking(2, started))]
    shown, last = follow(tmp_path, stages, (report("cubin", "a", "k.isa", "ok"), taking(3, started)))
    assert started == [2]
    assert times([*shown, last]) == [("partial", []), ("partial", []), ("partial", [2]), ("ok", [2])]
    assert last.kernels["k"].timings["default"].steps[0].listing == "k.isa"


@pytest.mark.parametrize(("binary", "code"), [("other", "a"), ("cubin", "other")])
def test_a_time_never_outlives_the_code_that_it_is_of(tmp_path, binary, code):
    started, final = [], report(binary, code, "k.isa", "ok")
    shown, last = follow(tmp_path, [(report("cubin", "a"), taking(1, started))], (final, taking(2, started)))
    assert times([*shown[-2:], last]) == [("partial", [1]), ("partial", []), ("ok", [2])]


def test_trouble_in_an_early_measurement_is_raised_at_the_end(tmp_path):
    async def failing():
        yield Measured(False)
        raise ClwatchError("the device is gone")

    with pytest.raises(ClwatchError, match="is gone"):
        follow(tmp_path, [(report("cubin", "a"), failing)], (report("cubin", "a", status="ok"), failing))
