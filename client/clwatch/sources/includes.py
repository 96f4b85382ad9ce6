"""What a source file says about other files, read without a preprocessor.

Conditions are ignored, so the answer may be too wide, but never too narrow.
"""

import re

from clwatch.protocol.record import Record

_SPLICE = re.compile(rb"\\[ \t]*\r?\n")
# The group is what only looks as if it held a comment: a message, a string or a character.
_COMMENT = re.compile(
    rb"""(#[ \t]*(?:warning|error)\b[^\r\n]*|"(?>(?:[^"\\\r\n]|\\.){0,4096})"|'(?>(?:[^'\\\r\n]|\\.){0,16})')"""
    rb"|//[^\r\n]*|/\*.*?(?:\*/|\Z)",
    re.DOTALL,
)
_INCLUDE = re.compile(
    rb"(?:(?:#|%:)[ \t]*(?:include(?:_next)?|import)\b|__has_include(?:_next)?\s*\()[ \t]*"
    rb'(?:"([^"\r\n]+)"|<([^>\r\n]+)>|([A-Za-z_][^\r\n]*))'
)
_DEFINED_NAME = re.compile(rb'#[ \t]*define[ \t]+\w+[ \t]+["<]([^">\r\n]+)[">]')
_FILE_NAME = re.compile(rb"(?<![\w./-])[\w./-]++")
# hashcat's KERNEL_FQ counts, since kernels may be declared through a macro.
_KERNEL = re.compile(
    rb"kernel(?:(?<!\wkernel)|(?<=\b__kernel))\s+[A-Za-z_]|KERNEL(?:_FQ)?\b(?=\s*[A-Za-z_(])"
)


class Mentions(Record):
    includes: tuple[str, ...] = ()
    computed: bool = False
    """Whether some `#include` takes its name from a macro."""
    guesses: tuple[str, ...] = ()
    """File names that such an include might come to."""
    kernel: bool = False
    """Whether the file seems to define a kernel."""


def mentions(content: bytes) -> Mentions:
    code = _COMMENT.sub(lambda match: match[1] or b" ", _SPLICE.sub(b"", content))
    includes, computed = [], []
    for quoted, angled, expression in _INCLUDE.findall(code):
        if expression:
            computed.append(expression)
        else:
            includes.append(quoted or angled)
    guesses = _DEFINED_NAME.findall(code)
    guesses += (word for expression in computed for word in _FILE_NAME.findall(expression) if b"." in word)
    return Mentions(_names(includes), bool(computed), _names(guesses), bool(_KERNEL.search(code)))


def _names(found: list[bytes]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.decode(errors="replace") for name in found if b"\0" not in name))
