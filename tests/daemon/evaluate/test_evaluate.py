"""A measurement beside the last stages of its build. Only a GPU has both, so here the test plays the workers."""

import pytest

from clwatch.protocol.errors import ClwatchError
from support.pipeline import Rig, played, stage, timed


def times(report):
    return report.status, [timing.median_ns for timing in report.kernels["k"].timings.values()]


@played
async def test_on_a_gpu_the_time_comes_before_the_listing_and_is_measured_once(tmp_path):
    rig = Rig(tmp_path, kind="gpu")
    rig.save(b"one")
    build = await rig.build()
    assert times(await build.gives(stage(rig, "partial", b"ptx"))) == ("partial", [])
    assert not rig.is_measuring()
    await build.gives(stage(rig, "partial", b"cubin", code="a"))
    run = await rig.run()
    assert times(await run.gives(timed(2))) == ("partial", [2])
    last = await build.gives(stage(rig, "ok", b"cubin", code="a", listing=b" add"))
    assert times(last) == ("ok", [2]) and not rig.is_measuring()
    assert last.kernels["k"].timings["default"].steps[0].listing == "kernels/k.isa"


@played
async def test_on_a_cpu_nothing_is_measured_until_the_build_has_been_shown(tmp_path):
    rig = Rig(tmp_path, kind="cpu")
    rig.save(b"one")
    build = await rig.build()
    await build.gives(stage(rig, "partial", b"object", code="a"))
    assert not rig.is_measuring()
    assert times(await build.gives(stage(rig, "ok", b"object", code="a"))) == ("partial", [])
    run = await rig.run()
    assert times(await run.gives(timed(1, final=False))) == ("partial", [1])
    assert times(await run.gives(timed(2))) == ("ok", [2])


@pytest.mark.parametrize(("binary", "code"), [(b"other", "a"), (b"cubin", "other")])
@played
async def test_a_time_never_outlives_the_code_that_it_is_of(tmp_path, binary, code):
    rig = Rig(tmp_path, kind="gpu")
    rig.save(b"one")
    build = await rig.build()
    await build.gives(stage(rig, "partial", b"cubin", code="a"))
    await (await rig.run()).gives(timed(1))
    assert times(await build.gives(stage(rig, "ok", binary, code=code))) == ("partial", [])
    assert times(await (await rig.run()).gives(timed(2))) == ("ok", [2])


@played
async def test_a_build_that_fails_late_ends_its_measurement(tmp_path):
    rig = Rig(tmp_path, kind="gpu")
    rig.save(b"one")
    build = await rig.build()
    await build.gives(stage(rig, "partial", b"cubin", code="a"))
    run = await rig.run()
    assert (await build.gives(stage(rig, "error", b"cubin", code="a"))).status == "error"
    await run.closed.wait()


@played
async def test_trouble_is_tried_again_at_once_and_shown_the_second_time(tmp_path):
    rig = Rig(tmp_path, kind="gpu")
    rig.save(b"one")
    for _ in range(2):
        build = await rig.build()
        await build.gives(stage(rig, "partial", b"cubin", code="a"))
        assert rig.shown.empty()
        (await rig.run()).raises(ClwatchError("the device is gone"))
        await build.closed.wait()
    failure = await rig.shown.get()
    assert (failure.status, failure.diagnostics[0].message) == ("error", "the device is gone")
