"""A program's machine code, read out of the relocatable object in its binary."""

import io
import re
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

from clwatch.protocol.record import Record, digest
from clwatchd.worker.analysis import native
from clwatchd.worker.analysis.listing import Instruction, Place
from clwatchd.worker.backends import dwarf
from clwatchd.worker.backends.interface import UnreadableError
from clwatchd.worker.backends.opencl import objdump

_DAMAGE = (ELFError, DWARFError, struct.error, LookupError, ValueError, OverflowError, AttributeError)
_WIDE = re.compile(r"_ZGV[a-zA-Z][NM](\d+)[a-zA-Z0-9]*_(.+)")  # the vector function ABI's names
_RELOCATION = struct.Struct("<QIIq")
_PC_RELATIVE = (2, 4)  # R_X86_64_PC32 and R_X86_64_PLT32


class Code(Record):
    """A function, then those that it calls."""

    instructions: tuple[Instruction, ...]
    size: int
    sha256: str


class Versions(Record):
    """A kernel with barriers has a second function, for groups whose first side is a multiple of `width`."""

    plain: str
    wide: str | None = None
    width: int = 1

    def for_side(self, side: int) -> str:
        return self.wide if self.wide and side % self.width == 0 else self.plain


class _Reference(Record):
    offset: int
    name: str
    """As the listing shows it."""
    content: str
    """Changes whenever what it refers to does, if that is data."""


class _Object(ELFFile):
    def get_dwarf_info(self, relocate_dwarf_sections: bool = True, follow_links: bool = True) -> Any:
        """No linker has filled in the offsets between its debug sections."""
        return super().get_dwarf_info(True, False)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise UnreadableError(f"clwatch cannot read this runtime's binary: {error!r}") from error


def section(binary: bytes, name: str) -> bytes:
    with _reading():
        found: Any = ELFFile(io.BytesIO(binary)).get_section_by_name(name)
        if not found:
            raise UnreadableError(f"this runtime's binary has no section {name}")
        return binary[found["sh_offset"] : found["sh_offset"] + found["sh_size"]]


