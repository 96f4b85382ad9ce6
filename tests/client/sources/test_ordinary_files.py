"""Files as people really save them give what clean ones do, on every kind of compiler."""

import codecs

import pytest

import clwatch
from support.user import kernel, write

TARGETS = ("cpu", "gfx1100", "spirv")
HEADER = "// caf\xe9\n#define TWICE(x) \\\n    ((x) * 2)\n#warning in the header\n"
SOURCE = '\n#include "h.h"\n#warning in the source\n' + kernel(value="TWICE(x[1])")


def essence(folder, **choices):
    outcome = clwatch.build(folder, targets=TARGETS, **choices)
    assert outcome.ok, [result.diagnostics for result in outcome]
    return [
        (
            {name: (figures.instructions, figures.line) for name, figures in result.kernels.items()},
            [(found.line, found.message) for found in result.diagnostics],
        )
        for result in outcome
    ]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("latin-1"),
        lambda text: text.rstrip("\n").encode(),
        lambda text: f'R"({text})"\n'.encode() if "kernel" in text else text.encode(),
    ],
    ids=["bom", "crlf", "latin-1", "no final newline", "raw string"],
)
def test_an_encoding_or_wrapping_changes_nothing(user, tmp_path, saved):
    clean = essence(write(tmp_path / "clean", {"k.cl": SOURCE, "h.h": HEADER}))
    assert [line for line, _ in clean[0][1]] == [4, 3]
    assert essence(write(tmp_path / "other", {"k.cl": saved(SOURCE), "h.h": saved(HEADER)})) == clean


def test_spaces_and_other_alphabets_in_names(user, tmp_path):
    source = SOURCE.replace("h.h", "тип é.h")
    folder = write(tmp_path / "my kérnels", {"a 核.cl": source, "in clude/тип é.h": HEADER})
    for result in clwatch.build(folder, targets=TARGETS, include=folder / "in clude", out="out"):
        assert result.ok
        assert [found.file for found in result.diagnostics] == [
            f"{folder}/in clude/тип é.h",
            f"{folder}/a 核.cl",
        ]
        assert "TWICE" in result.isa("k") or result.target == "spirv"
        assert result.folder == tmp_path / "out/local/my kérnels/a 核.cl" / result.target


@pytest.mark.parametrize("name", ["k.cl", "h.h"])
def test_utf16_is_named(user, tmp_path, name):
    files = {"k.cl": SOURCE, "h.h": HEADER}
    for result in clwatch.build(
        write(tmp_path, files | {name: files[name].encode("utf-16")}), targets=TARGETS
    ):
        assert result.diagnostics[0].file == str(tmp_path / name)
        assert "saved as UTF-16" in result.diagnostics[0].message


def test_a_define_reaches_the_compiler_unchanged(user, tmp_path):
    checks = (
        '_Static_assert(sizeof(TEXT) == sizeof("a  \\"b\\" \'c\'"), "");\n'
        "constant TYPE list[] = LIST;\n"
        '_Static_assert(sizeof(list) == 3 * sizeof(unsigned long), "");\n'
    )
    defines = {"TEXT": '"a  \\"b\\" \'c\'"', "LIST": "{1, 2, 3}", "TYPE": "unsigned long", "F(x)": "(x + 1)"}
    assert essence(write(tmp_path, {"k.cl": kernel(value="F(list[x[0]])", head=checks)}), defines=defines)


def test_kernels_are_each_listed_once(user, tmp_path):
    source = (
        "#define MAKE(name, n) kernel void name(global int *x) { x[0] = n; }\n"
        "MAKE(add, 1)\nMAKE(add_more, x[1] * x[2])\nMAKE(Add, 2)\nkernel void both(global int *x) { add(x); }\n"
    )
    for result in clwatch.build(write(tmp_path, {"k.cl": source}), targets=TARGETS, out="out"):
        assert sorted(result.kernels) == ["Add", "add", "add_more", "both"]
        assert result.kernels["add"].instructions < result.kernels["add_more"].instructions
        assert len({figures.listing.lower() for figures in result.kernels.values()}) == 4


def test_one_vendors_assembly_fails_only_the_others(user, tmp_path):
    source = 'kernel void k(global int *x) { __asm__ volatile("s_sleep 1"); x[0] = 1; }\n'
    cpu, amd = clwatch.build(write(tmp_path, {"k.cl": source}), targets=("cpu", "gfx1100"))
    assert amd.ok
    assert cpu.diagnostics[0].severity == "error"


def test_a_kernel_that_undefined_behaviour_empties_is_pointed_out(user, tmp_path):
    source = "\nkernel void k(global int *x) { int unset; if (unset) x[0] = 1; else x[1] = 2; }\n"
    for result in clwatch.build(write(tmp_path, {"k.cl": source}), targets=("cpu", "gfx1100")):
        assert [found.line for found in result.diagnostics if "undefined behaviour" in found.message] == [2]


def test_a_file_without_kernels_that_others_include_is_not_built(user, tmp_path):
    files = {
        "k.cl": kernel(value="f()", head='#define T int\n#include "part.cl"\n'),
        "part.cl": "T f() { return 1; }",
    }
    for paths in (write(tmp_path, files), ["k.cl", "part.cl"]):
        (result,) = clwatch.build(paths, targets="gfx1100")
        assert (result.report.program, result.ok) == ("k.cl", True)


def test_a_file_past_the_limit_is_refused(user, tmp_path):
    with (tmp_path / "huge.cl").open("wb") as file:
        file.truncate(1 << 33)
    (result,) = clwatch.build("huge.cl", targets="gfx1100")
    assert "larger than the limit of 32 MiB" in result.diagnostics[0].message


STRINGIZE = "#define Q(x) #x\n#define S(x) Q(x)\n"


@pytest.mark.parametrize(
    ("head", "files", "options"),
    [
        ("#include <x.h>\n", {"p/x.h": "#error", "alt/x.h": ""}, "-I alt"),
        ('#include "x.h"\n', {"p/x.h": "", "alt/x.h": "#error"}, "-I alt"),
        ('#include "../c/c.h"\n', {"c/c.h": '#define F "f.h"\n#include F\n', "c/f.h": ""}, ""),
        (STRINGIZE + "#include S(../c/T.h)\n", {"c/f32.h": ""}, "-DT=f32"),
        (STRINGIZE + "#include S(T.c)\n", {"p/f32.c": ""}, "-DT=f32"),
        ('#warning not dir/*.h\n#include "x.h"\n', {"p/x.h": ""}, ""),
        ('#define F "x.h"\n#include F\n', {"p/x.h": "", "alt/x.h": "#error"}, "-I alt"),
        ('#if !H("x.tbl")\n#error\n#endif\n', {"p/x.tbl": ""}, "-DH=__has_include"),
        ("#ifdef X\n#error\n#endif\n", {}, "-DX -U X"),
        (
            '#include "real/x.h"\n#include "link/x.h"\n',
            {"p/real/x.h": "#pragma once\nstruct s { int a; };"},
            "",
        ),
        (
            '#define T int\n#include "u.cl"\n',
            {"p/u.cl": 'T gauss_kernel(T x) { return sizeof("kernel.h"); }'},
            "",
        ),
    ],
)
def test_includes_resolve_as_they_do_for_clang(user, tmp_path, head, files, options):
    write(tmp_path, {"p/k.cl": kernel(head=head), **files})
    (tmp_path / "p/link").symlink_to("real")
    assert len(essence("p", options=options)) == len(TARGETS)
