"""Figures and listings for a code object alone, such as the program binary of AMD's driver.

The listings are `llvm-objdump`'s, with labels and symbols where it has numbers. No compiler is loaded,
so a worker that holds a live driver may call this.
"""

import posixpath
import re

from msgspec.structs import replace

from clwatchd.toolchains.amd import llvm_tool
from clwatchd.worker.analysis import amdgcn
from clwatchd.worker.analysis.listing import Instruction
from clwatchd.worker.backends import tool
from clwatchd.worker.backends.amd.elf import CodeObject, Symbol
from clwatchd.worker.backends.amd.figures import figures
from clwatchd.worker.backends.interface import Build, Compiled, UnreadableError

_INSTRUCTION = re.compile(r"\t(\S+) *(.*?) *// ([0-9A-F]+):(?: ([0-9A-F]{8}))?.*")
_PLACE = re.compile(r"; (.+):(\d{1,9})")
_BRANCH = re.compile(r"s_branch|s_cbranch_(?!g_fork|join)\w+|s_call_b64|s_subvector_loop_\w+")
_WORD = 4
_IMAGE_ADDRESSES = "This chip encodes only the first register of an image instruction's address."


def inspect(code: CodeObject) -> Build:
    found = {kernel.name: Compiled(figures(code, kernel), None) for kernel in code.kernels}
    missing = {}
    try:
        for wave_size in {kernel.wavefront_size for kernel in code.kernels}:
            program = _functions(code, wave_size)
            for kernel in code.kernels:
                if kernel.wavefront_size == wave_size:
                    listing = amdgcn.listing(kernel.function, program, code.chip.processor)
                    if code.chip.major < 10 and any("image_" in one.opcode for one in listing.instructions):
                        listing = replace(listing, note=_IMAGE_ADDRESSES)
                    found[kernel.name] = Compiled(found[kernel.name].figures, listing)
    except UnreadableError as reason:
        missing["isa"] = str(reason)
    return Build("ok", "", found, {"program.bin": code.data}, missing)


def _functions(code: CodeObject, wave_size: int) -> dict[str, amdgcn.Function]:
    """The wave size is not in the instructions, yet decides whether a lane mask is one register or two."""
    decoded = _decode(_objdump(code, wave_size))
    found = {}
    for symbol in code.symbols.values():
        if symbol.is_code:
            addresses = range(symbol.address, symbol.address + len(symbol.content), _WORD)
            body = {address: decoded[address] for address in addresses if address in decoded}
            _name_addresses(code, symbol, body)
            labelled = [replace(one, labels=(_label(address),)) for address, one in body.items()]
            found[symbol.name] = amdgcn.Function(labelled)
    return found


def _objdump(code: CodeObject, wave_size: int) -> str:
    if code.chip.major < 8:
        raise UnreadableError(
            f"LLVM has no disassembler for {code.chip.processor}, nor for any chip before gfx8. "
            "Build its source for that target to see the instructions"
        )
    if not (objdump := llvm_tool("llvm-objdump")):
        raise UnreadableError("llvm-objdump is not installed: run `clwatchd toolchain install`")
    wave = [f"--mattr=+wavefrontsize{wave_size}"] if code.chip.has_wave32 else []
    done = tool.run(
        objdump, "--disassemble", "--disassemble-zeroes", "--line-numbers", *wave, "-", stdin=code.data
    )
    if not done.ok:
        reason = done.log.strip().partition("\n")[0]
        raise UnreadableError(f"{objdump} cannot read this code for {code.chip.processor}: {reason}")
    return done.output.decode(errors="replace")


def _decode(text: str) -> dict[int, Instruction]:
    found = {}
    file, line = None, None
    for row in text.split("\n"):
        if match := _INSTRUCTION.fullmatch(row):
            opcode, operands, address = match[1], match[2], int(match[3], 16)
            if match[4] and _BRANCH.fullmatch(opcode):
                distance = int.from_bytes(bytes.fromhex(match[4][4:]), signed=True)
                operands = _with_last(operands, _label(address + _WORD + distance * _WORD))
            elif opcode.startswith(("s_load", "s_buffer_load")) and operands.endswith(", null"):
                operands = _with_last(operands, "0x0")  # one encoding; this is the compiler's spelling
            found[address] = Instruction(opcode, operands, file=file, line=line)
        elif place := _PLACE.fullmatch(row):
            file, line = posixpath.normpath(place[1]), int(place[2])
        elif row.endswith(">:"):  # another function
            file, line = None, None
    return found


def _name_addresses(code: CodeObject, function: Symbol, body: dict[int, Instruction]) -> None:
    """Writes calls, long branches and the addresses of constants as the compiler does."""
    for at, target in code.references(function).items():
        low = function.address + at - _WORD
        if not target or low not in body:
            continue
        symbol, offset = target
        near = [a for a in range(low - 5 * _WORD, low + 6 * _WORD, _WORD) if a in body]
        origin = max((a + _WORD for a in near if a < low and "getpc" in body[a].opcode), default=low)
        high = [a for a in near if a > low and body[a].opcode in ("s_addc_u32", "s_add_co_ci_u32")]
        for address, half, part in zip([low, *high], ("lo", "hi"), ("&4294967295", ">>32"), strict=False):
            if symbol is function and offset:
                operand = f"({_label(symbol.address + offset)}-{_label(origin)}){part}"
            else:
                operand = f"{symbol.name}@rel32@{half}+{offset + address + _WORD - origin}"
            body[address] = replace(body[address], operands=_with_last(body[address].operands, operand))


def _with_last(operands: str, last: str) -> str:
    return ", ".join((*operands.split(", ")[:-1], last))


def _label(address: int) -> str:
    return f".L{address:x}"
