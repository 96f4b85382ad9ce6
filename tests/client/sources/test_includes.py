"""The include scanner may see too much, but never less than the preprocessor does."""

import random
import subprocess

import pytest

from clwatch.languages.macros import Macros
from clwatch.sources.includes import mentions
from clwatchd.toolchains import embedded
from support.user import write

FORMS = (
    '#include "{}"',
    "  #  include <{}> // it's a comment",
    '#/* a */include/* b\n c */"{}"',
    '#inc\\\nlude \\\r\n"{}"',
    '/* #include "no.h" */ #include "{}"',
    '// #include "{}"',
    '/* "\n#include "{}"\n*/',
    'constant char *s = "/*";\n#include "{}"\n// */',
    'constant char c = \'"\'; /* " */\n#include "{}"',
    '#warning don\'t\n#include "{}"',
    '// a comment that goes on \\\n#include "{}"',
    '#if 0\n#include "{}"\n#endif',
    '%:include "{}"',
    '/\\\n* " *\\\n/ #include "{}"',
    '// a comment\r#include "{}"',
    "#include <.//{}>",
)


def test_it_finds_all_that_clang_opens(tmp_path):
    chance = random.Random(3)
    forms = [*FORMS, *chance.choices(FORMS, k=300)]
    source = "".join(form.format(f"h{n}.h") + chance.choice(["\n", "\r\n"]) for n, form in enumerate(forms))
    write(tmp_path, {"k.cl": source} | {f"h{number}.h": "" for number in range(len(forms))})
    command = [embedded.find_tool("clang"), "-cc1", "-E", "-H", "-w", "-I.", "-o", "/dev/null", "k.cl"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    opened = {line.rpartition("/")[2] for line in said.splitlines()}
    found = mentions(source.encode())
    assert len(opened) > 150
    assert opened <= {name.removeprefix(".//") for name in found.includes}
    assert "no.h" not in found.includes
    assert not found.computed


@pytest.mark.parametrize(
    ("line", "names"),
    [
        (b"include NAME", {b"../x.inc", b"y.inc"}),
        (b"include S(PATH/types.h)", {b"PATH/types.h", b"lib/types.h"}),
        (b"include UNKNOWN(PATH/types.h)", {b"PATH/types.h", b"lib/types.h"}),
        (b"include LOOP", set()),
        (b"if defined(PATH) && HAS(<z.h>)", {b"z.h"}),
    ],
)
def test_a_computed_name_comes_from_any_definition(line, names):
    definitions = [b'NAME "../x.inc"', b"NAME <y.inc>", b"Q(x) #x", b"S(x) Q(x)", b"PATH lib", b"LOOP LOOP"]
    macros = Macros([*definitions, b"HAS(x) __has_include(x)", b"__has_include(x) 0"])
    assert set(macros.names(*line.split(b" ", 1))) == names


def test_macros_that_double_at_each_step_are_given_up():
    doubling = [b"M%d(x) M%d(x x) M%d(x x)" % (step, step + 1, step + 1) for step in range(60)]
    assert Macros(doubling).names(b"include", b"M0(a)") == []


def test_any_macros_are_expanded_without_error():
    chance = random.Random(7)
    words = [b"A", b"B", b"x", b"(", b")", b",", b"#", b"##", b" ", b'"', b"<", b">", b"__VA_ARGS__", b"a.h"]
    heads = [b"A ", b"B ", b"A(x)", b"B(x,...)", b"B()"]
    found = []
    for _ in range(2000):
        macros = Macros(head + b"".join(chance.choices(words, k=5)) for head in chance.sample(heads, 3))
        found += macros.names(b"include", b"".join(chance.choices(words, k=6)))
    assert found
    assert all(found)


@pytest.mark.parametrize(
    ("source", "kernel"),
    [
        (b"__kernel void f() {}", True),
        (b"KERNEL_FQ void f() {}", True),
        (b"MY_KERNEL(f) {}", True),
        (b"// a kernel\nint kernel_size, subkernel;", False),
    ],
)
def test_what_looks_like_a_kernel(source, kernel):
    assert mentions(source).kernel == kernel


def test_any_bytes_are_scanned_without_error():
    chance = random.Random(5)
    pieces = [
        b"#",
        b"include",
        b'"',
        b"<",
        b">",
        b"/*",
        b"*/",
        b"//",
        b"\\",
        b"\n",
        b"'",
        b"\xff",
        b"\0",
        b"a.h",
    ]
    for _ in range(3000):
        found = mentions(b"".join(chance.choices(pieces, k=12)))
        assert all(name.encode() and "\0" not in name for name in found.includes)
