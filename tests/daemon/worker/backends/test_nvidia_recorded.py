"""The live back end without a GPU: what the driver gave on an H100, through the real ptxas and nvdisasm."""

import os
import re

import pytest

from clwatch.protocol.record import sha256
from clwatch.protocol.report import Kernel
from clwatch.protocol.target import Target
from clwatchd.jobs import Recipe, Tree
from clwatchd.toolchains import nvidia as tools
from clwatchd.worker.analysis.diagnostics import parse_log
from clwatchd.worker.backends.interface import Build, Compiled
from clwatchd.worker.backends.nvidia import cubin, ptxas
from clwatchd.worker.backends.opencl import nvidia
from clwatchd.worker.backends.opencl.vendor import RefusedError
from clwatchd.worker.staging import Stage
from clwatchd.worker.unit import Unit
from support.programs import DATA, HEADER, nested

H100 = Target("h100", "gpu", "nvidia", "", "", "driver 580")


def recorded(name):
    return (DATA / "h100" / name).read_text(encoding="utf-8")


@pytest.fixture
def stages(monkeypatch):
    if not (tools.programs("ptxas") and tools.programs("nvdisasm")):
        pytest.skip("needs the `nvidia` extra")

    def replay(name, edit=lambda ptx: ptx, cuda="13.0", cut=None):
        monkeypatch.setattr(nvidia, "_cuda_release", lambda: cuda)
        ptx = edit(recorded(f"{name}.ptx").replace("/scratch/cwd", os.getcwd()))
        kernels = {
            name: Compiled(
                Kernel(local_bytes=404 if name == "one_more" else 1, max_work_group=256, arguments=()), None
            )
            for name in re.findall(r"\.entry (\w+)", ptx)
        }
        base = Build("ok", recorded(f"{name}.log")[:cut], kernels, {"program.bin": ptx.encode() + b"\0\0"})
        return list(nvidia.stages(Unit(H100, "opencl", f"{name}.cl", b"", (), ()), base))

    return replay


def test_ptx_then_figures_then_sass(stages):
    first, second, *_, last = found = stages("calls")
    assert [stage.status for stage in found] == ["partial"] * (len(found) - 1) + ["ok"]
    assert b'.file\t1 "calls.cl"' in first.files["program.ptx"]
    assert first.kernels["one"].figures.vector_registers == 40
    assert second.kernels["one"].figures.code_bytes and not second.kernels["one"].listing
    assert cubin.read(last.files["program.bin"]).processor == last.kernels["one"].listing.processor == "sm_90"
    assert not last.missing and not parse_log(last.log)

    one, more = last.kernels["one"].figures, last.kernels["one_more"].figures
    assert (one.file, one.line, one.scratch_bytes, one.local_bytes) == ("calls.cl", 12, 256, 0)
    assert (one.arguments, one.max_work_group, one.wave_size) == ((), 1024, 32)
    assert (more.line, more.local_bytes, more.required_work_group) == (17, 404, (64, 2, 1))

    code = last.kernels["one"].listing.instructions
    callee = next(instruction for instruction in code if "$one$pick" in instruction.labels)
    assert callee.file == "calls.cl" and 4 <= callee.line <= 10
    assert 0 < max(instruction.live_registers for instruction in code) <= one.vector_registers
    assert code[-1].opcode != "NOP"


