"""Gives each symbol that a build could not resolve its name in the source, and the line that uses it.

Linkers say little: most give a mangled name and no place. So the place is sought in the source's text.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from msgspec.structs import replace

from clwatch.languages import lexer
from clwatch.protocol.record import Record
from clwatch.protocol.report import Diagnostic

_MESSAGE = re.compile(
    r"(?:undefined symbol:? |undefined reference to `|Undefined reference for program scope variable: "
    r"|Unresolved extern \w+ '|in function .*: unsupported call to function )([^']+)'?"
)
_MANGLED = re.compile(r"_Z(?:L|(N)(?:U3AS\d|U\d+CL[a-z]+|[rVKRO])*)?(?=\d)")
_LENGTH = re.compile(r"\d{1,4}")
_MARK = re.compile(rb'(\d{1,9})(?:\s+"((?:[^"\\]|\\.)*)")?')
_TOKEN = re.compile(rb"[\w$\x80-\xff]+|[{};)]")
_LINE_END = re.compile(rb"\r\n?|\n")
_IN_A_MACRO, _NEVER = 100, 1000
_SCOPES = (b"namespace", b"struct", b"class", b"extern")
_INLINE = frozenset((b"inline", b"__inline", b"__inline__"))


class _Mention(Record):
    file: str
    line: int
    doubt: int
    """How many `#if`s it stands under. One in a macro, which may never be expanded, counts for more."""


class _Mentions:
    """Where a program's text uses each name, and where it defines one as a plain `inline` function."""

    def __init__(self, texts: Iterable[bytes], names: set[bytes]) -> None:
        self.uses: dict[bytes, _Mention] = {}
        self.inline: dict[bytes, _Mention] = {}
        self._names = names
        self._inline_words = set(_INLINE)
        for text in texts:
            self._text, self._file, self._line, self._counted = text, "", 1, 0
            self._read(lexer.without_comments(text))

    def _read(self, code: bytes) -> None:
        plain, at, depth = lexer.code_only(code), 0, 0
        branches = [(0, 0)]  # for each open #if, the depth of braces at its start, and the doubt within it
        head: set[bytes] = set()  # the words so far of a declaration
        for directive, rest, start, end in (*lexer.directives(code), (b"", b"", len(code), len(code))):
            doubt = branches[-1][1]
            for match in _TOKEN.finditer(plain, at, start):
                head.add(token := match[0])
                if token in (b"{", b"}", b";"):
                    if depth or head.isdisjoint(_SCOPES) or b")" in head:  # else it opens a scope
                        depth = max(depth + (token == b"{") - (token == b"}"), 0)
                    head = set()
                elif token in self._names and depth:
                    self._keep(self.uses, token, match.start(), doubt)
                elif token in self._names and self._is_plain_inline(head):
                    self._keep(self.inline, token, match.start(), doubt)
            at = end
            if directive == b"line" and (mark := _MARK.match(rest)):
                self._line, self._counted = int(mark[1]) - 1, end
                if mark[2]:
                    self._file = re.sub(rb"\\(.)", rb"\1", mark[2]).decode(errors="replace")
            elif directive.startswith(b"if"):
                branches.append((depth, doubt + (_NEVER if rest == b"0" else 1)))
            elif directive.startswith(b"el") and branches[1:]:  # each branch may open the same brace
                depth = branches.pop()[0]
                branches.append((depth, branches[-1][1] + 1))
            elif directive == b"endif" and branches[1:]:
                branches.pop()
            elif directive == b"define" and (words := _TOKEN.findall(rest)):
                if self._is_plain_inline(set(words)):
                    self._inline_words.add(words[0])
                for name in self._names.intersection(words[1:]):
                    self._keep(self.uses, name, start, doubt + _IN_A_MACRO)

    def _is_plain_inline(self, words: set[bytes]) -> bool:
        return not words.isdisjoint(self._inline_words) and words.isdisjoint((b"static", b"extern"))

    def _keep(self, found: dict[bytes, _Mention], name: bytes, offset: int, doubt: int) -> None:
        self._line += len(_LINE_END.findall(self._text, self._counted, offset))
        self._counted = offset
        if not self._file.startswith("<") and (name not in found or doubt < found[name].doubt):
            found[name] = _Mention(posixpath.normpath(self._file), self._line, doubt)


def explained(diagnostics: list[Diagnostic], texts: Callable[[], Iterable[bytes]]) -> Iterator[Diagnostic]:
    """`texts` gives the source, each file under its `#line`. Other diagnostics pass unchanged."""
    symbols = [_symbols(each) for each in diagnostics]
    mentions = cache(lambda: _Mentions(texts(), {_word(name) for names in symbols for name in names}))
    for diagnostic, names in zip(diagnostics, symbols, strict=True):
        if not names:
            yield diagnostic
        for name in names:
            error = replace(diagnostic, message=f"undefined symbol: {name}")
            yield error if error.file else _at(mentions().uses.get(_word(name)), error)
            if definition := mentions().inline.get(_word(name)):
                hint = (
                    f"make {name} `static inline`: plain `inline` gives no code to a call that is not inlined"
                )
                yield _at(definition, Diagnostic(None, None, None, "note", hint))


def source_name(symbol: str) -> str:
    """Without its types, whether the symbol is mangled or a linker has spelt it out."""
    if mangled := _MANGLED.match(symbol):
        parts, at = list[str](), mangled.end()
        encoded = symbol.encode()  # the lengths count bytes
        while (mangled[1] or not parts) and (length := _LENGTH.match(encoded[at : at + 4].decode("latin-1"))):
            start = at + length.end()
            at = start + int(length[0])
            parts.append(encoded[start:at].decode(errors="replace"))
        return "::".join(parts).removeprefix("_cl_")  # PoCL's headers rename the built-ins
    return re.sub(r"<.*>", "", symbol.partition("(")[0]).rpartition(" ")[2] or symbol


def _symbols(diagnostic: Diagnostic) -> list[str]:
    if diagnostic.severity != "error" or not (match := _MESSAGE.fullmatch(diagnostic.message)):
        return []
    return list(dict.fromkeys(map(source_name, [match[1]] if "(" in match[1] else match[1].split(", "))))


def _word(name: str) -> bytes:
    return name.rpartition("::")[2].encode()


def _at(mention: _Mention | None, diagnostic: Diagnostic) -> Diagnostic:
    return replace(diagnostic, file=mention.file, line=mention.line) if mention else diagnostic
