"""Keeps kernels that were never launched out of a build that takes too long.

A driver may compile a kernel only when it is launched, so the program never paid for them. clwatch compiles all.
"""

import re
from collections import Counter
from collections.abc import Collection

from clwatch.capturing.programs import HostProgram
from clwatch.languages import lexer

# Portable code spells the keyword with a macro, such as KERNEL_FQ.
_DEFINITION = re.compile(rb"(?:kernel\b|KERNEL)[^;{}]{0,200}?\bvoid\s+(\w+)\s*\(")


def kernel_names(text: bytes) -> list[str]:
    """Those whose names are written out."""
    return [name.decode() for name in _DEFINITION.findall(lexer.without_comments(text))]


def omitting_defines(program: HostProgram, launched: Collection[str]) -> dict[str, str]:
    """Clang drops an internal function that nothing calls. A name that has another use is left alone."""
    sources = (unit for unit in program.units if unit.suffix == ".cl")
    text = b"\n".join(one for unit in sources for one in (unit.content, *unit.headers.values()))
    uses = Counter(re.findall(rb"\w+", lexer.without_comments(text)))
    unused = (name for name in kernel_names(text) if name not in launched and uses[name.encode()] == 1)
    return {name: f"__attribute__((internal_linkage)) {name}" for name in unused}
