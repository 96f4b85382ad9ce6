"""A linked AMD code object: its metadata, its functions, and what each of them refers to."""

import array
import bisect
import io
import re
import struct
from functools import cached_property
from typing import Literal

import msgspec
from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, SymbolTableSection

from clwatch.protocol.record import Record, digest
from clwatchd.worker.backends.amd.chips import chip
from clwatchd.worker.backends.interface import UnreadableError

_NT_AMDGPU_METADATA = "32"
_NAMED = ("STT_FUNC", "STT_OBJECT")
_SHF_ALLOC, _SHF_EXECINSTR = 2, 4
_PADDING = {0, 0xBF800000, 0xBF9F0000}  # nothing, s_nop and s_code_end
_GETPC = {6: 0x1F, 7: 0x1F, 8: 0x1C, 9: 0x1C, 10: 0x1F}  # s_getpc_b64's opcode by generation; 0x47 since
_ENTRY_OFFSET, _RESOURCES = slice(16, 24), slice(48, 52)  # in a kernel's descriptor
_SCALAR_BLOCKS = 0xF << 6


class Parameter(Record, rename=".{}".format):
    value_kind: str
    name: str = ""
    type_name: str = ""
    address_space: str = "private"
    access: Literal["read_only", "write_only", "read_write"] | None = None
    is_const: bool = False


class KernelNote(Record, rename=".{}".format):
    """An entry of `amdhsa.kernels`, as LLVM's "User Guide for AMDGPU Backend" describes it."""

    name: str
    symbol: str
    vgpr_count: int
    sgpr_count: int
    group_segment_fixed_size: int
    private_segment_fixed_size: int
    wavefront_size: int
    max_flat_workgroup_size: int
    agpr_count: int | None = None
    vgpr_spill_count: int | None = None
    sgpr_spill_count: int | None = None
    reqd_workgroup_size: tuple[int, int, int] | None = None
    args: tuple[Parameter, ...] = ()

    @property
    def function(self) -> str:
        return self.symbol.removesuffix(".kd")


class _Note(Record, rename="amdhsa.{}".format):
    kernels: tuple[KernelNote, ...]
    target: str = ""
    printf: tuple[str, ...] = ()


class Symbol(Record):
    name: str
    address: int
    content: bytes
    is_code: bool


