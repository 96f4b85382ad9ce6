"""Reads the DWARF line tables that Intel's compiler writes."""

import bisect
import io
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from clwatch.protocol.record import Record
from clwatchd.worker.analysis.ptx import Place

_WIDTHS = {1: 8, 2: 4}  # of R_ZE_SYM_ADDR and R_ZE_SYM_ADDR_32
_SECTION_SHIFT = 32


class Lines(Record):
    rows: tuple[tuple[int, Place], ...] = ()
    """By address."""

    def at(self, address: int) -> Place:
        index = bisect.bisect_right(self.rows, address, key=lambda row: row[0])
        return self.rows[index - 1][1] if index else (None, None)


def read(data: bytes) -> dict[str, Lines]:
    """For each code section of an ELF file."""
    elf: Any = ELFFile(io.BytesIO(_relocated(data)))
    if not elf.get_section_by_name(".debug_line"):
        return {}
    dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    rows: dict[int, dict[int, Place]] = defaultdict(dict)
    for table in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
        for address, place in _rows(table):
            section, offset = divmod(address, 1 << _SECTION_SHIFT)
            rows[section][offset] = place
    return {elf.get_section(index).name: Lines(tuple(sorted(found.items()))) for index, found in rows.items()}


def _relocated(data: bytes) -> bytes:
    """pyelftools lacks Intel's relocations. All code starts at 0, so an address also gets its section."""
    elf: Any = ELFFile(io.BytesIO(data))
    image = bytearray(data)
    for section in elf.iter_sections():
        if not isinstance(section, RelocationSection) or ".debug_" not in section.name:
            continue
        symbols, start = elf.get_section(section["sh_link"]), elf.get_section(section["sh_info"])["sh_offset"]
        for relocation in section.iter_relocations():
            symbol, width = (
                symbols.get_symbol(relocation["r_info_sym"]),
                _WIDTHS.get(relocation["r_info_type"]),
            )
            if width and isinstance(symbol["st_shndx"], int):
                field = slice(start + relocation["r_offset"], start + relocation["r_offset"] + width)
                addend = (
                    relocation["r_addend"] if section.is_RELA() else int.from_bytes(image[field], "little")
                )
                value = symbol["st_value"] + addend
                if width == 8 and elf.get_section(symbol["st_shndx"]).name.startswith(".text"):
                    value += symbol["st_shndx"] << _SECTION_SHIFT
                image[field] = value.to_bytes(width, "little")
    return bytes(image)


def _rows(table: Any) -> Iterator[tuple[int, Place]]:
    unnumbered = table["version"] < 5  # before DWARF 5, files and folders count from 1
    folders = [b""] * unnumbered + list(table["include_directory"])
    files = [None] * unnumbered + [_name(folders[file.dir_index], file.name) for file in table["file_entry"]]
    for entry in table.get_entries():
        if state := entry.state:
            known = state.line and not state.end_sequence
            yield state.address, (files[state.file], state.line) if known else (None, None)


def _name(folder: bytes, name: bytes) -> str:
    """The compiler puts the folder that it ran in before the name that `#line` gave."""
    path = posixpath.join(folder, name).removeprefix(os.getcwdb() + b"/")
    return posixpath.normpath(path.decode(errors="replace"))
