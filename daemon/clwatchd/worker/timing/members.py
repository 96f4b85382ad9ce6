"""Finds the names of a struct's members in source text.

These are only candidates. The compiler says where each lies and what it is, or refuses them.
"""

import re
from collections.abc import Iterable

from clwatch.languages import lexer
from clwatch.protocol.record import Record

_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)")
_TOKEN = re.compile(r"\w+|[{};,\[\]]")
_KEYWORDS = ("struct", "union")


class Member(Record):
    name: str
    dimensions: int = 0
    type: "str | tuple[Member, ...]" = ""
    """A type's name, or the members of a struct that is declared in place."""


def declared(texts: Iterable[str]) -> dict[str, str | tuple[Member, ...]]:
    """What each typedef and struct tag stands for: members, or another name."""
    found: dict[str, str | tuple[Member, ...]] = {}
    for text in texts:
        code = lexer.without_directives(lexer.code_only(text.encode())).decode()
        tokens = _TOKEN.findall(_ATTRIBUTE.sub(" ", code))[::-1]
        while tokens:
            if tokens[-1] == "typedef":
                tokens.pop()
                found |= {member.name: member.type for member in _declaration(tokens, found)}
            elif tokens[-1] in _KEYWORDS and "{" in tokens[-3:]:
                _declaration(tokens, found)
            else:
                tokens.pop()
    return found


def members_of(
    name: str | tuple[Member, ...], known: dict[str, str | tuple[Member, ...]]
) -> tuple[Member, ...]:
    seen = set()
    while isinstance(name, str) and name not in seen:
        seen.add(name)
        name = known.get(name) or known.get(f"struct {name}", ())  # C++ needs no `struct` before a tag
    return () if isinstance(name, str) else name


def _declaration(
    tokens: list[str], found: dict[str, str | tuple[Member, ...]], depth: int = 0
) -> list[Member]:
    """Consumes up to a semicolon, from the end of `tokens`."""
    words: list[str] = []
    body: tuple[Member, ...] | None = None
    names: list[tuple[str, int]] = []
    dimensions = 0
    while tokens and tokens[-1] != "}":
        token = tokens.pop()
        if token == "{" and depth < 16:
            inner: list[Member] = []
            while tokens and tokens[-1] != "}":
                inner += _declaration(tokens, found, depth + 1)
            del tokens[-1:]
            body = tuple(inner)
            if words[-2:-1] and words[-2] in _KEYWORDS:
                found[" ".join(words[-2:])] = body
            words = []
        elif token == "[":
            dimensions += 1
            while tokens and tokens.pop() != "]":
                pass
        elif token in ",;":
            if words:
                names.append((words.pop(), dimensions))
            dimensions = 0
            if token == ";":
                break
        else:
            words.append(token)
    if body is not None and not names:  # an anonymous struct or union lends its members to the outer one
        return list(body)
    kind = body if body is not None else " ".join(words[-2:] if set(words) & set(_KEYWORDS) else words[-1:])
    return [Member(name, dimensions, kind) for name, dimensions in names]
