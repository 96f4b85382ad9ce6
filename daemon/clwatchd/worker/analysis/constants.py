"""Finds the unsuffixed constants that are the only doubles on their line of source.

This reads words, not C: whatever shares a declaration with `double` is taken to be one. That can
hide a constant, and never blames one where the program asked for doubles.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from clwatch.languages import lexer

_UNSUFFIXED = (
    r"(?:(?:\d++\.\d*+|\.\d++)(?>(?:[eE][-+]?\d++)?)|\d++[eE][-+]?\d++|0[xX][\da-fA-F.]++[pP][-+]?\d++"
    r"|M_(?:E|LOG2E|LOG10E|LN2|LN10|PI|PI_[24]|[12]_PI|2_SQRTPI|SQRT2|SQRT1_2))"
)
_TOKEN = re.compile(
    rf"(?P<cast>\(\s*(?:float|half)\d*\s*\)[\s(-]*+)?(?<![\w.])(?:(?P<constant>{_UNSUFFIXED})(?![\w.])|[A-Za-z_]\w*)"
)
_DEFINITION = re.compile(r"(\w+)(.*)")
_DOUBLE = re.compile(r"(?:convert_|as_)?double\d*(?:_\w+)?")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_NEVER_DOUBLE = frozenset(
    ("const", "constant", "float", "for", "global", "if", "int", "kernel", "local", "return", "uint", "void")
)


class Constants:
    def __init__(self, texts: Iterable[str]) -> None:
        """`texts` is all the source that the program may have read."""
        code = b"\n".join(lexer.code_only(text.encode()) for text in texts)
        defined = (rest.decode() for name, rest, _, _ in lexer.directives(code) if name == b"define")
        macros = [(match[1], match[2]) for match in map(_DEFINITION.match, defined) if match]
        bodies = defaultdict(list)
        for name, body in macros:
            bodies[name].append(re.fullmatch(rf"[\s(-]*+{_UNSUFFIXED}[\s)]*", body))
        self._macros = {name for name, matches in bodies.items() if all(matches)}
        self._doubles = _doubles(lexer.spliced(lexer.without_directives(code)).decode(), macros)

    def on(self, line: str) -> list[str]:
        code = lexer.code_only(line.encode()).decode()
        if not self._doubles.isdisjoint(_NAME.findall(code)):
            return []
        tokens = (token for token in _TOKEN.finditer(code) if not token["cast"])
        return list(
            dict.fromkeys(token[0] for token in tokens if token["constant"] or token[0] in self._macros)
        )


def _doubles(code: str, macros: list[tuple[str, str]]) -> set[str]:
    """The names that may stand for a double: types, macros, and whatever is declared with one of those."""
    aliases = defaultdict(list)  # by a name, those that are types or macros for a double if it is one
    declared: dict[str, list[list[str]]] = defaultdict(list)
    for name, body in macros:
        for word in _NAME.findall(body):
            aliases[word].append([name])
    parameters: list[str] = []

    def set_apart(match: re.Match[str]) -> str:
        """Each parameter has a type of its own, unlike each name in `double x, y`."""
        parts = match[1].split(",")
        if not all(len(_NAME.findall(part)) > 1 for part in parts):
            return match[0]
        parameters.extend(parts)
        return " "

    code = re.sub(r"\(([\w\s*,\[\]]*+)\)", set_apart, code)
    for statement in (*re.split(r"[;{}]", code), *parameters):
        names = _NAME.findall(statement)
        for word in set(names):
            (aliases if "typedef" in names[:2] else declared)[word].append(names)
    types = [word for word in {*aliases, *declared} if _DOUBLE.fullmatch(word)]
    found = set(types)
    for word in types:
        fresh = {name for names in aliases[word] for name in names} - found - _NEVER_DOUBLE
        found |= fresh
        types.extend(fresh)
    return found.union(*(names for word in types for names in declared[word])) - _NEVER_DOUBLE
