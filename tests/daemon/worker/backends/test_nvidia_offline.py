"""The `sm_*` targets, with the real clang, ptxas and nvdisasm."""

import random
import re

import pytest

from clwatchd.toolchains import nvidia
from clwatchd.worker.backends.interface import UnreadableError
from clwatchd.worker.backends.nvidia import cubin, ptxas
from support.nvidia import needs_offline_nvidia
from support.programs import DATA, SOURCES, listing, places
from support.worker import Worker

pytestmark = needs_offline_nvidia

CALLS = (DATA / "h100" / "calls.ptx").read_bytes()


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with Worker(nvidia.locate()[0], tmp_path_factory.mktemp("nvidia")) as worker:
        yield worker


@pytest.fixture(scope="module")
def calls(worker):
    return worker.build("sm_90", SOURCES, sources=["calls.cl"])


def test_a_build_is_marked_as_clangs_and_lists_no_twin(worker, calls):
    assert "not NVIDIA's front end" in worker.targets["sm_90"].compiler
    assert calls.status == "ok" and list(calls.kernels) == ["one", "one_more", "caller"]
    assert not any(
        b"__clang_ocl_kern_imp" in data for name, data in calls.files.items() if name.endswith("isa")
    )
    assert "CALL" in listing(calls, "one") and "CALL" not in listing(calls, "one_more")
    assert b".reqntid 64, 2, 1" in calls.files["program.ptx"]


def test_our_ptx_and_cubin_give_the_same_code_again(worker, calls):
    for name, language in (("program.ptx", "ptx"), ("program.bin", "binary")):
        again = worker.build("sm_90", {name: calls.files[name]}, language=language)
        for kernel, figures in calls.kernels.items():
            assert again.kernels[kernel].code_sha256 == figures.code_sha256
            assert again.kernels[kernel].instructions == figures.instructions
    assert again.kernels["one"].spill_bytes is None and "spill_bytes" in again.missing


@pytest.mark.parametrize("option", ["-cl-nv-maxrregcount=32", "-cl-nv-maxrregcount 32"])
def test_a_register_limit_spills(worker, option):
    settings = {"defines": {"VALUES": "60"}, "options": option.split()}
    kernel = worker.build("sm_75", SOURCES, sources=["pressure.cl"], **settings).kernels["pressure"]
    assert kernel.vector_registers == 32 and kernel.spill_bytes > 0 and kernel.scratch_bytes > 0


def test_the_newest_chip_builds_with_libdevice(worker):
    source = "kernel void k(global float *x) { *x = isinf(*x) ? 0 : pow(sin(*x), x[1]); }"
    built = worker.build(list(worker.targets)[-1], source)
    assert built.status == "ok" and "FFMA" in listing(built, "k")


def test_native_functions_are_the_gpus_own(worker):
    source = """kernel void k(global float4 *x) {
        *x = native_exp(x[1]) + native_log(x[2]) + native_log10(x[3].x) + native_powr(x[4], x[5]);
    }"""
    code = listing(worker.build("sm_90", source), "k")
    assert (code.count("MUFU.EX2"), code.count("MUFU.LG2")) == (8, 9)


def test_a_program_may_redefine_a_native_function(worker):
    source = "#define native_exp exp\nkernel void k(global float *x) { *x = native_exp(*x); }"
    assert worker.build("sm_90", source, options=["-Werror"]).status == "ok"


def test_the_global_offset_is_read_where_nvidias_compiler_reads_it(worker):
    def launch_constants(built):  # the arguments follow these
        return set(re.findall(r"c\[0x0\]\[0x(\w\w)\]", listing(built, "saxpy")))

    nvidias = worker.build("sm_90", {"k.ptx": (DATA / "h100" / "saxpy.ptx").read_bytes()}, language="ptx")
    ours = worker.build("sm_90", SOURCES, sources=["saxpy.cl"])
    assert b"%envreg3" in ours.files["program.ptx"] and launch_constants(ours) == launch_constants(nvidias)


def test_atomics_of_64_bits(worker):
    source = """#define ALL(p) atom_add(p, 2) + atom_dec(p) + atom_xchg(p, 3) + atom_cmpxchg(p, 1, 2) + atom_min(p, 4)
    kernel void k(global long *a, local ulong *b) { a[1] = ALL(a) + ALL(b); }"""
    built = worker.build("sm_90", source)
    atomics = re.findall(rb"atom\.\S*(global|shared)\.(\w+\.\w64)", built.files["program.ptx"])
    assert built.status == "ok" and len(atomics) == 10
    assert {(b"global", b"min.s64"), (b"shared", b"min.u64"), (b"shared", b"cas.b64")} < set(atomics)