class CodeObject:
    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            self._read(ELFFile(io.BytesIO(data)))
        except (ELFError, ConstructError, msgspec.DecodeError, UnicodeError, OverflowError) as error:
            raise UnreadableError(f"this is no AMD code object, or a damaged one: {error}") from error
        self.target_id = self._note.target.partition("--")[2]
        found = chip(self.target_id)
        if not found:
            raise UnreadableError(
                "its metadata names no chip: build it as a code object of version 4 or later"
            )
        self.chip = found
        self.kernels = self._note.kernels
        self.symbols = {symbol.name: symbol for symbol in self._ordered}
        self._getpc = re.compile(b"\x00%b[\x80-\xff]\xbe" % re.escape(bytes([_GETPC.get(found.major, 0x47)])))
        for kernel in self.kernels:
            if not {kernel.symbol, kernel.function} <= self.symbols.keys():
                raise UnreadableError(f"the metadata lists the kernel {kernel.name}, but it is not defined")

    def references(self, function: Symbol) -> dict[int, tuple[Symbol, int] | None]:
        """For each address that a function computes from its own: where the distance is in the function's
        code, and the symbol and offset that it leads to. None where that cannot be told."""
        found: dict[int, tuple[Symbol, int] | None] = {}
        for match in self._getpc.finditer(function.content):
            if match.start() % 4:
                continue
            register, after = match[0][2] & 0x7F, match.end()
            add_literal = bytes([register, 0xFF, register, 0x80])  # s_add_u32 on that same register
            at = function.content.find(add_literal, after, after + 20) + 4
            if at < 4 or at + 4 > len(function.content):
                found[after] = None
                continue
            address = function.address + after + struct.unpack_from("<i", function.content, at)[0]
            symbol = self._ordered[bisect.bisect_right(self._starts, address) - 1]
            offset = address - symbol.address
            found[at] = (symbol, offset) if 0 <= offset < len(symbol.content) else None
        return found

    def reached(self, kernel: KernelNote) -> list[Symbol]:
        """The kernel's code, then the functions and constants that it is known to use."""
        order = [self.symbols[kernel.function]]
        for symbol in order:  # which grows
            targets = self.references(symbol).values() if symbol.is_code else ()
            order.extend(target[0] for target in targets if target and target[0] not in order)
        return order

    def fingerprint(self, kernel: KernelNote) -> str:
        """A hash of all that the kernel runs and reads, which a change to another kernel leaves alone.

        Distances to other symbols are hashed as where they lead. If one is in doubt, so is everything.
        """
        descriptor = bytearray(self.symbols[kernel.symbol].content)
        if self.chip.major >= 10:  # unused here, and LLVM's assembler and compiler fill it differently
            resources = int.from_bytes(descriptor[_RESOURCES], "little") & ~_SCALAR_BLOCKS
            descriptor[_RESOURCES] = resources.to_bytes(4, "little")
        descriptor[_ENTRY_OFFSET] = b""
        parts: list[object] = [self.chip.processor, descriptor, self._note.printf]
        reached = self.reached(kernel)
        sure = not self._stray_code and (len(reached) == 1 or not self._relocated)
        for symbol in reached:
            content = bytearray(symbol.content)
            for at, target in self.references(symbol).items() if symbol.is_code else ():
                if target:
                    content[at : at + 4] = bytes(4)
                    parts.append((reached.index(target[0]), target[1]))
                sure = sure and target is not None
            parts.append(content)
        if not all(symbol.is_code for symbol in reached):  # `table[i - 1]` may start from the table before
            parts.append(self._constants)
        return digest(parts, None if sure else self._loaded)

    @cached_property
    def _constants(self) -> str:
        tables = (
            symbol for symbol in self._ordered if not symbol.is_code and not symbol.name.endswith(".kd")
        )
        return digest(*(table.content for table in tables))

    def _read(self, elf: ELFFile) -> None:
        if elf["e_machine"] != "EM_AMDGPU":
            raise UnreadableError(f"this is an ELF file for {elf.get_machine_arch()}, not for an AMD GPU")
        if elf["e_type"] != "ET_DYN":
            raise UnreadableError("this object is not linked: link it with `ld.lld -shared`")
        sections = list(elf.iter_sections())
        contents = {
            index: self.data[section["sh_offset"] : section["sh_offset"] + section["sh_size"]]
            for index, section in enumerate(sections)
            if section["sh_flags"] & _SHF_ALLOC and section["sh_type"] in ("SHT_PROGBITS", "SHT_RELA")
        }
        self._loaded = digest(*contents.values())
        self._relocated = any(sections[index]["sh_type"] == "SHT_RELA" for index in contents)
        notes = [
            note["n_descdata"]
            for section in sections
            if isinstance(section, NoteSection)
            for note in section.iter_notes()
            if note["n_name"] == "AMDGPU" and str(note["n_type"]) == _NT_AMDGPU_METADATA
        ]
        if not notes:
            raise UnreadableError("it has no .amdgpu_metadata, which code objects have since version 3")
        self._note = msgspec.msgpack.decode(notes[0], type=_Note)
        tables = [section for section in sections if isinstance(section, SymbolTableSection)]
        entries = max(tables, key=SymbolTableSection.num_symbols).iter_symbols() if tables else ()
        defined = [e for e in entries if e["st_shndx"] in contents and e["st_info"]["type"] in _NAMED]
        defined.sort(key=lambda entry: entry["st_value"])
        self._starts = [entry["st_value"] for entry in defined]
        self._ordered = []
        code = {i: bytearray(contents[i]) for i in contents if sections[i]["sh_flags"] & _SHF_EXECINSTR}
        for entry in defined:
            index, address, size = entry["st_shndx"], entry["st_value"], entry["st_size"]
            if not size:  # assembly by hand may give no .size
                following = bisect.bisect_right(self._starts, address)
                size = self._starts[following] - address if following < len(defined) else len(self.data)
            start = address - sections[index]["sh_addr"]
            content = contents[index][start : start + size]
            self._ordered.append(Symbol(entry.name, address, content, index in code))
            if index in code:
                code[index][start : start + size] = bytes(len(content))
        words = (array.array("I", rest[: len(rest) // 4 * 4]) for rest in code.values())
        self._stray_code = not all(_PADDING.issuperset(rest) for rest in words)
