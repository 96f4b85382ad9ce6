"""Reads LLVM's assembly for Evergreen GPUs: a control program, then its fetch and ALU clauses."""

import re

from msgspec.structs import replace

from clwatch.protocol.record import Record
from clwatchd.worker.analysis.listing import Instruction, Place
from clwatchd.worker.analysis.ptx import file_name

_CONFIG = re.compile(r"(?m)^\t\.section\t\.AMDGPU\.config.*\n")
_FILE = re.compile(r'(?m)^\t\.file\t(\d{1,9}) (".*")')
_SETTING = re.compile(r"(?m)^\t\.long\t(\d{1,10})\n\t\.long\t(\d{1,10})$")
_NAME = re.compile(r"(?m)^\t\.type\t([^.,\n][^,\n]*),@function")
_LINE = re.compile(
    r"(?m)^\t(?:\.loc\t(?P<file>\d{1,9}) (?P<line>\d{1,9})"
    r"|(?P<clause>ALU|Fetch) clause starting at (?P<address>\d{1,9}):"
    r"|(?P<literals>-?\d.*)"
    r"| *+(?P<opcode>[A-Z]\w*)(?P<operands>[^;\n]*))"
)
_SQ_PGM_RESOURCES_LS, _SQ_LDS_ALLOC = 0x288D4, 0x288E8
_SLOT = 8  # bytes: what an address counts, and the size of all but a fetch, which takes two


class Function(Record):
    instructions: tuple[Instruction, ...]
    registers: int | None
    """Of four 32-bit values each."""
    local_bytes: int | None
    code_bytes: int


def functions(text: str) -> dict[str, Function]:
    files = {number: file_name(path) for number, path in _FILE.findall(text)}
    found = {}
    for part in _CONFIG.split(text)[1:]:
        if name := _NAME.search(part):
            settings = {int(key): int(value) for key, value in _SETTING.findall(part, 0, name.start())}
            resources, words = settings.get(_SQ_PGM_RESOURCES_LS), settings.get(_SQ_LDS_ALLOC)
            instructions, slots = _instructions(part[name.end() :].partition("\n.Lfunc_end")[0], files)
            registers = None if resources is None else resources & 0xFF
            found[name[1].strip('"')] = Function(instructions, registers, words and 4 * words, slots * _SLOT)
    return found


def _instructions(body: str, files: dict[str, str]) -> tuple[tuple[Instruction, ...], int]:
    found: list[Instruction] = []
    place: Place = (None, None)
    labels: tuple[str, ...] = ()
    address, width = 0, 1
    for match in _LINE.finditer(body):
        if match["file"]:
            place = (files.get(match["file"]), int(match["line"])) if int(match["line"]) else (None, None)
        elif match["clause"]:
            address, width = int(match["address"]), 2 if match["clause"] == "Fetch" else 1
            labels = (f"{match['clause']} clause @{address}",)
        elif match["opcode"]:
            operands = " ".join(match["operands"].split()).rstrip(",")
            found.append(Instruction(match["opcode"], operands, "", labels, *place))
            address, labels = address + width, ()
        elif found:  # the constants of the group of instructions that has just ended
            found[-1] = replace(found[-1], comment=f"{found[-1].comment or 'literals'} {match['literals']}")
            address += 1
    return tuple(found), address
