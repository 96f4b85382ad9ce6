"""Intel's CPU runtime, through real confined workers."""

import contextlib
import io
import random
import re

import msgspec
import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from clwatch.languages import binaries
from clwatchd.toolchains import opencl
from clwatchd.worker.backends.interface import UnreadableError
from clwatchd.worker.backends.opencl.intel_cpu import program
from support import cpus, timing
from support.programs import listing, places

SOURCE = """\
kernel void wave(global float *y) {
    float s = sin(y[get_global_id(0)]);
    y[get_global_id(0)] = s * 3.25f;
}
kernel void swap(global float *y) {
    local float tile[64];
    tile[get_local_id(0)] = y[get_global_id(0)] * 2.5f;
    barrier(CLK_LOCAL_MEM_FENCE);
    y[get_global_id(0)] = tile[get_local_id(0) ^ 1] + 1.5f;
}
kernel void blur(global float4 *out, read_only image2d_t in, sampler_t how) {
    out[get_global_id(0)] = read_imagef(in, how, (float2)(get_global_id(0), 1));
}
"""
SWAP = SOURCE[SOURCE.index("kernel void swap") : SOURCE.index("kernel void blur")]
LAUNCH = """
[[launch]]
kernel = "{kernel}"
global = [192]
{local}
args = {{ y = {{ file = "y.npy" }} }}
expect = {{ y = "expected.npy" }}
budget_ms = 1
cache = "warm"
"""


@pytest.fixture(scope="module")
def intel(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OCL_ICD_VENDORS", cpus.intel())
        patch.setattr(timing, "toolchain", lambda _: opencl.locate()[0])
        workers = timing.DeviceWorkers("cpu", tmp_path_factory.mktemp("intel"))
    with workers:
        yield workers


@pytest.fixture(scope="module")
def built(intel):
    return intel.builder.build("cpu-intel", SOURCE)


def test_a_build_has_il_assembly_lines_and_width(built):
    assert built.status == "ok" and not built.missing.keys() & {"il", "isa", "source_lines", "analysis"}
    assert re.findall(rb'OpEntryPoint Kernel \S+ "(\w+)"', built.files["program.spvasm"]) == [
        b"wave",
        b"swap",
        b"blur",
    ]
    wave, text = built.kernels["wave"], listing(built, "wave")
    (width,) = re.findall(r'Kernel "wave" was successfully vectorized \((\d+)\)', text)
    assert (wave.vector_width, wave.vector_share, wave.file, wave.line) == (int(width), 1, "k.cl", 1)
    assert re.search(r"; k\.cl:3 .*\n(?: .*\n)* +v?mulps", text) and re.search(
        r"movabs \w+, __ocl_svml_\w+sinf", text
    )
    assert ".const_40500000" in text and "emutls" not in text  # which a build with line tables calls
    assert built.kernels["swap"].local_bytes == 256


def test_an_edit_changes_only_its_own_kernel(intel, built):
    edited = intel.builder.build("cpu-intel", SOURCE.replace("s * 3.25f", "s * 3.5f + 7.0f"))
    assert listing(edited, "swap") == listing(built, "swap")
    assert edited.kernels["swap"].code_sha256 == built.kernels["swap"].code_sha256
    assert edited.kernels["wave"].code_sha256 != built.kernels["wave"].code_sha256


def test_a_table_of_constants_is_part_of_the_code(intel):
    source = "constant int t[] = {3, 1, 4, 1, 5, %d}; kernel void k(global int *x) { *x = t[*x]; }"
    one, other = (intel.builder.build("cpu-intel", source % last).kernels["k"] for last in (9, 2))
    assert one.code_sha256 != other.code_sha256


def test_errors_are_in_the_users_terms(intel):
    assert places(intel.builder.build("cpu-intel", "\nkernel void k() { oops; }"), "error") == [
        ("k.cl", 2, 19)
    ]
    built = intel.builder.build("cpu-intel", "int f(int);\nkernel void k(global int *x) { *x = f(1); }")
    assert built.status == "error" and "undefined symbol" in built.diagnostics[0].message


def test_a_saved_binary_is_listed(intel, built):
    binary = built.files["program.bin"]
    assert binaries.identify(binary).target == "cpu-intel"
    saved = intel.builder.build("cpu-intel", {"k.bin": binary}, language="binary")
    assert saved.kernels["wave"].code_sha256 == built.kernels["wave"].code_sha256
    assert "program.spvasm" in saved.files and "source_lines" in saved.missing


def test_a_damaged_binary_is_unreadable_and_nothing_worse(built):
    binary, rng, refused = built.files["program.bin"], random.Random(1), 0
    start = binary.index(code := program.section(binary, ".ocl.obj"))
    for _ in range(12):
        damaged = bytearray(binary)
        for _ in range(8):  # the object's tables are at its end
            damaged[start + len(code) - rng.randrange(1, 1500)] = rng.randrange(256)
        refused += 1
        with contextlib.suppress(UnreadableError):
            program.Program(bytes(damaged)).code("wave")
            refused -= 1
    assert refused


def marked(binary):
    """Each version of the kernel only writes its number to y[0]: 1 for the scalar one, 2 for the wide one."""
    code = program.section(binary, ".ocl.obj")
    elf, patched = ELFFile(io.BytesIO(code)), bytearray(binary)
    for symbol in elf.get_section_by_name(".symtab").iter_symbols():
        if symbol["st_info"]["type"] == "STT_FUNC":
            at = binary.index(code) + elf.get_section(symbol["st_shndx"])["sh_offset"] + symbol["st_value"]
            number = np.float32(1 if symbol.name == "swap" else 2).tobytes()
            patched[at : at + 10] = (
                b"\x48\x8b\x07\xc7\x00" + number + b"\xc3"
            )  # mov rax, [rdi]; mov [rax], N; ret
    return bytes(patched)


def run(intel, build, kernel, local, first=0):
    zeros = np.zeros(192, np.float32)
    data = {"y.npy": timing.npy(zeros), "expected.npy": timing.npy(np.float32([first, *zeros[1:]]))}
    measured = intel.run(
        build, LAUNCH.format(kernel=kernel, local=f"local = [{local}]" if local else ""), data
    )
    assert not measured.diagnostics
    (found,) = measured.timings[kernel].values()
    assert "expected" in found.compared
    return found, measured.files


@pytest.mark.parametrize(("local", "number", "name"), [(64, 2, r"_ZGV\w+_swap"), (6, 1, "swap")])
def test_the_version_that_is_listed_is_the_one_that_ran(intel, local, number, name):
    build = intel.build(SWAP)
    found, files = run(
        intel, msgspec.structs.replace(build, binary=marked(build.binary)), "swap", local, number
    )
    text = files[found.steps[0].listing].decode()
    assert re.search(rf"(?m)^{name}:\n(?:;.*\n)*    mov rax, qword ptr \[rdi\]\n", text)


def test_timed_code_claims_only_the_width_that_is_known(intel):
    build = intel.build(SOURCE)
    for local, share in ((64, 1), (None, 1), (1, None)):
        found, files = run(intel, build, "wave", local)
        assert found.median_ns > 0 and found.steps[0].vector_share == share
        assert b"; k.cl:3 " in files[found.steps[0].listing]