def test_what_ptxas_refuses_points_at_the_source(worker):
    built = worker.build("sm_90", 'kernel void k(global int *p)\n{\n    asm volatile("bogus;");\n}')
    assert built.status == "error" and places(built, "error") == [("k.cl", 3, None)]
    built = worker.build(
        "sm_90", "kernel void k(global int *p, image2d_array_t a) { *p = get_image_width(a); }"
    )
    assert built.status == "error" and b"lacks that image function" in built.files["build.log"]


def test_images_are_fetched_as_nvidias_compiler_fetches_them(worker):
    def fetches(built):
        return re.findall(r"(?m)^ +((?:TLD|TEX|TXQ)\S*)", listing(built, "edges"))

    nvidias = worker.build("sm_90", {"k.ptx": (DATA / "h100" / "edges.ptx").read_bytes()}, language="ptx")
    ours = worker.build("sm_90", SOURCES, sources=["edges.cl"])
    assert sorted(fetches(ours)) == sorted(fetches(nvidias)) and len(fetches(ours)) >= 9


@pytest.mark.parametrize("options", [(), ("-cl-opt-disable",)])
def test_every_kind_of_image_access_builds(worker, options):
    built = worker.build("sm_90", (DATA / "sampling.opencl").read_bytes(), options=options)
    assert built.status == "ok" and "SUST" in listing(built, "writes") + listing(built, "integers")
    ptx = built.files["program.ptx"].decode()
    assert re.findall(r"\.param \.(\w+ref) reads_", ptx) == ["texref", "samplerref"]
    assert "addr_mode_2 = wrap, filter_mode = linear }" in ptx
    assert "addr_mode_2 = clamp_to_border, filter_mode = nearest, force_unnormalized_coords = 1 }" in ptx


def test_edited_ptx_as_saved_on_windows(worker):
    saved = b"\xef\xbb\xbf// caf\xe9\r\n" + CALLS.replace(b"\n", b"\r\n")
    built = worker.build("sm_90", {"k.ptx": saved}, language="ptx")
    lines = saved.splitlines()
    assert (built.kernels["one"].file, lines[built.kernels["one"].line - 1]) == ("k.ptx", b".entry one(")
    assert "  bar.sync" in listing(built, "one_more")
    built = worker.build("sm_90", {"k.ptx": saved.replace(b"bar.sync", b"baa.sync")}, language="ptx")
    number = next(number for number, line in enumerate(lines, 1) if b"bar.sync" in line)
    assert built.status == "error" and places(built, "error")[0] == ("k.ptx", number, None)


def test_wrong_binaries_are_refused_with_the_reason(worker, calls):
    binary = calls.files["program.bin"]
    for target, data, words in (("sm_80", binary, "use -t sm_90"), ("sm_90", binary[:900], "cut short")):
        built = worker.build(target, {"k.bin": data}, language="binary")
        assert built.status == "error" and words in built.diagnostics[0].message


def test_the_cubins_figures_are_those_that_ptxas_prints(worker):
    ptx = CALLS.replace(b"sm_90", b"sm_75")
    for assembler in {
        found.release: found for found in map(ptxas.describe, nvidia.programs("ptxas"))
    }.values():
        for name in ("sm_75", "sm_86", "sm_90", "sm_100", "sm_120"):
            made = ptxas.assemble(assembler, ptx, name, ["-cl-nv-maxrregcount=24"])
            read = cubin.read(made.output)
            assert read.processor == name and len(read.kernels) == 3
            for kernel, printed in ptxas.figures(made.log).items():
                for field in ("vector_registers", "scratch_bytes", "local_bytes"):
                    assert getattr(read.kernels[kernel], field) == getattr(printed, field), (name, field)


def test_a_damaged_cubin_is_read_or_refused(calls):
    seeded, refused = random.Random(1), 0
    for _ in range(150):
        data = bytearray(calls.files["program.bin"])
        for _ in range(12):
            data[seeded.choice((1, -1)) * seeded.randrange(3000)] = seeded.randrange(256)
        try:
            cubin.read(bytes(data))
        except UnreadableError:
            refused += 1
    assert 0 < refused < 150
