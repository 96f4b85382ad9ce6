"""The one lexer for C and C++."""

import random
import subprocess

import pytest

from clwatch.languages import lexer
from clwatchd.toolchains import embedded

PIECES = (
    *(b"a", b"1'000'000", b"0xff'ff", b"u8'a'", b"L'\"'", b"'\\''", b"case'/'", b"x / y", b"\n", b"\r\n"),
    *(b'"/*"', b'"\\"//"', b'"\\\\"', b'R"(" /* )"', b'u8R"x()" // )x"', b'FOR"(/*"', b'"a\\\n//"'),
    *(b"/* ' */", b'/* "\n// */', b"/*/ b */", b"// it's /*\n", b"// c \\\n d\n", b"/\\\n* e *\\\n/"),
)


def test_it_drops_what_clang_drops_from_cpp():
    chance = random.Random(2)
    text = b" ".join(chance.choices(PIECES, k=3000)) + b"\n"
    command = [embedded.find_tool("clang"), "-cc1", "-E", "-P", "-w", "-std=c++17", "-x", "c++", "-"]
    wanted = subprocess.run(command, input=text, capture_output=True, check=True).stdout
    assert lexer.spliced(lexer.without_comments(text)).split() == wanted.split()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (b"a \"b\" 'c' /* d */ e // f", b"a e"),
        (b"1'000 + g + 2'000", b"1'000 + g + 2'000"),
        (b'R"(\n{ " )" h', b"R h"),
        (b"#error don't\ni", b"#error don't i"),
    ],
)
def test_code_is_what_is_neither_comment_nor_literal(text, words):
    assert lexer.code_only(text).split() == words.split()


def test_a_directive_starts_its_line():
    code = lexer.without_comments(b'x = "#if"; \n /* */ %: define A \\\n 1 // one\r#endif')
    assert [found[:2] for found in lexer.directives(code)] == [(b"define", b"A  1"), (b"endif", b"")]


def test_blanking_keeps_the_offsets_of_any_bytes():
    chance = random.Random(4)
    for _ in range(3000):
        text = bytes(chance.choices(b"/*\"'\\\n\r#R()a1 \xff\0", k=16))
        for blank in (lexer.without_comments, lexer.code_only, lexer.without_directives, lexer.unwrapped):
            assert all(new in (old, ord(" ")) for old, new in zip(text, blank(text), strict=True))
