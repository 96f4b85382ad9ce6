"""Reads SPIR-V: the binary's words, and the text that spirv-dis makes of them."""

import itertools
import posixpath
import re
import struct
from collections.abc import Iterator

from clwatch.protocol.record import Record
from clwatchd.worker.analysis.listing import Instruction, Listing, Place

_HEADER = 20
_STRING, _LINE, _EXT_INST_IMPORT, _EXT_INST, _MODULE_PROCESSED = 7, 8, 11, 12, 330
_LOOP_MERGE, _LABEL, _BRANCHES = 246, 248, (249, 250)
_TYPE_INT, _TYPE_POINTER, _BITCAST, _UNIFORM_CONSTANT, _PRINTF = 21, 32, 124, 0, 184
_NAME, _TYPE_BOOL, _TYPE_VECTOR, _FUNCTION, _COMPOSITE_CONSTRUCT, _SELECT = 5, 20, 23, 54, 80, 169
_QUOTED = r'"((?>(?:[^"\\]|\\.)*))"'
_STATEMENT = re.compile(rf'(?m)^ *+(?:(%\S+) = )?(Op\w+) ?((?>(?:[^"\n]++|{_QUOTED})*))')
_DEBUG = re.compile(r"\S+ \S+ Debug")


class EntryPoint(Record):
    listing: Listing
    required_work_group: tuple[int, int, int] | None


def mended(module: bytes) -> bytes:
    """Puts right what llvm-spirv writes and spirv-val refuses. None of it changes a result.

    The debug extension goes, as OpLine says all that we need. An unrolling hint moves to its block's end.
    """
    parts = list(_parts(module))
    debug = {part[4:8] for opcode, part in parts if opcode == _EXT_INST_IMPORT and b".DebugInfo." in part}
    files = {part[4:8] for opcode, part in parts if opcode == _LINE}

    def kept(opcode: int, part: bytes) -> bool:
        if opcode == _STRING:
            return part[4:8] in files or part[8:].startswith(b"kernel_arg_type")
        if opcode in (_EXT_INST_IMPORT, _EXT_INST):
            return (part[4:8] if opcode == _EXT_INST_IMPORT else part[12:16]) not in debug
        return opcode != _MODULE_PROCESSED

    written, hint = [module[:_HEADER]], b""
    for opcode, part in parts:
        if opcode == _LOOP_MERGE:
            hint = part
        elif opcode == _LABEL:
            written.append(part)
            hint = b""
        elif kept(opcode, part):
            written.append(hint + part if opcode in _BRANCHES else part)
    return _with_conditions_spread(_with_formats_cast(b"".join(written)))


def _with_conditions_spread(module: bytes) -> bytes:
    """Before SPIR-V 1.4, choosing between two vectors takes a vector of conditions, and is given one."""
    parts = list(_parts(module))
    boolean = next((part[4:8] for opcode, part in parts if opcode == _TYPE_BOOL), None)
    scalars = {part[8:12] for opcode, part in parts if part[4:8] == boolean and opcode != _NAME}
    vectors = [part for opcode, part in parts if opcode == _TYPE_VECTOR]
    widths = {part[4:8]: int.from_bytes(part[12:16], "little") for part in vectors}
    types = {widths[part[4:8]]: part[4:8] for part in vectors if part[8:12] == boolean}
    ids, declared, written = _unused_ids(module), [], []
    for opcode, part in parts:
        if boolean and opcode == _SELECT and (width := widths.get(part[4:8])) and part[12:16] in scalars:
            if width not in types:
                types[width] = next(ids)
                declared.append(_instruction(_TYPE_VECTOR, types[width], boolean, _word(width)))
            spread = next(ids)
            written.append(_instruction(_COMPOSITE_CONSTRUCT, types[width], spread, *[part[12:16]] * width))
            part = part[:12] + spread + part[16:]
        written.append(part)
    start = next((index for index, (opcode, _) in enumerate(parts) if opcode == _FUNCTION), 0)
    return _assembled(module, ids, [*written[:start], *declared, *written[start:]])


