"""Intel's targets and binary formats, with the real ocloc."""

import random
import re
import shutil
import subprocess

import pytest
from msgspec.structs import replace

from clwatchd.toolchains import intel
from clwatchd.worker.analysis import xe
from clwatchd.worker.analysis.listing import Instruction
from clwatchd.worker.backends.intel import binary, iga, zebin
from clwatchd.worker.backends.interface import UnreadableError
from support.programs import DATA, SOURCES, listing
from support.user import EXAMPLES
from support.worker import Worker

needs_ocloc = pytest.mark.skipif(not shutil.which("ocloc"), reason="needs intel-opencl-icd")


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Worker(intel.locate()[0], tmp_path_factory.mktemp("intel")) as worker:
        yield worker


def kernels_of(data):
    return binary.describe(data).kernels


def ocloc(folder, source, device, form, options=""):
    flags = ["-device", device, "--format", form, "-options", f"-cl-kernel-arg-info -I{EXAMPLES} {options}"]
    subprocess.run(
        ["ocloc", "compile", "-q", "-file", source, *flags, "-output", form, "-output_no_suffix"],
        cwd=folder,
        check=True,
    )
    return next(path for path in (folder / form, folder / f"{form}.bin") if path.exists()).read_bytes()


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    return [ocloc(folder, DATA / "calls.cl", "dg2", form) for form in ("patchtokens", "zebin")]


@needs_ocloc
def test_both_formats_tell_the_same(both):
    older, newer = map(kernels_of, both)
    assert list(older) == list(newer) == ["one", "one_more", "caller"]
    unlike = {"code_sha256": None, "code_bytes": None}  # a zebin reaches constants through relocations
    for name in older:
        assert replace(older[name].figures, **unlike) == replace(newer[name].figures, **unlike)
    assert older["one_more"].listing == newer["one_more"].listing
    one, more = newer["one"].figures, newer["one_more"].figures
    assert one.scratch_bytes == 64 * 4 * one.wave_size and more.local_bytes >= 400
    assert (more.vector_registers, more.required_work_group) == (128, (64, 2, 1))


@needs_ocloc
def test_line_tables_leave_the_code_alone(worker, both):
    built = worker.build("intel-dg2", SOURCES, sources=["calls.cl"])
    ours, plain = kernels_of(built.files["program.bin"]), kernels_of(both[0])
    for name, kernel in ours.items():
        assert [replace(i, file=None, line=None) for i in kernel.listing.instructions] == list(
            plain[name].listing.instructions
        )
    assert b'OpString "calls.cl"' in built.files["program.spvasm"]
    again = worker.build("intel-dg2", {"k.bin": built.files["program.bin"]}, language="binary")
    assert [k.code_sha256 for k in again.kernels.values()] == [k.code_sha256 for k in built.kernels.values()]


@needs_ocloc
@pytest.mark.parametrize(("chip", "family"), [("skl", "gen9"), ("tgllp", "xe-lp"), ("pvc", "xe-hpc")])
def test_each_family_is_disassembled(worker, tmp_path, chip, family):
    built = worker.build(f"intel-{chip}", SOURCES, sources=["reduce.cl"])
    assert f"Code for {family}." in listing(built, "reduce_sum") and "EOT" in listing(built, "reduce_sum")
    newer = kernels_of(ocloc(tmp_path, EXAMPLES / "reduce.cl", chip, "zebin"))["reduce_sum"]
    assert (
        newer.listing.processor == family and newer.figures.wave_size == built.kernels["reduce_sum"].wave_size
    )


@needs_ocloc
def test_spills_are_never_reported_as_none(worker):
    built = worker.build("intel-dg2", SOURCES, sources=["pressure.cl"], defines={"VALUES": "150"})
    kernel = built.kernels["pressure"]
    assert kernel.scratch_bytes > 0 and (kernel.spill_bytes or "spill_bytes" in built.missing)
    assert "spilled" in built.diagnostics[0].message


@needs_ocloc
def test_a_symbol_that_the_driver_defines_is_not_missing(worker):
    source = "extern global int NAME; kernel void k(global int *x) { *x = NAME; }"
    for name, status in (("__SubDeviceID", "ok"), ("absent", "error")):
        built = worker.build("intel-dg2", source.replace("NAME", name), options=["-cl-std=CL2.0"])
        assert built.status == status


def test_the_hash_that_newer_compilers_put_in_a_kernel_is_zeroed():
    def stamped(*constants):
        mov, send = (
            bytes.fromhex("610010802042010000000000"),
            bytes.fromhex("31c30080040000000c7f203000000000"),
        )
        return send + b"".join(mov + constant.to_bytes(4, "little") for constant in constants) + send

    assert zebin.without_stamp(stamped(0xCB0F1E10, 0x88755B27, 0, 1)) == stamped(0, 0, 0, 0)
    assert zebin.without_stamp(stamped(1, 2, 3)) == stamped(1, 2, 3)


@needs_ocloc
def test_a_chip_without_double_precision_says_so(worker):
    source = "kernel void k(global double *x) { *x *= 3; }"
    assert "cl_khr_fp64" in worker.build("intel-dg2", source).diagnostics[0].message
    assert worker.build("intel-pvc", source).status == "ok"


@needs_ocloc
def test_spirv_is_a_source_too(worker, tmp_path):
    ocloc(tmp_path, EXAMPLES / "saxpy.cl", "dg2", "zebin")
    built = worker.build("intel-dg2", {"k.spv": (tmp_path / "zebin.spv").read_bytes()}, language="binary")
    assert built.status == "ok" and " mad " in listing(built, "saxpy")


@needs_ocloc
def test_a_damaged_binary_is_read_or_refused(both, tmp_path, monkeypatch):
    monkeypatch.setattr(binary.embedded, "find_tool", lambda name: None)
    monkeypatch.setattr(iga, "disassemble", lambda code, family: "")
    lined = ocloc(tmp_path, EXAMPLES / "saxpy.cl", "dg2", "patchtokens", "-gline-tables-only")
    seeded, refused = random.Random(2), 0
    for original in [*both, lined] * 60:
        data = bytearray(original)
        for _ in range(15):
            data[seeded.randrange(len(data))] = seeded.randrange(256)
        try:
            kernels_of(bytes(data))
        except UnreadableError:
            refused += 1
    assert 0 < refused < 180


def test_an_archive_is_refused_with_the_remedy():
    with pytest.raises(UnreadableError, match=re.escape("`ar x`")):
        kernels_of(b"!<arch>\n")


def test_xe_assembly_is_read():
    text = """L0:
/* [0000]  */ (W&~f0.1) jmpi                     L32
L16:
/* [0010]  */         nop
L32:
/* [0020]  */ (W)     send.gtwy (8|M0)   null  r112  {EOT} // wr:1+0, rd:0; end of thread
"""
    assert xe.instructions(text, lambda address: ("k.cl", address + 1)) == (
        Instruction("jmpi", "L32", "(W&~f0.1)", (), "k.cl", 1),
        Instruction("nop", "", "", (), "k.cl", 17),
        Instruction(
            "send.gtwy", "(8|M0) null r112 {EOT}", "(W)", ("L32",), "k.cl", 33, "wr:1+0, rd:0; end of thread"
        ),
    )