class Program:
    """Raises UnreadableError, as its methods do."""

    def __init__(self, binary: bytes) -> None:
        data = section(binary, ".ocl.obj")
        with _reading():
            self._elf: Any = _Object(io.BytesIO(data))
            self._sections = list(self._elf.iter_sections())
            table: Any = self._elf.get_section_by_name(".symtab")
            self._symbols = list(table.iter_symbols())
            functions = [one for one in self._symbols if one["st_info"]["type"] == "STT_FUNC"]
            self._functions = {one.name: one for one in functions if one["st_size"]}
            if len(homes := {one["st_shndx"] for one in self._functions.values()}) != 1:
                raise UnreadableError(f"this runtime's binary has its code in {len(homes)} sections")
            self._home = homes.pop()
            self._text = self._sections[self._home].data()
            self._at = {one["st_value"]: name for name, one in self._functions.items()}
            self._relocations = sorted(self._relocations_of(self._home))
        self._rows = objdump.rows(data, "x86", self._sections[self._home].name)
        self._addresses = [row.address for row in self._rows]
        named = filter(None, map(_WIDE.fullmatch, self._functions))
        self._wide = {match[2]: (match[0], int(match[1])) for match in named}

    def versions(self, kernel: str) -> Versions:
        if kernel not in self._functions:
            raise UnreadableError(f"this runtime's binary has no function {kernel}")
        return Versions(kernel, *self._wide.get(kernel, (None, 1)))

    def code(self, *entries: str) -> Code:
        reached, code, hashed = list(entries), [], []
        with _reading():
            for name in reached:
                start, size = self._functions[name]["st_value"], self._functions[name]["st_size"]
                rows, references = self._function(start, start + size)
                code.append(native.Function(name, rows))
                called = [one.name for one in references] + [
                    self._at.get(row.target or 0, "") for row in rows if row.target is not None
                ]
                reached += [
                    one for one in dict.fromkeys(called) if one in self._functions and one not in reached
                ]
                used = [(one.offset - start, one.name, one.content) for one in references]
                hashed.append((self._text[start : start + size].hex(), used))
            total = sum(self._functions[name]["st_size"] for name in reached)
            return Code(native.instructions(code, {}, self._lines.at), total, digest(hashed))

    def definition(self, kernel: str) -> Place:
        with _reading():
            return (
                self._lines.at(self._functions[kernel]["st_value"])
                if kernel in self._functions
                else (None, None)
            )

    def _function(self, start: int, end: int) -> tuple[list[native.Row], list[_Reference]]:
        """With the names of what its instructions refer to, where the object has zeros."""
        rows = self._rows[bisect_left(self._addresses, start) : bisect_left(self._addresses, end)]
        starts, references = [*(row.address for row in rows), end], []
        first, last = (bisect_left(self._relocations, (offset,)) for offset in (start, end))
        for offset, kind, symbol, addend in self._relocations[first:last]:
            at = bisect_right(starts, offset) - 1
            addend += (starts[at + 1] - offset) * (kind in _PC_RELATIVE)
            references.append(found := _Reference(offset, *self._named(self._symbols[symbol], addend)))
            before, _, after = rows[at].operands.rpartition("0x0" if rows[at].target is None else "{}")
            rows[at] = replace(rows[at], operands=before + found.name + after, target=None)
        return rows, references

    def _named(self, symbol: Any, addend: int) -> tuple[str, str]:
        """The kernels share their constants, so one is named by its value, which no other kernel can change."""
        index, offset = symbol["st_shndx"], symbol["st_value"] + addend
        if not isinstance(index, int):  # the runtime's
            return symbol.name, str(addend)
        home = self._sections[index]
        if index == self._home and offset in self._at:
            return self._at[offset], ""
        if _is_pool(home) and 0 <= offset < home["sh_size"]:
            pool, size = home.data(), home["sh_entsize"]
            if home["sh_flags"] & SH_FLAGS.SHF_STRINGS:
                value = pool[offset:].partition(bytes(size))[0] if size == 1 else pool[offset:]
                return f".string_{digest(value.hex())[:8]}", value.hex()
            if offset % size == 0:
                value = pool[offset : offset + size]
                return f".const_{value[::-1].hex() if size <= 8 else digest(value.hex())[:8]}", value.hex()
        name, within = self._variables.get((index, offset)), f"{home.name}+{offset}"
        return name or within, digest(within, self._data, home.data().hex() if _is_pool(home) else "")

    @cached_property
    def _variables(self) -> dict[tuple[Any, int], str]:
        objects = (one for one in self._symbols if one["st_info"]["type"] == "STT_OBJECT")
        return {(one["st_shndx"], one["st_value"]): one.name for one in objects}

    @cached_property
    def _data(self) -> str:
        """Of all variables and tables. One that points somewhere brings in all that is loaded."""
        loaded = [at for at, one in enumerate(self._sections) if one["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        loaded = [at for at in loaded if self._sections[at].name != ".eh_frame"]
        tables = [at for at in loaded if at != self._home and not _is_pool(self._sections[at])]
        pointers = [
            (at, offset, self._symbols[symbol].name, self._symbols[symbol]["st_value"], addend)
            for at in tables
            for offset, _, symbol, addend in self._relocations_of(at)
        ]
        return digest(pointers, [self._sections[at].data().hex() for at in (loaded if pointers else tables)])

    @cached_property
    def _lines(self) -> dwarf.LineTable:
        return dwarf.LineTable(tuple(sorted(dict(dwarf.rows(self._elf)).items())))

    def _relocations_of(self, index: int) -> Iterator[tuple[int, int, int, int]]:
        """Offset, type, symbol and addend."""
        for table in self._sections:
            if table["sh_type"] == "SHT_RELA" and table["sh_info"] == index:
                yield from _RELOCATION.iter_unpack(table.data())


def _is_pool(one: Any) -> bool:
    return bool(one["sh_flags"] & SH_FLAGS.SHF_MERGE and one["sh_entsize"])
