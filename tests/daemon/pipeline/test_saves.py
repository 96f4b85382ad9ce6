"""Superseding, the base of comparisons, variants and planning, with the test playing the workers."""

import pytest

from clwatch.protocol.settings import Request
from clwatchd.pipeline import plan
from support.pipeline import Rig, played, stage, timed


@played
async def test_a_newer_save_ends_the_older_ones_build_and_takes_its_base(tmp_path):
    rig = Rig(tmp_path)
    await rig.finish(b"one", registers=4)
    rig.save(b"two")
    older = await rig.build()
    await older.gives(stage(rig, "partial", b"two", registers=100))
    last = await rig.finish(b"three", registers=7)
    assert older.closed.is_set()
    assert (last.base.name, last.kernels["k"].change) == ("revision 1", {"vector_registers": 3})
    assert [revision.id for revision in rig.history()] == [2, 1]


@played
async def test_after_an_error_the_listings_stay_and_the_base_is_the_last_good_build(tmp_path):
    rig = Rig(tmp_path)
    await rig.finish(b"one", registers=4)
    rig.save(b"broken")
    failure = await (await rig.build()).gives(stage(rig, "error", b""))
    assert failure.stale == ("kernels/k.isa",)
    last = await rig.finish(b"two", registers=5)
    assert last.base.revision == 1 and b"- one\n+ two" in rig.blobs.get(last.files["kernels/k.diff"])


@pytest.mark.parametrize(
    "between", [Request(aside=True), Request(run=False), Request(kernels=("other",))], ids=repr
)
@played
async def test_figures_diff_and_time_have_one_base_whatever_ran_in_between(tmp_path, between):
    rig = Rig(tmp_path, kind="cpu")
    await rig.finish(b"one", registers=4)
    await rig.reconnect().finish(b"two", registers=6, request=between)
    last = await rig.reconnect().finish(b"two", registers=6)
    assert (last.base.revision, last.kernels["k"].change) == (1, {"vector_registers": 2})
    assert rig.blobs.get(rig.runs[-1].others.previous.binary) == b"one"
    assert b"- one\n+ two" in rig.blobs.get(last.files["kernels/k.diff"])
    again = await rig.reconnect().finish(b"two", registers=6)
    assert again.base.revision > 1 and not again.kernels["k"].change


@played
async def test_a_build_that_hung_beside_a_save_is_not_run_beside_the_next(tmp_path):
    rig = Rig(tmp_path, kind="cpu")
    await rig.finish(b"one")
    await rig.finish(b"wrong", measured=timed(1, error="differs"))
    await rig.finish(b"hangs", measured=timed(1, error="was stopped", corrupted=True))
    await rig.finish(b"two")
    binaries = [run.others.previous and rig.blobs.get(run.others.previous.binary) for run in rig.runs]
    assert binaries == [None, b"one", b"one", None]


@played
async def test_a_variant_waits_for_the_first_that_runs_and_follows_only_its_changes(tmp_path):
    rig = Rig(tmp_path, kind="cpu")
    files = {"1.h": b"1", "2.h": b"2", "3.h": b"3", "unread.h": b""}

    async def settle(count):
        """Each variant reads its own header. Gives those that ran, with their references."""
        for build in [await rig.build() for _ in range(count)][::-1]:
            value = build.inputs.recipe.defines["V"]
            await build.gives(stage(rig, "ok", value.encode(), read=(f"{value}.h",)))
        ran = []
        for _ in range(count):
            run = await rig.run()
            value, reference = run.current.inputs.recipe.defines["V"], run.others.reference
            await run.gives(timed(1, error="impossible" * (value == "1")))
            ran.append((value, reference and reference.inputs.recipe.defines["V"]))
        await rig.settled()
        return ran

    def save(**changed):
        files.update({f"{name.lstrip('_')}.h": text for name, text in changed.items()})
        rig.save(b"one", variants=(1, 2, 3), headers=files)

    save()
    assert await settle(3) == [("1", None), ("2", None), ("3", "2")]
    save(unread=b"new")
    assert await settle(0) == []
    save(_3=b"new")
    assert await settle(1) == [("3", "2")]
    save(_2=b"new")
    assert await settle(2) == [("2", None), ("3", "2")]


@played
async def test_a_plan_that_raises_is_never_an_empty_success(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    with monkeypatch.context() as broken:
        broken.setattr(plan, "jobs", lambda *_, **__: 1 / 0)
        for _ in range(2):
            rig.save(b"one")
            state = await rig.settled()
            assert "ZeroDivisionError" in state.problems[0].message and rig.project.slots is None
    assert (await rig.finish(b"one")).status == "ok"
    assert not (await rig.settled()).problems and len(rig.project.slots) == 1
