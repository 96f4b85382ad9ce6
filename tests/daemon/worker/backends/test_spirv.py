"""The `spirv` target, with the embedded toolchain."""

import struct
import subprocess

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clwatchd.toolchains import embedded, spirv
from clwatchd.worker.analysis.spirv import mended
from support.programs import SOURCES, launch, listing
from support.worker import Worker


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    if not spirv.locate():
        pytest.skip("needs the embedded toolchain")
    with Worker(spirv.locate()[0], tmp_path_factory.mktemp("spirv")) as worker:
        yield worker


@pytest.mark.parametrize("source", ["edges.cl", "reduce.cl", "calls.cl", "pressure.cl"])
def test_the_binary_is_valid_and_is_a_source_too(worker, source):
    built = worker.build("spirv", SOURCES, sources=[source], defines={"VALUES": "4"})
    subprocess.run([embedded.find_tool("spirv-val"), "-"], input=built.files["program.bin"], check=True)
    again = worker.build("spirv", {"k.spv": built.files["program.bin"]}, language="binary")
    assert again.files["program.spvasm"] == built.files["program.spvasm"]
    assert {n: k.instructions for n, k in again.kernels.items()} == {
        n: k.instructions for n, k in built.kernels.items()
    }


def test_a_kernel_lists_what_it_calls_and_no_more(worker):
    built = worker.build("spirv", SOURCES, sources=["calls.cl"])
    assert "%pick:" in listing(built, "one") and "%pick" not in listing(built, "one_more")
    assert built.kernels["one"].vector_registers is None and "vector_registers" in built.missing


def test_a_driver_runs_it(worker, tmp_path, capfd):
    source = """kernel void k(global int *p) {
        #pragma unroll 1
        for (int i = 0; i < p[0]; i++) p[i + 1] = i * i;
        printf("%s %d\\n", "last", p[4]);
    }"""
    module = worker.build("spirv", source).files["program.bin"]
    pocl = str(embedded.installed() / "lib" / "libpocl.so.2")
    assert launch(pocl, tmp_path, module, "k", "1", "1", np.full(5, 4, np.int32)).tolist() == [4, 0, 1, 4, 9]
    assert "last 9" in capfd.readouterr().out


def test_one_condition_chooses_between_two_vectors(worker, tmp_path):
    source = "kernel void k(global int4 *p) { *p = p->x > 2 ? (int4)(1, 2, 3, 4) : (int4)(5, 6, 7, 8); }"
    built = worker.build("spirv", source)
    assert built.status == "ok" and not built.diagnostics
    pocl, module = str(embedded.installed() / "lib" / "libpocl.so.2"), built.files["program.bin"]
    assert launch(pocl, tmp_path, module, "k", "1", "1", np.full(4, 3, np.int32)).tolist() == [1, 2, 3, 4]


def test_code_that_optimises_into_odd_integers_is_left_unoptimised(worker):
    source = """inline int square(int x) { return x * x; }
    kernel void k(global int *p) { int s = 0; for (int i = 0; i < *p; i++) s += square(i); p[1] = s; }"""
    built = worker.build("spirv", source)
    assert built.status == "ok" and "not optimised" in built.diagnostics[0].message


def test_a_comment_leaves_the_code_alone(worker):
    first, second = (worker.build("spirv", lead + SOURCES["saxpy.cl"]) for lead in (b"", b"// more\n"))
    assert first.kernels["saxpy"].code_sha256 == second.kernels["saxpy"].code_sha256


def test_a_module_that_is_cut_short_is_refused(worker):
    module = worker.build("spirv", SOURCES["saxpy.cl"]).files["program.bin"]
    built = worker.build("spirv", {"k.spv": module[:-8]}, language="binary")
    assert built.status == "error" and built.diagnostics[0].message.startswith("spirv-val: ")


@settings(derandomize=True, database=None)
@given(st.lists(st.sampled_from([61, 62, 128, 246]), max_size=8), st.sampled_from([249, 250, 251]))
def test_an_unrolling_hint_ends_up_before_the_branch(body, terminator):
    def module(opcodes):
        return bytes(20) + b"".join(struct.pack("<HHI", opcode, 2, 0) for opcode in opcodes)

    hint = [246] * (246 in body and terminator != 251)  # a switch cannot take one
    others = [opcode for opcode in body if opcode != 246]
    assert mended(module([248, *body, terminator, 248, 249])) == module(
        [248, *others, *hint, terminator, 248, 249]
    )