def _with_formats_cast(module: bytes) -> bytes:
    """printf takes a pointer to a character, and is given one to the whole string."""
    parts = list(_parts(module))
    library = {part[4:8] for opcode, part in parts if opcode == _EXT_INST_IMPORT and b"OpenCL.std" in part}

    def prints(opcode: int, part: bytes) -> bool:
        return opcode == _EXT_INST and part[12:16] in library and part[16:20] == _word(_PRINTF)

    if not any(prints(*part) for part in parts):
        return module
    ids = _unused_ids(module)
    pointer, written = next(ids), []
    for opcode, part in parts:
        if opcode == _TYPE_INT and part[8:12] == _word(8):
            part += _instruction(_TYPE_POINTER, pointer, _word(_UNIFORM_CONSTANT), part[4:8])
        elif prints(opcode, part):
            cast = next(ids)
            written.append(_instruction(_BITCAST, pointer, cast, part[20:24]))
            part = part[:20] + cast + part[24:]
        written.append(part)
    return _assembled(module, ids, written)


def _unused_ids(module: bytes) -> Iterator[bytes]:
    return map(_word, itertools.count(int.from_bytes(module[12:16], "little")))


def _assembled(module: bytes, unused_ids: Iterator[bytes], parts: list[bytes]) -> bytes:
    """The module's header, with the bound on its ids raised, before these parts."""
    return b"".join((module[:12], next(unused_ids), module[16:_HEADER], *parts))


def _instruction(opcode: int, *words: bytes) -> bytes:
    return _word(len(words) + 1 << 16 | opcode) + b"".join(words)


def _word(number: int) -> bytes:
    return struct.pack("<I", number)


def _parts(module: bytes) -> Iterator[tuple[int, bytes]]:
    offset = _HEADER
    while offset < len(module):
        opcode, words = struct.unpack_from("<HH", module, offset)
        end = offset + 4 * max(words, 1)
        yield opcode, module[offset:end]
        offset = end


def undefined(text: str) -> list[str]:
    """What the module imports, other than the variables that a driver provides."""
    names = re.findall(rf"(?m)^ *OpDecorate \S+ LinkageAttributes {_QUOTED} Import$", text)
    return [name for name in names if not name.startswith("__spirv_BuiltIn")]


def entries(text: str) -> dict[str, EntryPoint]:
    """For text that has passed spirv-val."""
    names: dict[str, str] = {}
    strings: dict[str, str] = {}
    sizes: dict[str, tuple[int, int, int]] = {}
    functions: dict[str, list[Instruction]] = {}
    code: list[Instruction] | None = None
    place: Place = (None, None)
    labels: tuple[str, ...] = ()
    for result, opcode, operands, quoted in _STATEMENT.findall(text):
        words, string = operands.split(), re.sub(r"\\(.)", r"\1", quoted)
        if opcode == "OpString":
            strings[result] = string
        elif opcode == "OpEntryPoint":
            names[string] = words[1]
        elif opcode == "OpExecutionMode" and words[1] == "LocalSize":
            sizes[words[0]] = (int(words[2]), int(words[3]), int(words[4]))
        elif opcode == "OpLine":
            place = (posixpath.normpath(strings[words[0]]), int(words[1])) if int(words[1]) else (None, None)
        elif opcode == "OpFunction":
            code, labels = functions.setdefault(result, []), (result,)
        elif opcode in ("OpLabel", "OpNoLine", "OpFunctionEnd"):
            place = (None, None)  # a line holds to the end of its block
            labels += (result,) if result else ()
        elif code is not None and not (opcode == "OpExtInst" and _DEBUG.match(operands)):
            code.append(Instruction(opcode, operands, f"{result} =" if result else "", labels, *place))
            labels = ()
    return {
        name: EntryPoint(Listing("spirv", _reached(start, functions)), sizes.get(start))
        for name, start in names.items()
    }


def _reached(start: str, functions: dict[str, list[Instruction]]) -> tuple[Instruction, ...]:
    order, seen, instructions = [start], {start}, []
    for function in order:
        for instruction in functions.get(function, ()):
            instructions.append(instruction)
            is_call = instruction.opcode == "OpFunctionCall"
            if is_call and (callee := instruction.operands.split()[1]) not in seen:
                seen.add(callee)
                order.append(callee)
    return tuple(instructions)
