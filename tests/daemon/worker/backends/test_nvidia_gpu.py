"""NVIDIA's driver on a real GPU."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest

import clwatch
from clwatchd.toolchains import nvidia, opencl
from clwatchd.worker.backends.nvidia import cubin, ptxas
from support.programs import HEADER, SOURCES, launch, listing, nested, places
from support.user import write
from support.worker import Worker

pytestmark = pytest.mark.gpu

X = np.arange(1024, dtype=np.float32)
SAXPY = ("saxpy", "1024", "128", np.ones_like(X), X, np.float32(3), np.int32(1024))


@pytest.fixture(scope="module")
def driver():
    found = [toolchain for toolchain in opencl.locate() if "libnvidia-opencl" in toolchain.location]
    return found[0] if found else pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(scope="module")
def stages(driver, tmp_path_factory):
    with Worker(driver, tmp_path_factory.mktemp("worker")) as worker:
        if not worker.targets:
            pytest.skip("needs an NVIDIA GPU")
        yield functools.partial(worker.stages, next(iter(worker.targets)))


@pytest.fixture
def build(stages):
    return lambda files, **settings: stages(files, **settings)[-1]


@pytest.fixture
def run(driver, tmp_path):
    return lambda built, *rest: launch(driver.location, tmp_path, built.files["program.bin"], *rest)


@pytest.mark.parametrize("source", sorted(name for name in SOURCES if name.endswith(".cl")))
def test_ptx_then_figures_then_sass(stages, source):
    first, *_, last = found = stages(SOURCES, sources=[source])
    assert "program.ptx" in first.files and not any(kernel.listing for kernel in first.kernels.values())
    assert any(all(k.code_bytes and not k.listing for k in stage.kernels.values()) for stage in found)
    assert (last.status, last.missing) == ("ok", {})
    assert not places(last, "error") and b"/cwd" not in last.files["program.ptx"]
    for name, kernel in last.kernels.items():
        assert kernel.file == source and name.encode() in SOURCES[source].splitlines()[kernel.line - 1]
        assert kernel.arguments and kernel.wave_size == 32
        assert kernel.local_bytes == first.kernels[name].local_bytes
        assert kernel.code_sha256 == cubin.read(last.files["program.bin"]).kernels[name].code_sha256
        assert f"; {source}:" in listing(last, name) and "EXIT" in listing(last, name)


@pytest.mark.parametrize("options", [(), ("-cl-nv-maxrregcount=32",), ("-cl-opt-disable",)])
def test_spills_are_the_drivers(stages, options):
    first, *_, last = stages(SOURCES, sources=["pressure.cl"], options=options)
    drivers, ours = first.kernels["pressure"], last.kernels["pressure"]
    assert ours.scratch_bytes > 0 and ("STL" in listing(last, "pressure") or not ours.spill_bytes)
    assert (ours.spill_bytes > 0) == (drivers.spill_bytes > 0) == ("-cl-opt-disable" not in options)
    assert ours.vector_registers == pytest.approx(drivers.vector_registers, abs=8)  # ptxas may be newer


def test_a_warning_in_a_nested_header(build):
    built = build(nested("\nint f(int x){\n x==1;\n return x*x/7;}\n"), defines={"V": "(1 + 2)"})
    assert built.status == "ok" and places(built, "warning") == [(HEADER, 3, 3)]
    assert f"; {HEADER}:4  return x*x/7;" in listing(built, "k")
    assert (built.kernels["k"].file, built.kernels["k"].line) == ("my dïr/k é.cl", 2)


def test_errors_in_a_nested_header_and_in_the_source(build):
    built = build(nested("\nint f(int x){\n  return nope;}\n"), defines={"V": "1", "W": "2"})
    assert built.status == "error" and places(built, "error") == [(HEADER, 3, 10)]
    built = build("\nkernel void k(global int *p) { *p = nope; }", defines={"V": "1"})
    assert places(built, "error") == [("k.cl", 2, 37)]


def test_an_undefined_function_is_named(build):
    built = build("int absent(int);\nkernel void k(global int *p) { *p = absent(1); }")
    assert built.status == "error" and built.diagnostics[0].message == "undefined symbol: absent"


def test_a_kernel_with_no_argument_leaves_the_others_described(build, run):
    built = build(
        "kernel void none(void) {}\nkernel void bare() {}\nkernel void k(global int *p) { *p = 7; }"
    )
    assert built.status == "ok" and built.kernels["none"].arguments == built.kernels["bare"].arguments == ()
    assert [(one.name, one.type) for one in built.kernels["k"].arguments] == [("p", "int*")]
    assert run(built, "k", "1", "1", np.zeros(1, np.int32)).tolist() == [7]


def test_defines_with_spaces_reach_the_kernel(build, run):
    source = "kernel void k(global int *p) { int a[] = LIST; p[0] = a[1] * SUM + sizeof(TEXT); }"
    built = build(source, defines={"LIST": "{ 1, 20, 3 }", "SUM": "(1 + 2)", "TEXT": '"a  b"'})
    assert run(built, "k", "1", "1", np.zeros(1, np.int32)).tolist() == [65]


def test_line_information_and_comments_leave_the_code_alone(build):
    built = build(SOURCES, sources=["matmul.cl"])
    moved = build(SOURCES | {"matmul.cl": b"// more\n\n" + SOURCES["matmul.cl"]}, sources=["matmul.cl"])
    assert moved.kernels["matmul"].code_sha256 == built.kernels["matmul"].code_sha256
    lines = built.files["program.ptx"].splitlines(keepends=True)
    bare = b"".join(line for line in lines if not line.startswith((b"\t.loc\t", b"\t.file")))
    again = build({"k.ptx": bare}, language="ptx")
    assert again.kernels["matmul"].code_sha256 == built.kernels["matmul"].code_sha256


def test_the_cubin_computes_a_matrix_product(build, run):
    a, b = np.random.default_rng(1).integers(0, 9, (2, 64, 64)).astype(np.float32)
    built = build(SOURCES, sources=["matmul.cl"])
    assert cubin.is_cubin(built.files["program.bin"])
    assert (run(built, "matmul", "64x32", "16x8", np.zeros_like(a), a, b, np.int32(64)) == a @ b).all()


def test_the_largest_work_group_launches_with_both_kinds_of_local_memory(build, run):
    source = """kernel void k(global int *p, local int *given) {
        local int own[1024];
        int i = get_local_id(0);
        own[i] = i, given[i] = 2 * i;
        barrier(CLK_LOCAL_MEM_FENCE);
        p[i] = own[1023 - i] + given[1023 - i];
    }"""
    built = build(source)
    assert built.kernels["k"].max_work_group == 1024
    result = run(built, "k", "1024", "1024", np.zeros(1024, np.int32), np.zeros(4096, bool))
    assert (result == 3 * X[::-1]).all()


def test_edited_ptx_is_what_runs(build, run):
    original = build(SOURCES, sources=["saxpy.cl"])
    ptx = original.files["program.ptx"]
    same = build({"saxpy.ptx": ptx}, language="ptx")
    assert same.kernels["saxpy"].code_sha256 == original.kernels["saxpy"].code_sha256
    assert (run(original, *SAXPY) == 3 * X + 1).all()

    line = next(line for line in ptx.splitlines() if b"fma.rn.f32" in line)
    edited = build({"saxpy.ptx": ptx.replace(line, line.rpartition(b",")[0] + b", 7.0;")}, language="ptx")
    assert (run(edited, *SAXPY) == 3 * X + 7).all()
    assert f"; saxpy.ptx:{ptx.splitlines().index(line) + 1}  fma" in listing(edited, "saxpy")


def test_a_mistake_in_ptx_has_its_line(build):
    lines = build(SOURCES, sources=["saxpy.cl"]).files["program.ptx"].splitlines()
    number = lines.index(b"\tret;") + 1
    built = build({"k.ptx": b"\n".join(lines).replace(b"\tret;", b"\trat;")}, language="ptx")
    assert built.status == "error" and places(built, "error") == [("k.ptx", number, None)]


def test_a_cubin_is_a_source_too(build):
    original = build(SOURCES, sources=["calls.cl"])
    again = build({"k.bin": original.files["program.bin"]}, language="binary")
    assert again.status == "ok"
    for name, kernel in original.kernels.items():
        assert again.kernels[name].code_sha256 == kernel.code_sha256
        assert again.kernels[name].instructions == kernel.instructions
    assert ptxas.describe(nvidia.programs("ptxas")[0]).release in listing(original, "one")


@pytest.fixture(scope="module")
def offline(stages, tmp_path_factory):
    chip = stages("kernel void k(int a) {}")[-1].kernels["k"].processor
    with Worker(nvidia.locate()[0], tmp_path_factory.mktemp("offline")) as worker:
        yield functools.partial(worker.build, chip)


@pytest.mark.parametrize(
    "options",
    [
        *("", "-cl-std=CL1.1", "-cl-std=CL2.0", "-cl-std=CL3.0", "-cl-std=CLC++", "-cl-opt-disable"),
        *("-cl-fp32-correctly-rounded-divide-sqrt", "-cl-denorms-are-zero -cl-mad-enable", "-Wall"),
        *("-cl-nv-maxrregcount=24", "-cl-nv-opt-level=1", "-cl-uniform-work-group-size"),
        *("-cl-nv-maxrregcount 24", "-cl-nv-arch sm_75", "-cl-std=CL1.2", "-cl-nv-cstd=CL1.2"),
    ],
)
def test_the_offline_target_answers_as_the_driver_does(build, offline, options):
    source = """kernel void k(global float *x, read_only image2d_t in, write_only image2d_t out) {
        int i = get_global_id(0);
        x[i] = sqrt(x[i]) / x[__OPENCL_VERSION__] + x[1] * x[__NV_CL_C_VERSION] + read_imagef(in, (int2)i).x;
        write_imagef(out, (int2)i, (float4)x[2]);
    }"""
    drivers, ours = (one(source, options=options.split()) for one in (build, offline))
    assert (ours.status, ours.diagnostics) == (drivers.status, drivers.diagnostics)
    assert [(k.code_sha256, k.arguments, k.line) for k in ours.kernels.values()] == [
        (k.code_sha256, k.arguments, k.line) for k in drivers.kernels.values()
    ]


@pytest.mark.parametrize(
    ("include", "value"),
    [
        ('#include "v.h"', 1),  # the one beside the source shadows the one in the include folder
        ("#include <v.h>", 2),
        ('#include "{top}/far/v.h"', 3),
        ('#define NAME "v.h"\n#include NAME', 1),
        ('#define NAME "{top}/far/v.h"\n#include NAME', 3),
        ("#define QUOTED(x) #x\n#include QUOTED(../inc/v.h)", 2),
    ],
)
def test_the_driver_reads_the_header_that_is_meant(stages, run, user, tmp_path, include, value):
    def computed():
        (result,) = clwatch.build(tmp_path / "p/src/k.cl", targets="gpu", run=False)
        assert result.ok and (result.kernels["k"].line, result.diagnostics) == (include.count("\n") + 2, ())
        built = SimpleNamespace(files={"program.bin": result.read("program.bin")})
        return run(built, "k", "1", "1", np.zeros(1, np.int32))[0]

    headers = {1: "p/src/v.h", 2: "p/inc/v.h", 3: "far/v.h"}
    source = include.format(top=tmp_path) + "\nkernel void k(global int *p) { *p = V; }\n"
    write(tmp_path, {name: f"#define V {number}\n" for number, name in headers.items()})
    write(tmp_path, {"p/src/k.cl": source, "p/clwatch.toml": 'include = ["inc", "../far"]'})
    assert computed() == value
    write(tmp_path, {headers[value]: "#define V 77\n"})
    assert computed() == 77
