"""The names that computed includes may come to.

Conditions are not evaluated, as they depend on the target. Every definition of a macro is tried instead.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from clwatch.languages import includes, lexer

_DEFINITION = re.compile(rb"([\w$]++)(?:\(([^()]*+)\))?\s*+(.*)", re.DOTALL)
_FILE_NAME = re.compile(rb"(?<![\w./-])[\w/-]*+\.[\w./-]*+")
_MOST_STEPS = 2_000_000  # for all includes together, which is a second or two
_MOST_STEPS_EACH = 200_000
_DEEPEST = 50

_Macro = tuple[bytes | None, bytes]  # its parameters, and its body
_Token = tuple[bytes, frozenset[bytes]]  # with the macros that it came from, which it does not expand again


class _Undecided(Exception):
    """The expansion met a macro for which no definition has been chosen yet."""


class _TooLong(Exception):
    pass


class Macros:
    def __init__(self, definitions: Iterable[bytes]) -> None:
        """Each definition is what follows `#define`."""
        self._macros: dict[bytes, list[_Macro | None]] = defaultdict(list)
        for match in filter(None, map(_DEFINITION.match, dict.fromkeys(definitions))):
            if not match[1].startswith(includes.PROBE):
                self._macros[match[1]].append((match[2], match[3]))
        self._chosen: dict[bytes, _Macro | None] = {}
        self._found: dict[tuple[bytes, bytes], list[bytes]] = {}
        self._steps = self._last_step = 0

    def names(self, directive: bytes, rest: bytes) -> list[bytes]:
        """What an include or a condition may look for. Past a limit on the work, only some of it."""
        if directive in includes.CONDITIONS and not (
            includes.PROBE in rest or (self._probing and self._probing.intersection(lexer.tokens(rest)))
        ):
            return []
        if (directive, rest) not in self._found:
            names = set[bytes]()
            for line in self._expansions(rest):
                found = [operand.name for operand in includes.operands(directive, line)]
                # A macro of the host program's may be missing, and the user is about to add it.
                names.update(filter(None, found) if all(found) else _FILE_NAME.findall(line))
            self._found[directive, rest] = sorted(names)
        return self._found[directive, rest]

    @cached_property
    def _probing(self) -> set[bytes]:
        """The macros that come down to a probe."""
        bodies = [(name, macro[1]) for name, macros in self._macros.items() for macro in macros if macro]
        found = [name for name, body in bodies if includes.PROBE in body]
        users = defaultdict(list)
        for name, body in bodies if found else ():
            for token in lexer.tokens(body):
                users[token].append(name)
        for name in found:  # which grows
            found += users.pop(name, ())
        return set(found)

    def _expansions(self, line: bytes) -> Iterable[bytes]:
        tokens = [(token, frozenset[bytes]()) for token in lexer.tokens(line)]
        self._last_step = min(self._steps + _MOST_STEPS_EACH, _MOST_STEPS)
        choices: list[dict[bytes, _Macro | None]] = [{}]
        while choices and self._steps < self._last_step:
            self._chosen = choices.pop()
            try:
                yield _text(self._expanded(tokens, 0))
            except _Undecided as undecided:
                macros = self._macros[name := undecided.args[0]]
                # A plain word may be a macro in one branch or program, and part of a name in another.
                undefined = [None] * any(macro and macro[0] is None for macro in macros)
                choices += (self._chosen | {name: macro} for macro in (*undefined, *macros))
                self._steps += len(macros)
            except _TooLong:
                pass

    def _expanded(self, tokens: list[_Token], depth: int) -> list[_Token]:
        done, waiting = [], tokens[::-1]
        self._spend(len(tokens), depth)
        while waiting:
            name, hidden = token = waiting.pop()
            macro = None if name in hidden or name not in self._macros else self._definition(name)
            arguments = _arguments(waiting) if macro and macro[0] is not None else []
            if macro is None or arguments is None:
                done.append(token)
            else:
                hidden |= {name}
                body = self._substituted(macro, arguments, depth)
                self._spend(len(body) + len(hidden), depth)
                waiting += ((text, own | hidden) for text, own in reversed(body))
        return done

    def _definition(self, name: bytes) -> _Macro | None:
        if name not in self._chosen:
            raise _Undecided(name)
        return self._chosen[name]

    def _substituted(self, macro: _Macro, arguments: list[list[_Token]], depth: int) -> list[_Token]:
        parameters = [name.strip() for name in (macro[0] or b"").split(b",")]
        given = {name: _trimmed(argument) for name, argument in zip(parameters, arguments, strict=False)}
        if parameters[-1].endswith(b"..."):
            comma = (b",", frozenset[bytes]())
            rest = [token for argument in arguments[len(parameters) - 1 :] for token in (comma, *argument)]
            given[parameters[-1][:-3].strip() or b"__VA_ARGS__"] = _trimmed(rest[1:])
        body = [b"", *lexer.tokens(macro[1]), b""]
        self._spend(len(body), depth)
        body = [
            token
            for at, token in enumerate(body)
            if token != b" " or not (body[at - 1] in (b"#", b"##") or body[at + 1] == b"##")
        ]
        result: list[_Token] = []
        for before, token, after in zip(body, body[1:], body[2:], strict=False):
            if token == b"##" or (token == b"#" and after in given):
                continue
            if token not in given:
                new = [(token, frozenset[bytes]())]
            elif before == b"#":
                new = [(b'"%b"' % _text(given[token]), frozenset())]
            elif b"##" in (before, after):
                new = given[token] or [(b"", frozenset())]
            else:
                new = self._expanded(given[token], depth + 1)
            if before == b"##" and result:
                new = [(result.pop()[0] + new[0][0], frozenset()), *new[1:]]
            self._spend(sum(len(text) for text, _ in new), depth)
            result += new
        return result

    def _spend(self, steps: int, depth: int) -> None:
        self._steps += steps
        if self._steps > self._last_step or depth > _DEEPEST:
            raise _TooLong


def _arguments(waiting: list[_Token]) -> list[list[_Token]] | None:
    """Takes them from the end of `waiting`. None if no bracket follows."""
    if next((text for text, _ in reversed(waiting) if text.strip()), None) != b"(":
        return None
    while waiting.pop()[0] != b"(":
        pass
    arguments: list[list[_Token]] = [[]]
    depth = 1
    while waiting:
        token = waiting.pop()
        depth += (token[0] == b"(") - (token[0] == b")")
        if not depth:
            break
        if token[0] == b"," and depth == 1:
            arguments.append([])
        else:
            arguments[-1].append(token)
    return arguments


def _trimmed(tokens: list[_Token]) -> list[_Token]:
    solid = [at for at, (text, _) in enumerate(tokens) if text.strip()]
    return tokens[solid[0] : solid[-1] + 1] if solid else []


def _text(tokens: list[_Token]) -> bytes:
    return b"".join(text for text, _ in tokens).strip()
