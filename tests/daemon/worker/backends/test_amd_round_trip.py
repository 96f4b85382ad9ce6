"""Assembly, IR and code objects as sources."""

import codecs
import random
import re
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from clwatchd.worker.backends.amd import code_object
from clwatchd.worker.backends.amd.elf import CodeObject
from clwatchd.worker.backends.interface import UnreadableError
from support.amd import CALLS, COPY, errors, start

MATH = CALLS + "kernel void m(global float *x) { x[get_global_id(0)] = pow(sin(x[1]), x[2]); }"
FILES = {"amdgcn": "program.s", "llvm": "program.ll", "binary": "program.bin"}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with start(tmp_path_factory.mktemp("amd")) as worker:
        yield worker


def kernels_of(data):
    return code_object.inspect(CodeObject(data)).kernels


def again(worker, target, language, content):
    return worker.build(target, {f"edits/{FILES[language]}": content}, language=language)


def code(built, kernel="k"):
    lines = built.files[f"kernels/{kernel}.isa"].decode().splitlines()
    return [line for line in lines if not line.startswith(";") and "s_nop" not in line]


@pytest.mark.parametrize("language", FILES)
@pytest.mark.parametrize("target", ["gfx600", "gfx90a", "gfx1100-wave64", "gfx1201"])
def test_unedited_output_gives_the_same_binary_and_figures(worker, target, language):
    first = worker.build(target, MATH, options=["-cl-fast-relaxed-math"])
    second = again(worker, target, language, first.files[FILES[language]])
    assert second.files["program.bin"] == first.files["program.bin"]
    assert second.files["build.log"] == b""
    aside = dict.fromkeys(("file", "line", "listing", "instructions"))
    assert {n: replace(k, **aside) for n, k in second.kernels.items()} == {
        n: replace(k, **aside) for n, k in first.kernels.items()
    }
    if (target, language) == ("gfx600", "binary"):
        assert "no disassembler for gfx600" in second.missing["isa"]
    else:
        assert code(second) == code(first)


def test_an_edit_to_assembly_reaches_the_binary(worker):
    first = worker.build("gfx1100", CALLS)
    edited = first.files["program.s"].replace(b"v_mul_f32", b"v_add_f32")
    second = again(worker, "gfx1100", "amdgcn", codecs.BOM_UTF8 + edited.replace(b"\n", b"\r\n"))
    kernel = second.kernels["k"]
    assert kernel.code_sha256 != first.kernels["k"].code_sha256
    assert (kernel.file, edited.splitlines()[kernel.line - 1][:2]) == ("edits/program.s", b"k:")
    read_back = kernels_of(second.files["program.bin"])["k"].listing.instructions
    assert [(one.file, one.line) for one in read_back if one.opcode == "v_add_f32_e32"] == [("k.cl", 3)]


def test_macros_are_listed_as_the_machine_runs_them(worker):
    assembly = worker.build("gfx1100", COPY).files["program.s"]
    edited = assembly.replace(b"\ts_endpgm", b".rept 3\ns_sleep 5\n.endr\ns_endpgm")
    assert code(again(worker, "gfx1100", "amdgcn", edited)).count("    s_sleep 5") == 3


def test_assembly_with_no_sizes_keeps_its_functions_apart(worker):
    first = worker.build("gfx1100", MATH)
    second = again(worker, "gfx1100", "amdgcn", re.sub(rb"\t\.size\t.*", b"", first.files["program.s"]))
    assert code(second) == code(first)
    assert 0 <= second.kernels["k"].code_bytes - first.kernels["k"].code_bytes < 512  # padding


def test_a_register_beyond_those_declared_is_a_warning(worker):
    edited = (
        worker.build("gfx1100", COPY).files["program.s"].replace(b"s_endpgm", b"v_mov_b32 v40, 0\ns_endpgm")
    )
    (warning,) = again(worker, "gfx1100", "amdgcn", edited).diagnostics
    assert (warning.severity, warning.file) == ("warning", "edits/program.s")
    assert ".amdhsa_next_free_vgpr and .vgpr_count to 41" in warning.message


