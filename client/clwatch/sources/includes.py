"""What a source file says about other files, read without a preprocessor.

Conditions are ignored, so the answer may be too wide, but never too narrow.
"""

import codecs

from clwatch.languages import includes, lexer, opencl
from clwatch.languages.language import Language
from clwatch.protocol.record import Record


class Mentions(Record):
    includes: tuple[str, ...] = ()
    computed: bool = False
    """Whether macros decide what some `#include` or `__has_include` looks for."""
    kernel: bool = False
    """Whether the file seems to define a kernel."""
    once: bool = False
    """Whether it has `#pragma once`."""
    macro_lines: tuple[tuple[bytes, bytes], ...] = ()
    """The definitions, conditions and computed includes, each as its directive and the rest of its line."""


def mentions(content: bytes, language: Language = opencl.C) -> Mentions:
    code = lexer.without_comments(lexer.unwrapped(content.removeprefix(codecs.BOM_UTF8)))
    names: dict[str, None] = {}
    lines: dict[tuple[bytes, bytes], None] = {}
    computed = once = False
    for directive, rest, _, _ in lexer.directives(code):
        if directive in includes.INCLUDING or includes.PROBE in rest:
            found = (operand.name for operand in includes.operands(directive, rest))
            names |= {name.decode(errors="replace"): None for name in found if name}
            if includes.is_computed(directive, rest):
                computed, lines[directive, rest] = True, None
        if directive == b"define" or directive in includes.CONDITIONS:
            lines[directive, rest] = None
        elif directive == b"pragma" and rest == b"once":
            once = True
    return Mentions(
        tuple(names), computed, bool(language.kernel and language.kernel.search(code)), once, tuple(lines)
    )
