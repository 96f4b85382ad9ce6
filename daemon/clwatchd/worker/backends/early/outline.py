"""A source file cut into what stands at its top level, with the names that each piece defines and uses.

No preprocessor runs, as not every driver has one to offer: all branches of an `#if` count, and a macro
stands for the words of its body. Any bytes have an outline, in time that grows with their length.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from clwatch.languages import lexer
from clwatch.protocol.record import Record

Names = frozenset[bytes]

_FILES_KEPT, _PIECES_KEPT = 256, 16384
_BYTES_KEPT = 6 << 20
_cached_sizes: list[int] = []
_LOOK_BACK = 400  # bytes of a head or a condition, so that no file takes quadratic time
_INNERMOST = 8  # conditions, likewise
_REST_OF_LINE = rb"(?>(?:[^\\\n]++|\\\r?\n?)*)"
_DIRECTIVE = re.compile(rb"#[ \t]*+(\w*+)(%b)" % _REST_OF_LINE)
_MACRO = re.compile(rb"#[ \t]*+define[ \t]++(\w++)(\([^()\n]*+\))?(%b)" % _REST_OF_LINE)
_AT_TOP, _IN_BRACES = re.compile(rb"[{};#]"), re.compile(rb"[{}#]")
_OUTLASTS_A_BODY = re.compile(rb"\s*+(?:OPENCL\s++EXTENSION|(?:push|pop)_macro)")
_START = re.compile(rb"\s*+(\w*+)")
_WORD = re.compile(rb"\w+")
_FRAGMENT = re.compile(rb"\b(\w++)\s*+(?=##)|##\s*+(\w++)")
_BRACKET = re.compile(rb"\b(\w++)\s*+\(|[()]")
_CALL = re.compile(rb"\b(\w++)\s*+\(")
_ARGUMENTS = re.compile(rb"\s*+\(")
_DECLARED = re.compile(rb"\b(?:(?:struct|union|enum)\s++(\w++)\s*+\{|(\w++)\s*+(?:[\[=;,]|__attribute__|\Z))")
_LANGUAGE = re.compile(
    rb"\d\w*|u?(?:char|short|int|long|half|float|double)\d*|(?:__)?(?:global|local|constant|private|kernel)"
    rb"|void|bool|const|unsigned|size_t|typedef|enum|__attribute__"
)
_ALL_BUT_LINE_ENDS = bytes(set(range(256)) - set(b"\r\n"))


class Macro(Record):
    name: bytes
    text: bytes
    uses: Names
    fragments: Names | None
    """What it pastes into names, if it pastes."""
    first_word: bytes
    ends_a_piece: bool


class Piece(Record):
    kind: Literal["function", "expansion", "other"]
    """A function has a plain name. An expansion is a function, or several, that a macro names or writes."""
    start: int
    end: int
    identity: tuple[bytes, ...]
    """The conditions that it stands under, and its text."""
    head: Names
    """The words before its body."""
    defines: Names
    uses: Names
    calls: Names


@lru_cache(_FILES_KEPT)
def macros(text: bytes) -> list[Macro]:
    found = []
    for match in _MACRO.finditer(_code(text)):
        name, parameters, body = match[1], _words(match[2] or b""), match[3].replace(b"\\", b" ").strip()
        pasted = {left or right for left, right in _FRAGMENT.findall(body)} if b"##" in body else None
        found.append(
            Macro(
                name,
                text[match.start() : match.end()],
                _words(body) - parameters,
                None if pasted is None else frozenset(pasted - parameters),
                _first_word(body, 0)[1],
                body.endswith((b"}", b";")),
            )
        )
    return found


@lru_cache(_FILES_KEPT)
def pieces(text: bytes, all_macros: Names, whole_macros: Names) -> list[Piece]:
    """Each use of one of `whole_macros` is a piece of its own, though no semicolon may follow it."""
    code, found = _code(text), []
    for start, end, conditions in _spans(code, whole_macros):
        kind, head, defines = _described(code[start:end], all_macros, whole_macros)
        uses, calls = _mentions(code[start:end])
        if conditions:
            uses = uses.union(*map(_words, conditions))
        found.append(Piece(kind, start, end, (*conditions, text[start:end]), head, defines, uses, calls))
    return found


def without(text: bytes, dropped: list[Piece]) -> bytes:
    """Everything else stays on its line, and so do the directives within the dropped pieces."""
    code, parts, at = _code(text), [], 0
    for piece in dropped:
        parts += [text[at : piece.start], b" "]
        at = piece.start
        for directive in _DIRECTIVE.finditer(code, piece.start, piece.end):
            if directive[1] == b"pragma" and not _OUTLASTS_A_BODY.match(directive[2]):
                continue
            parts += [text[at : directive.start()].translate(None, _ALL_BUT_LINE_ENDS)]
            parts += [text[directive.start() : directive.end()]]
            at = directive.end()
        parts.append(text[at : piece.end].translate(None, _ALL_BUT_LINE_ENDS))
        at = piece.end
    return b"".join((*parts, text[at:]))


def trim() -> None:
    """Between programs. Each save adds a version of its file to the caches."""
    if sum(_cached_sizes) > _BYTES_KEPT:
        _cached_sizes.clear()
        for cached in (macros, pieces, _code, _mentions, _described):
            cached.cache_clear()


@lru_cache(_FILES_KEPT)
def _code(text: bytes) -> bytes:
    """With spaces for comments and literals."""
    _cached_sizes.append(len(text))
    return lexer.code_only(text)


def _spans(code: bytes, whole_macros: Names) -> Iterator[tuple[int, int, tuple[bytes, ...]]]:
    branches: list[tuple[bytes, int]] = []  # each open #if, and the depth of braces at which it began
    start: int | None = None
    conditions: tuple[bytes, ...] = ()
    at, depth, is_body = 0, 0, False
    while at < len(code):
        if start is None:
            first = _first_word(code, at)
            at = first.start(1)
            if not code.startswith(b"#", at):
                start, conditions = at, tuple(condition for condition, _ in branches[-_INNERMOST:])
            if first[1] in whole_macros:
                at = _after_arguments(code, first.end())
                yield first.start(1), at, conditions
                start = None
                continue
        if not (mark := (_IN_BRACES if depth else _AT_TOP).search(code, at)):
            break
        at = mark.end()
        if mark[0] == b"#" and (directive := _DIRECTIVE.match(code, mark.start())):
            at = directive.end()
            if directive[1].startswith(b"if"):
                branches.append((directive[0][:_LOOK_BACK], depth))
            elif directive[1].startswith(b"el") and branches:  # each branch may open the same brace
                depth = branches[-1][1]
                branches[-1] = (branches[-1][0][-_LOOK_BACK:] + directive[0][:_LOOK_BACK], depth)
            elif directive[1] == b"endif" and branches:
                branches.pop()
        elif mark[0] == b"{":
            if not depth:
                before = code[max(mark.start() - _LOOK_BACK, 0) : mark.start()]
                is_body = before.rstrip().endswith((b")", b"#endif"))
            depth += 1
        elif mark[0] == b"}" and (depth > 1 or (depth and not is_body)):
            depth -= 1
        else:
            if start is not None:
                yield start, at, conditions
            start, depth = None, 0
    if start is not None and start < len(code):
        yield start, len(code), conditions


def _after_arguments(code: bytes, at: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(code, at) if _ARGUMENTS.match(code, at) else ():
        depth += -1 if bracket[0] == b")" else 1
        if not depth:
            return bracket.end()
    return len(code) if depth else at


@lru_cache(_PIECES_KEPT)
def _mentions(code: bytes) -> tuple[Names, Names]:
    return _words(code), frozenset(_CALL.findall(code.partition(b"{")[2]))


@lru_cache(_PIECES_KEPT)
def _described(
    code: bytes, all_macros: Names, whole_macros: Names
) -> tuple[Literal["function", "expansion", "other"], Names, Names]:
    head = _DIRECTIVE.sub(b"", code.partition(b"{")[0])
    words = _words(head)
    is_whole = _first_word(code, 0)[1] in whole_macros
    if is_whole or (code.endswith(b"}") and b"typedef" not in words and b"=" not in head):
        called, arguments = _calls(head)
        if not is_whole and (names := called - all_macros):
            return "function", words, names
        return "expansion", words, _own(_words(arguments)) - all_macros
    if b"enum" in words:
        return "other", words, _own(_words(code)) - all_macros
    outer = code.partition(b"=")[0] if b"=" in head else head + b"{" + code.rpartition(b"}")[2]
    declared = frozenset(tag or name for tag, name in _DECLARED.findall(outer.partition(b"(")[0]))
    return "other", words, _own(declared)


def _calls(head: bytes) -> tuple[Names, bytes]:
    """The names that stand before a bracket outside all brackets, and what the first such bracket holds."""
    names, first, depth = set(), None, 0
    for bracket in _BRACKET.finditer(head):
        if not depth and bracket[1] and bracket[1] != b"__attribute__":
            names.add(bracket[1])
            first = first or bracket.end()
        depth += -1 if bracket[0] == b")" else 1
    return frozenset(names), head[first:].partition(b")")[0] if first else b""


def _own(words: Names) -> Names:
    return frozenset(word for word in words if not _LANGUAGE.fullmatch(word))


def _words(code: bytes) -> Names:
    return frozenset(_WORD.findall(code))


def _first_word(code: bytes, at: int) -> re.Match[bytes]:
    match = _START.match(code, at)
    assert match, "the pattern matches the empty string"
    return match