def test_edited_ir_may_call_another_built_in(worker):
    text = worker.build("gfx1100", COPY.replace("x[0]", "native_sin(x[0])")).files["program.ll"]
    built = again(worker, "gfx1100", "llvm", text.replace(b"native_sin", b"native_cos"))
    assert b"v_cos_f32" in built.files["program.s"]
    assert text.splitlines()[built.kernels["k"].line - 1].startswith(b"define")


@pytest.mark.parametrize(
    ("language", "old", "new"),
    [
        ("amdgcn", b"s_endpgm", b"s_end_it"),
        ("amdgcn", b"s_endpgm", b"s_branch .Lnowhere"),
        ("amdgcn", b"s_endpgm", b"s_add_u32 s0, s0, nothing@rel32@lo+4"),
        ("llvm", b"ret void", b"ret nothing"),
        ("llvm", b"get_global_id", b"get_global_ix"),
    ],
)
def test_a_mistake_is_reported_at_the_edited_files_line(worker, language, old, new):
    text = worker.build("gfx1100", COPY).files[FILES[language]]
    first = errors(again(worker, "gfx1100", language, text.replace(old, new)))[0]
    assert (first.file, first.line) == (f"edits/{FILES[language]}", text.partition(old)[0].count(b"\n") + 1)


def test_ir_that_parses_but_is_invalid_costs_only_its_job(worker):
    text = worker.build("gfx1100", COPY).files["program.ll"]
    broken = text.replace(b"  ret void", b"  %x = add i32 %y, 1\n  %y = add i32 %x, 1\n  ret void", 1)
    built = again(worker, "gfx1100", "llvm", broken)
    assert built.status == "error"
    assert b"does not dominate" in built.files["build.log"]
    assert worker.build("gfx1100", COPY).status == "ok"


@pytest.mark.parametrize("language", FILES)
def test_a_file_for_another_target_names_the_right_one(worker, language):
    content = worker.build("gfx1100", COPY).files[FILES[language]]
    assert "-t gfx1100" in errors(again(worker, "gfx906", language, content))[0].message
    assert "-t gfx1100" in errors(again(worker, "gfx1100-wave64", language, content))[0].message


@pytest.mark.parametrize(
    ("language", "content", "reason"),
    [
        ("amdgcn", b"", "no .amdgpu_metadata"),
        ("amdgcn", "s_endpgm".encode("utf-16"), "UTF-16"),
        ("binary", b"not ELF at all", "no AMD code object"),
        ("binary", Path(sys.executable).read_bytes(), "not for an AMD GPU"),
    ],
    ids=["empty", "utf-16", "text", "host program"],
)
def test_what_is_no_program(worker, language, content, reason):
    assert reason in errors(again(worker, "gfx1100", language, content))[0].message


def test_long_branches_have_labels_in_a_disassembly(worker):
    built = worker.build("gfx906", CALLS, options=["-mllvm", "-amdgpu-s-branch-bits=4"])
    assert any(re.search(r"\(\.L\d+-\.L\d+\)&", line) for line in code(built))
    assert code(again(worker, "gfx906", "binary", built.files["program.bin"])) == code(built)


def test_a_damaged_code_object_is_read_or_refused(worker):
    binary, seeded, refused = worker.build("gfx600", CALLS).files["program.bin"], random.Random(1), 0
    for _ in range(400):
        damaged = bytearray(
            binary[: seeded.choice((len(binary), len(binary), seeded.randrange(len(binary))))]
        )
        for _ in range(seeded.randrange(1, 12) if damaged else 0):
            damaged[seeded.randrange(len(damaged))] = seeded.randrange(256)
        try:
            assert all(kernel.figures.code_sha256 for kernel in kernels_of(bytes(damaged)).values())
        except UnreadableError:
            refused += 1
    assert 0 < refused < 400
