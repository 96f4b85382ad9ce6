"""The modules for live AMD and Intel GPUs, on the binaries that those vendors' offline compilers make."""

import subprocess

import pytest
from msgspec.structs import replace

from clwatch.protocol.report import Kernel
from clwatch.protocol.target import Target
from clwatchd.toolchains import amd as offline_amd
from clwatchd.toolchains import intel as offline_intel
from clwatchd.toolchains.embedded import find_tool
from clwatchd.worker.backends.interface import Build, Compiled
from clwatchd.worker.backends.opencl import amd, intel
from clwatchd.worker.backends.opencl.vendor import RefusedError
from clwatchd.worker.unit import Unit
from support.programs import SOURCES
from support.worker import Worker

RADEON = Target("amd-radeon", "gpu", "amd", "gfx1100", "AMD", "")
SOURCE = Unit(RADEON, "opencl", "k.cl", b"", (), ())


@pytest.fixture(scope="module")
def comgr(tmp_path_factory):
    with Worker(offline_amd.locate()[-1], tmp_path_factory.mktemp("comgr")) as worker:
        yield {chip: worker.build(chip, SOURCES["saxpy.cl"]) for chip in ("gfx1100", "gfx600")}


def from_driver(binary):
    """What the OpenCL API gives."""
    return Build("ok", "", {"saxpy": Compiled(Kernel(max_work_group=256), None)}, {"program.bin": binary})


def test_amds_binary_gives_figures_and_isa(comgr):
    made = comgr["gfx1100"]
    (build,) = amd.stages(SOURCE, from_driver(made.files["program.bin"]))
    ours, theirs = build.kernels["saxpy"], made.kernels["saxpy"]
    assert ours.figures.vector_registers == theirs.vector_registers > 0
    assert ours.figures.code_sha256 == theirs.code_sha256
    assert len(ours.listing.instructions) == theirs.instructions
    assert build.missing.keys() == {"il", "assembly"}


def test_amds_temporary_files_give_ir_assembly_and_the_isa_of_old_chips(comgr, tmp_path):
    made = comgr["gfx600"]
    (build,) = amd.stages(SOURCE, from_driver(made.files["program.bin"]))
    assert amd.with_temporaries(build, tmp_path).missing.keys() == {"il", "isa", "assembly"}
    (tmp_path / "t_0_gfx600.s").write_bytes(made.files["program.s"])
    command = [find_tool("llvm-as"), "-o", tmp_path / "t_0_gfx600_linked.bc"]
    subprocess.run(command, input=made.files["program.ll"], check=True)
    build = amd.with_temporaries(build, tmp_path)
    assert not build.missing and b"amdgpu_kernel void @saxpy(" in build.files["program.ll"]
    listing = build.kernels["saxpy"].listing
    assert (listing.processor, len(listing.instructions)) == ("gfx600", made.kernels["saxpy"].instructions)


def test_an_older_amd_binary_is_kept_and_explained():
    (build,) = amd.stages(SOURCE, from_driver(b"\x7fELF of another kind"))
    assert build.status == "ok" and "program.bin" in build.files and "code object" in build.missing["isa"]


def test_edited_amd_assembly_becomes_a_binary_for_the_devices_chip(comgr):
    made = comgr["gfx1100"]
    unit = Unit(RADEON, "amdgcn", "k.s", made.files["program.s"], (), ())
    (build,) = amd.stages(unit, from_driver(amd.loadable(unit)))
    assert build.kernels["saxpy"].figures.code_sha256 == made.kernels["saxpy"].code_sha256
    with pytest.raises(RefusedError, match="this file is for gfx600"):
        amd.loadable(replace(unit, text=comgr["gfx600"].files["program.s"]))


def test_intels_binary_gives_spirv_figures_and_isa_with_lines(tmp_path):
    if not (toolchains := offline_intel.locate()):
        pytest.skip("needs Debian's intel-opencl-icd")
    with Worker(toolchains[0], tmp_path) as worker:
        made = worker.build(
            "intel-dg2" if "intel-dg2" in worker.targets else "intel-tgllp", SOURCES["saxpy.cl"]
        )
    (build,) = intel.stages(SOURCE, from_driver(made.files["program.bin"]))
    ours, theirs = build.kernels["saxpy"], made.kernels["saxpy"]
    assert ours.figures.code_sha256 == theirs.code_sha256 and b"OpEntryPoint" in build.files["program.spvasm"]
    assert ("k.cl", 6) in {(one.file, one.line) for one in ours.listing.instructions}
    (unread,) = intel.stages(SOURCE, from_driver(b"something newer"))
    assert "program.bin" in unread.files and {"il", "isa"} <= unread.missing.keys()