def test_a_sampler_is_part_of_the_code_and_a_line_number_is_not(stages, monkeypatch):
    programs = tools.programs
    monkeypatch.setattr(tools, "programs", lambda name: [] if name == "nvdisasm" else programs(name))
    edits = (
        str,
        lambda ptx: ptx.replace("1 13 0", "1 31 0"),
        lambda ptx: ptx.replace("= nearest", "= linear"),
    )
    plain, moved, other = (stages("edges", edit)[-1] for edit in edits)
    assert "nvdisasm is not installed" in plain.missing["isa"] and cubin.is_cubin(plain.files["program.bin"])
    hashes = [build.kernels["edges"].figures.code_sha256 for build in (plain, moved, other)]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    ("settings", "installed", "words"),
    [
        ({}, False, "ptxas is not installed; install the CUDA toolkit"),
        ({"cuda": "11.8"}, True, "does not load in a driver for CUDA 11.8; install the CUDA 11.8 toolkit"),
        ({"edit": lambda ptx: ptx.replace(".version 9.0", ".version 99.0")}, True, "Unsupported .version"),
    ],
)
def test_without_a_ptxas_that_fits_the_driver_answers(stages, monkeypatch, settings, installed, words):
    if not installed:
        monkeypatch.setattr(tools, "programs", lambda name: [])
    last = stages("saxpy", **settings)[-1]
    figures, listing = last.kernels["saxpy"].figures, last.kernels["saxpy"].listing
    assert last.status == "ok" and words in last.missing["isa"]
    assert last.files["program.bin"] == last.files["program.ptx"]
    assert (figures.vector_registers, figures.spill_bytes, figures.local_bytes) == (10, 0, 0)
    assert figures.code_bytes is None and figures.code_sha256
    assert listing.isa == "ptx" and ("fma.rn.f32", 6) in [(i.opcode, i.line) for i in listing.instructions]


def test_a_log_that_the_driver_cut_short_gives_no_wrong_figure(stages):
    last = stages("calls", cuda="11.8", cut=recorded("calls.log").index("04 bytes smem"))[-1]
    found = {name: (k.figures.vector_registers, k.figures.local_bytes) for name, k in last.kernels.items()}
    assert found == {"caller": (40, 0), "one_more": (None, 404), "one": (None, 0)}
    assert "cut short" in last.missing["vector_registers"]


def test_a_header_with_accents_keeps_its_source_lines(stages):
    last = stages("edges", lambda ptx: ptx.replace("common.h", r"my d\303\257r/5%41 \303\251.h"))[-1]
    assert ("my dïr/5%41 é.h", 13) in {(i.file, i.line) for i in last.kernels["edges"].listing.instructions}


def test_the_drivers_figures_of_a_kernel_that_spills():
    kernel = ptxas.figures(recorded("pressure.log"))["pressure"]
    assert (kernel.vector_registers, kernel.scratch_bytes, kernel.local_bytes) == (255, 336, 260)
    assert f" {kernel.spill_bytes} bytes spill stores" in recorded("pressure.log")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("names.log", [("warning", 2, 2), ("warning", 4, 3), ("note", 4, 3)]),
        ("names-err.log", [("error", 3, 10)]),
    ],
)
def test_messages_name_the_users_files(name, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = {path: text.encode() for path, text in nested("\n" * 5).items()}
    tree = Tree(
        "/p", {path: sha256(data) for path, data in files.items()}, {sha256(d): d for d in files.values()}
    )
    recipe = Recipe(H100, "opencl", ("my dïr/k é.cl",), {"V": "(1 + 2)"}, (), ("my dïr",))
    log = nvidia.VENDOR.log(Stage(tmp_path).enter(recipe, tree), recorded(name))
    assert [(d.file, d.severity, d.line, d.column) for d in parse_log(log)] == [
        (HEADER, *e) for e in expected
    ]
    assert log.startswith("In file included from my dïr/k é.cl:1:\nIn file included from my dïr/sub/a.h:2:\n")


def test_a_mistake_in_edited_ptx_has_its_line():
    log = "ptxas application ptx input, line 44; error   : Not a name of any known instruction: 'rat'\n"
    (found,) = parse_log(nvidia.VENDOR.log(Unit(H100, "ptx", "k.ptx", b"", (), ()), log))
    assert (found.file, found.line, found.severity) == ("k.ptx", 44, "error")


def test_another_vendors_assembly_is_refused():
    with pytest.raises(RefusedError, match="takes OpenCL C, PTX and cubins"):
        nvidia.loadable(Unit(H100, "amdgcn", "k.s", b"s_endpgm", (), ()))
