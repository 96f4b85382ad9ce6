"""AMD GPU assembly, as LLVM prints it, read into one listing per kernel."""

import codecs
import posixpath
import re
from collections.abc import Mapping

from msgspec.structs import replace

from clwatch.protocol.record import Record
from clwatchd.worker.analysis.listing import Instruction, Listing

_SYMBOL = r'[^\s:;"@,()+-]+|"[^"]*"'
_LABEL = re.compile(rf"({_SYMBOL}):")
_FUNCTION = re.compile(rf"\.type[ \t]+({_SYMBOL})[ \t]*,[ \t]*@function")
_WORD = re.compile(_SYMBOL)
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"')
_OCCUPANCY = re.compile(r"; Occupancy: (\d{1,9})")
_BLOCK_COMMENT = re.compile(r'"(?>(?:[^"\\\n]|\\.)*)"?|(?:;|//)[^\n]*|(/\*.*?(?:\*/|\Z))', re.DOTALL)
_NAMES_A_LABEL = ("s_branch", "s_cbranch", "s_call", "s_subvector_loop")
_RAW = (".long", ".quad", ".int", ".4byte", ".8byte", ".short", ".byte", ".fill")
_NOT_CODE = {".amdgpu_metadata": ".end_amdgpu_metadata", ".amd_kernel_code_t": ".end_amd_kernel_code_t"}


class Function(Record):
    instructions: list[Instruction]
    line: int | None = None
    """Of its label in the assembly."""
    occupancy: int | None = None
    """From the comment that the compiler leaves after a kernel."""


def functions(text: str) -> dict[str, Function]:
    """Macros and conditionals are not expanded: the compiler writes none."""
    if "/*" in text:
        text = _BLOCK_COMMENT.sub(lambda m: "\n" * m[0].count("\n") if m[1] else m[0], text)
    if (tables := text.find("\n\t.section\t.debug_", text.rfind("@function"))) > 0:
        text = text[:tables]  # a third of the lines, and none of them code
    if "$local" in text:  # a second name for a function's start, which would take its instructions
        text = re.sub(r"\$local\b", "", text)
    declared = set(_FUNCTION.findall(text))
    found: dict[str, Function] = {}
    files: dict[str, str] = {}
    name, skip_to, in_text = "", "", True
    code: list[Instruction] | None = None
    labels: list[str] = []
    file, line = None, None
    for number, whole in enumerate(text.split("\n"), 1):
        statement, _, comment = whole.partition(";")
        statement = statement.partition("//")[0].strip()
        if skip_to:
            skip_to = "" if statement == skip_to else skip_to
            continue
        while ":" in statement and (label := _LABEL.match(statement)):
            statement = statement[label.end() :].lstrip()
            if label[1] in declared:
                name, code, labels, file, line = label[1].strip('"'), [], [], None, None
                found[name] = Function(code, number)
            else:
                labels.append(label[1])
        if not statement:
            if name and (occupancy := _OCCUPANCY.fullmatch(whole)):
                found[name] = replace(found[name], occupancy=int(occupancy[1]))
            continue
        opcode, *rest = statement.split(None, 1)
        operands = rest[0] if rest else ""
        if opcode == ".loc":
            index, row, *_ = (*operands.split(None, 2), "", "")
            line = (int(row) or None) if row.isdecimal() and len(row) < 10 else None
            file = files.get(index) if line else None
        elif opcode[0] != "." or opcode in _RAW:
            if code is not None and in_text and opcode[0] != "#" and "=" not in opcode + operands[:1]:
                code.append(Instruction(opcode, operands, "", tuple(labels), file, line, comment.strip()))
                labels = []
        elif opcode == ".file" and operands:
            files[operands.split()[0]] = _path(whole)
        elif opcode == ".size" and operands.partition(",")[0].strip('" ') == name:
            code = None
        elif opcode in (".text", ".section", ".rodata", ".data"):
            in_text = ".text" in statement
        elif opcode in _NOT_CODE:
            skip_to = _NOT_CODE[opcode]
    return found


def listing(kernel: str, program: Mapping[str, Function], processor: str) -> Listing:
    """The kernel, then the functions that it reaches. Labels count from .L0, and unused ones go."""
    order = [kernel]
    code: list[Instruction] = []
    for name in order:  # which grows as calls are met
        body = program[name].instructions
        start = len(code)
        code += body
        if body and name != kernel:
            code[start] = replace(body[0], labels=(name, *body[0].labels))
        for instruction in body:
            if "@" in instruction.operands or instruction.opcode.startswith("s_call"):
                reached = (word.strip('"') for word in _WORD.findall(instruction.operands))
                order.extend(word for word in reached if word in program and word not in order)
    return Listing("amdgcn", tuple(_renumbered(code, set(order))), processor)


def _renumbered(code: list[Instruction], called: set[str]) -> list[Instruction]:
    users = [i for i, one in enumerate(code) if ".L" in one.operands or one.opcode.startswith(_NAMES_A_LABEL)]
    used = called.union(word for index in users for word in _WORD.findall(code[index].operands))
    names: dict[str, str] = {}
    count = 0
    for index, instruction in enumerate(code):
        if instruction.labels:
            kept = [label for label in instruction.labels if label in used]
            if local := [label for label in kept if label.startswith(".L")]:
                names.update(dict.fromkeys(local, f".L{count}"))
                count += 1
            labels = dict.fromkeys(names.get(label, label) for label in kept)
            code[index] = replace(instruction, labels=tuple(labels))
    for index in users:
        operands = _WORD.sub(lambda word: names.get(word[0], word[0]), code[index].operands)
        code[index] = replace(code[index], operands=operands)
    return code


def _path(directive: str) -> str:
    """Of `.file 1 "folder" "name"`, whose strings have C's escapes."""
    parts = (part.encode() for part in _STRING.findall(directive)[:2])
    names = [codecs.escape_decode(part, "replace")[0].decode(errors="replace") for part in parts]
    return posixpath.normpath(posixpath.join("", *names))
