"""Takes source lines from a second build that has line tables.

With any debug information the runtime keeps the work-item's ids in thread-local variables. That adds calls,
moves and spills everywhere, so only the instructions that do the kernel's own work are matched.
"""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from clwatchd.worker.analysis import native
from clwatchd.worker.analysis.listing import Instruction

_BOOKKEEPING = re.compile(
    r"endbr|push|pop|call|lea|movabs|nop|vzeroupper|j|ret|k?mov[dqw]? [^[]*$|v?mov\w+ [^[]*$"
)
_SPILL = re.compile(r"[vk]?mov.*\[r[sb]p\b")
_ADDRESS_SIZED = re.compile(r"\w+ (?:r\d+\b|r[a-z]{2}\b|qword)")


def borrowed(ours: Sequence[Instruction], theirs: Sequence[Instruction]) -> tuple[Instruction, ...]:
    left, right = _work(ours), _work(theirs)
    found, sources = list(ours), list(right)
    for at, match in zip(left, native.counterparts([*left.values()], [*right.values()]), strict=True):
        if match is not None:
            found[at] = replace(ours[at], file=theirs[sources[match]].file, line=theirs[sources[match]].line)
    return tuple(found)


def _work(code: Sequence[Instruction]) -> dict[int, Instruction]:
    """By index, with no more of their operands than a spill leaves alone: the widest vector."""
    found = {}
    for at, one in enumerate(code):
        text = f"{one.opcode} {one.operands}"
        if not (
            _BOOKKEEPING.match(text)
            or _SPILL.match(text)
            or _ADDRESS_SIZED.match(text)
            or "nop" in one.opcode
        ):
            width = max(re.findall(r"\b([xyz])mm", one.operands), default="")
            found[at] = Instruction(re.sub(r"132|213|231", "", one.opcode), width)
    return found
