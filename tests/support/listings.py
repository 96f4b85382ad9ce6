"""Small listings, written as `kernels/NAME.isa` shows them."""

import re

from clwatch.protocol.report import Kernel
from clwatchd.worker.analysis.listing import Instruction, Listing
from clwatchd.worker.analysis.summary import summarize

_LINE = re.compile(r"(?:(\S+): +)?(?:(@\S+|\(\S+\)) +)?(\S+) *([^;]*?) *(?:; (.*))?")


def listing(isa, text, processor=""):
    """One instruction a line, after its label if it has one. Each is from that line of k.cl."""
    instructions = []
    for number, line in enumerate(text.strip().splitlines(), 1):
        label, predicate, opcode, operands, comment = _LINE.fullmatch(line.strip()).groups("")
        labels = (label,) if label else ()
        instructions.append(Instruction(opcode, operands, predicate, labels, "k.cl", number, comment))
    return Listing(isa, tuple(instructions), processor)


def analysed(isa, text, processor=""):
    return summarize(listing(isa, text, processor), Kernel(), ())
