"""Disassembled CPU code as a listing: x86 in Intel's syntax, and AArch64.

No address is left in the text, so two listings differ only where their instructions do.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Literal

from clwatch.protocol.record import Record
from clwatchd.worker.analysis.listing import Instruction, Place

Cpu = Literal["x86", "aarch64"]

_BRANCH = {"x86": re.compile(r"j\w+|call|loop\w*"), "aarch64": re.compile(r"bl?|b\.\w+|[ct]bn?z")}
_PREFIXES = re.compile(r"(?:(?:lock|rep\w*|notrack|data16|cs|\{e?vex\}) )*")
_NUMBER = r"(?:0x[0-9a-f]+|\d+)"
_OFFSET = re.compile(rf"(?:^|#)(-?{_NUMBER})$")
_ADDRESS = re.compile(r"\b(?:0x)?([0-9a-f]+) <[^>]*>$")
_RIP = re.compile(rf"\[rip ?([+-]) ?({_NUMBER})\]")
_OBJDUMP_ROW = re.compile(r"(?m)^ *([0-9a-f]+):[ \t]+((?:[0-9a-f]{2})+(?: [0-9a-f]{2})*) *\t(.+)$")
_NAMES = re.compile(
    r"\b(?:[xyz]?mm\d+|r\d+[dwb]?|[re]?[abcd]x|[abcd]l|[re]?(?:[sd]i|[sb]p)l?|[kxwvsdq]\d+)\b"
)
_WINDOW = 48
_RUN = 3


class Row(Record, gc=False):
    """One decoded instruction."""

    address: int
    opcode: str
    operands: str
    """With `{}` in the place of the address that it refers to, if any."""
    target: int | None = None


class Function(Record):
    name: str
    rows: Sequence[Row]


def row(cpu: Cpu, address: int, size: int, text: str) -> Row:
    """From objdump's text, which gives a branch's address, or from LLVM's library, which gives its offset."""
    text = " ".join(text.partition(" # " if cpu == "x86" else "//")[0].split())
    start = prefixes.end() if (prefixes := _PREFIXES.match(text)) else 0
    mnemonic, _, operands = text[start:].partition(" ")
    opcode, base = text[:start] + mnemonic, address + size if cpu == "x86" else address
    if "rip" in operands and (match := _RIP.search(operands)):
        target = (base + int(match[1] + match[2], 0)) % 2**64
        return Row(
            address, opcode, f"{operands[: match.start()]}[rip + {{}}]{operands[match.end() :]}", target
        )
    if match := _ADDRESS.search(operands):
        return Row(address, opcode, operands[: match.start()] + "{}", int(match[1], 16))
    if _BRANCH[cpu].fullmatch(mnemonic) and (match := _OFFSET.search(operands)):
        return Row(address, opcode, operands[: match.start()] + "{}", base + int(match[1], 0))
    return Row(address, opcode, operands)


def parse_objdump(cpu: Cpu, text: str) -> list[Row]:
    """What `objdump -d -w` prints, LLVM's or GNU's."""
    return [
        row(cpu, int(address, 16), len(code.replace(" ", "")) // 2, rest)
        for address, code, rest in _OBJDUMP_ROW.findall(text)
    ]


def instructions(
    functions: Sequence[Function], symbols: dict[int, str], place: Callable[[int], Place]
) -> tuple[Instruction, ...]:
    """The functions one after another. `symbols` names what else an instruction can refer to."""
    rows = [row for function in functions for row in function.rows]
    labels = {function.rows[0].address: function.name for function in functions if function.rows}
    targets = {row.target for row in rows}
    unnamed = [row.address for row in rows if row.address in targets and row.address not in labels]
    labels |= {address: f".L{number}" for number, address in enumerate(unnamed)}
    starts = sorted(symbols)

    def name(target: int) -> str:
        if target in labels:
            return labels[target]
        if not (index := bisect_right(starts, target)):
            return hex(target)
        offset = target - starts[index - 1]
        return symbols[starts[index - 1]] + (f"+{offset}" if offset else "")

    return tuple(
        Instruction(
            row.opcode,
            row.operands if row.target is None else row.operands.replace("{}", name(row.target)),
            "",
            (labels[row.address],) if row.address in labels else (),
            *place(row.address),
        )
        for row in rows
    )


def counterparts(ours: Sequence[Instruction], theirs: Sequence[Instruction]) -> list[int | None]:
    """For each of our instructions, which of theirs it is, where two builds of one function nearly agree.

    They may differ in registers, stack slots and a few moves. Takes time in proportion to their length.
    """
    left, right = _shapes(ours), _shapes(theirs)
    found: list[int | None] = [None] * len(left)
    i = j = 0
    while i < len(left) and j < len(right):
        if left[i] == right[j]:
            found[i] = j
            i, j = i + 1, j + 1
        else:
            i, j = _next_agreement(left, right, i, j)
    return found


def _shapes(code: Sequence[Instruction]) -> list[tuple[str, str]]:
    operands = {instruction.operands for instruction in code}
    plain = {text: re.sub(rf"\[[^]]*\]|\.L\d+|{_NAMES.pattern}", "_", text) for text in operands}
    return [(instruction.opcode, plain[instruction.operands]) for instruction in code]


def _next_agreement(
    left: list[tuple[str, str]], right: list[tuple[str, str]], i: int, j: int
) -> tuple[int, int]:
    """The nearest places from which a few instructions are alike again."""
    ahead = range(min(j + _WINDOW, len(right)) - 1, j - 1, -1)
    runs = {tuple(right[at : at + _RUN]): at for at in ahead}
    starts = ((at, runs.get(tuple(left[at : at + _RUN]))) for at in range(i, min(i + _WINDOW, len(left))))
    pairs = [(ours, theirs) for ours, theirs in starts if theirs is not None]
    return min(pairs, key=sum, default=(i + _WINDOW // 2, j + _WINDOW // 2))
