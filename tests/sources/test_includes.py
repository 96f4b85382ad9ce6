"""The include scanner may see too much, but never less than the preprocessor does."""

import random
import subprocess

import pytest

from clwatch.sources.includes import mentions
from clwatchd import toolchain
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
)


def test_it_finds_all_that_clang_opens(tmp_path):
    chance = random.Random(3)
    forms = [*FORMS, *chance.choices(FORMS, k=300)]
    source = "".join(form.format(f"h{n}.h") + chance.choice(["\n", "\r\n"]) for n, form in enumerate(forms))
    write(tmp_path, {"k.cl": source} | {f"h{number}.h": "" for number in range(len(forms))})
    command = [toolchain.find_tool("clang"), "-cc1", "-E", "-H", "-w", "-I.", "-o", "/dev/null", "k.cl"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
    opened = {line.rpartition("/")[2] for line in said.splitlines()}
    found = mentions(source.encode())
    assert len(opened) > 150
    assert opened <= set(found.includes)
    assert "no.h" not in found.includes
    assert not found.computed


def test_a_computed_include_gives_its_guesses():
    found = mentions(b'#define NAME "../x.inc"\n#include NAME\n#include M2S(PATH/inc_types.h)\n')
    assert found.computed
    assert found.guesses == ("../x.inc", "PATH/inc_types.h")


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
