"""The ways that one work-item goes through AMD code, where they are not the wave's.

A wave runs both sides of a divergent `if`, and EXEC says which work-items take part. For the others,
a write to a vector register does not happen: they go round it, although no branch says so.
"""

import re

from clwatch.protocol.record import Record
from clwatchd.worker.analysis.amd_operands import SCALARS, named
from clwatchd.worker.analysis.flow import Transfer
from clwatchd.worker.analysis.listing import Instruction

_DEEPEST = 106  # each level of `if` holds its mask in a scalar register
_SWITCHES_SIDES = re.compile(r"s_and(?:n2|_not1)_saveexec")


class Detour(Record):
    """Work-items that have just passed the instruction `source` may go on at `target`."""

    source: int
    target: int
    through: range = range(0)
    """What they run on the way."""
    instead_of: int | None = None
    """Where the wave goes, if they never follow it there."""


def detours(instructions: tuple[Instruction, ...], transfers: dict[int, Transfer]) -> list[Detour]:
    """Those who sit out an `if` go to its end, or if it has an `else`, straight into that."""
    found = []
    sides: dict[int, tuple[int, range] | None] = {}
    for source, target, real in _skips(instructions, transfers):
        if target not in sides:
            sides[target] = _other_side(instructions, transfers, target)
        if side := sides[target]:
            found.append(Detour(source, *side, instead_of=target if real else None))
        elif not real:
            found.append(Detour(source, target))
    return [detour for detour in found if detour.target < len(instructions)]


def _skips(
    instructions: tuple[Instruction, ...], transfers: dict[int, Transfer]
) -> list[tuple[int, int, bool]]:
    """From where to where work-items wait, and whether a branch goes that way too."""
    skips: list[tuple[int, int, bool]] = []
    waiting: list[tuple[int, int]] = []  # where EXEC was narrowed, and the registers that can undo it
    saved = narrowed = 0  # the latest copy of EXEC, and the latest result of an `and`

    def resume(index: int, depth: int) -> None:
        skips.extend((source, index, False) for source, _ in waiting[depth:])
        del waiting[depth:]

    for index, instruction in enumerate(instructions):
        opcode, operands = instruction.opcode, instruction.operands
        if (transfer := transfers.get(index)) and transfer.callees is None:
            if (
                opcode == "s_cbranch_execnz"
                and transfer.targets < (index,)
                and _flips(instructions[index - 1])
            ):
                del waiting[-2:]  # a loop that serves a few work-items at a time, until it has served all
            elif opcode.startswith("s_cbranch_exec"):
                resume(index, max(len(waiting) - 1, 0))
                skipped = transfer.targets if opcode.endswith("execz") else (index + 1,)
                skips.extend((index, target, True) for target in skipped)
            elif not transfer.goes_on:
                resume(index, 0)
        elif opcode.startswith("v_cmpx"):
            waiting.append((index, saved))
        elif opcode.startswith("s_"):
            result, _, sources = operands.partition(",")
            if not (result.startswith("exec") or "saveexec" in opcode):
                if opcode.startswith("s_and"):
                    narrowed = named(result)
                elif "exec" in sources and opcode.startswith("s_mov"):
                    saved = named(result)
                elif "exec" in sources and opcode.startswith("s_xor") and waiting:
                    waiting[-1] = (waiting[-1][0], waiting[-1][1] | named(result))
                continue
            mask = named(sources) & SCALARS
            copies = opcode.startswith("s_mov")
            widens = opcode.startswith("s_or") or (copies and mask != narrowed)
            if mask and (widens or _SWITCHES_SIDES.match(opcode)):
                # The end of an inner `if` is left out where the outer one ends too.
                inner = reversed(range(len(waiting))[-_DEEPEST:])
                depth = next((n for n in inner if waiting[n][1] & mask), None)
                if depth is not None or not copies:
                    resume(index, depth or 0)
            if "saveexec" in opcode:
                saved = named(result)
            if not widens and "-1" not in sources:
                waiting.append((index, saved))
    return skips


def _flips(instruction: Instruction) -> bool:
    return instruction.opcode.startswith("s_xor") and instruction.operands.startswith("exec")


def _other_side(
    instructions: tuple[Instruction, ...], transfers: dict[int, Transfer], start: int
) -> tuple[int, range] | None:
    """If an `else` begins at `start`: its first instruction, and what every work-item runs before that."""
    joined = None
    for index in range(start, len(instructions) - 1):
        opcode, operands = instructions[index].opcode, instructions[index].operands
        if _SWITCHES_SIDES.match(opcode) or (joined is not None and _flips(instructions[index])):
            shared = range(index if joined is None else joined, index)
            following = instructions[index + 1].opcode
            if following == "s_cbranch_execnz" and transfers[index + 1].targets:
                return transfers[index + 1].targets[0], shared
            return index + 1 + (following == "s_cbranch_execz"), shared
        if opcode.startswith("s_or_saveexec") and joined is None:
            joined = index
        elif index in transfers or operands.startswith("exec") or "saveexec" in opcode or "cmpx" in opcode:
            break
    return None
