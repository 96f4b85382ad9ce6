"""The grammar of `#include` and `__has_include`."""

import re
from collections.abc import Iterator

from clwatch.protocol.record import Record

PROBE = b"__has_include"
INCLUDING = frozenset((b"include", b"include_next", b"import"))
CONDITIONS = frozenset((b"if", b"elif"))

_HEADER_NAME = re.compile(rb'"([^"\0]++)"|<([^<>\0]++)>')
_PROBED = re.compile(rb"\b%b(?:_next)?\s*+\(\s*+" % PROBE)


class Operand(Record):
    """What a directive includes or probes for."""

    name: bytes | None
    """None if macros make it."""
    quoted: bool
    start: int
    """Of the name, in the rest of the directive's line."""


def operands(directive: bytes, rest: bytes) -> Iterator[Operand]:
    if directive in INCLUDING:
        yield _operand(rest, 0)
    elif PROBE in rest and (directive in CONDITIONS or directive == b"define"):
        # Portable code defines the operator itself for compilers that lack it.
        yield from (_operand(rest, probe.end()) for probe in _PROBED.finditer(rest, directive == b"define"))


def is_computed(directive: bytes, rest: bytes) -> bool:
    """Whether the files that it leads to depend on macros. A probe in a macro looks where the macro is used."""
    if directive == b"define":
        return PROBE in rest[1:]
    return any(operand.name is None for operand in operands(directive, rest))


def _operand(rest: bytes, at: int) -> Operand:
    name = _HEADER_NAME.match(rest, at)
    return Operand(name[1] or name[2], bool(name[1]), at + 1) if name else Operand(None, False, at)
