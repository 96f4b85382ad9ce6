import msgspec
import pytest

from clwatch.protocol.analysis import FILE, Analysis
from clwatch.protocol.report import Kernel
from clwatch.protocol.target import Target
from clwatchd.worker import artifacts
from clwatchd.worker.backends.interface import Build, Compiled
from clwatchd.worker.unit import Unit
from support.listings import listing
from support.user import EXAMPLES

UNIT = Unit(Target("gfx906", "offline", "amd", "", "", ""), "opencl", "k.cl", b"", (), ())


def stages(status, **lengths):
    figures = Kernel(vector_registers=27, local_bytes=0)
    kernels = {
        name: Compiled(figures, listing("amdgcn", "v_mov_b32 v0, 0\n" * length, "gfx906"))
        for name, length in lengths.items()
    }
    return artifacts.stages(UNIT, Build(status, "", kernels), lambda file, line: None)


def test_the_listings_go_out_before_any_analysis(monkeypatch):
    analysed = []
    summarize = artifacts.summarize
    monkeypatch.setattr(artifacts, "summarize", lambda *given: analysed.append(given) or summarize(*given))
    pending = stages("ok", k=1000)
    first = next(pending)
    assert (first.status, analysed, first.kernels["k"].occupancy.waves) == ("partial", [], 9)
    [last] = pending
    assert (last.status, last.kernels) == ("ok", first.kernels)
    assert last.files == {**first.files, FILE: last.files[FILE]}


def test_a_small_kernel_takes_one_stage():
    [only] = stages("ok", k=20)
    assert only.status == "ok" and FILE in only.files


def test_a_back_ends_partial_stage_is_not_analysed():
    [only] = stages("partial", k=1000)
    assert only.status == "partial" and FILE not in only.files


@pytest.mark.parametrize(("step", "name"), [("findings", "analysis"), ("occupancy", "occupancy")])
def test_a_fault_in_analysis_costs_no_listing(monkeypatch, step, name):
    monkeypatch.setattr(artifacts, step, lambda *_: 1 // 0)
    [built] = stages("ok", k=3)
    assert built.status == "ok" and b"v_mov_b32" in built.files["kernels/k.isa"]
    assert "ZeroDivisionError" in built.missing[name]


@pytest.mark.parametrize(
    ("worker", "target"),
    [("amd", "gfx600"), ("amd", "gfx1100"), ("cpu", "cpu"), ("nvidia", "sm_90"), ("intel", "intel-dg2")],
)
def test_the_file_leads_from_each_instruction_to_its_listing_and_source(request, worker, target):
    sources = {name: (EXAMPLES / name).read_text() for name in ("matmul.cl", "common.h")}
    built = request.getfixturevalue(worker).build(target, sources)
    analysis = msgspec.json.decode(built.files[FILE], type=Analysis)
    kernel, figures = analysis.kernels["matmul"], built.kernels["matmul"]
    shown = built.files[kernel.listing].decode().split("\n")

    assert sum(kernel.mix.values()) == len(kernel.kind) == figures.instructions
    assert [n for block in kernel.blocks for n in range(block.start, block.end)] == list(
        range(len(kernel.kind))
    )
    assert "matmul.cl" in {line.file for line in kernel.lines}
    assert sum(line.instructions for line in kernel.lines) == sum(n is not None for n in kernel.source)
    assert kernel.loops and all(loop.mix["branch"] for loop in kernel.loops)
    for number, place in zip(kernel.listing_line, kernel.source, strict=True):
        assert shown[number - 1].startswith("    ")
        if place is not None and (line := kernel.lines[place]).file in sources:
            heading = next(text for text in reversed(shown[:number]) if text.startswith(";"))
            assert heading.startswith(f"; {line.file}:{line.line} ")
    if worker in ("amd", "nvidia"):
        assert 0 < kernel.live_vector.peak <= kernel.live_vector.allocated == figures.vector_registers
        assert worker == "nvidia" or 0 < kernel.live_scalar.peak <= figures.scalar_registers
        assert kernel.occupancy == figures.occupancy and kernel.occupancy.work_group == 16 * 8
        assert kernel.curve.used == figures.vector_registers
