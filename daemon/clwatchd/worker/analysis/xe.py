"""Reads what Intel's disassembler, IGA, writes when it is asked for each instruction's address."""

import re
from collections.abc import Callable

from clwatchd.worker.analysis.listing import Instruction, Place

_LINE = re.compile(
    r"(?m)^(?:(?P<label>\w+):"
    r"|/\* \[(?P<address>[0-9A-Fa-f]+)\] *\*/ *+(?P<predicate>\([^)\n]*\))? *+(?P<opcode>\S+)(?P<rest>.*))"
)
_LABEL = re.compile(r"\bL\d+\b")


def instructions(text: str, place: Callable[[int], Place]) -> tuple[Instruction, ...]:
    """`place` is given an instruction's address."""
    matches = list(_LINE.finditer(text))
    targets = set(_LABEL.findall(" ".join(match["rest"] or "" for match in matches)))
    found = []
    labels: tuple[str, ...] = ()
    for match in matches:
        if match["label"] in targets:
            labels += (match["label"],)
        elif match["opcode"]:
            operands, _, comment = (" ".join(part.split()) for part in match["rest"].partition("//"))
            where = place(int(match["address"], 16))
            found.append(
                Instruction(match["opcode"], operands, match["predicate"] or "", labels, *where, comment)
            )
            labels = ()
    return tuple(found)
