"""Reads the DWARF line tables that Intel's compiler writes."""

import io
import os
from collections import defaultdict
from typing import Any

from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection

from clwatchd.worker.analysis.listing import Place
from clwatchd.worker.backends import dwarf
from clwatchd.worker.backends.dwarf import LineTable

_WIDTHS = {1: 8, 2: 4}  # of R_ZE_SYM_ADDR and R_ZE_SYM_ADDR_32
_SECTION_SHIFT = 32


def read(data: bytes) -> dict[str, LineTable]:
    """For each code section of an ELF file."""
    elf: Any = ELFFile(io.BytesIO(_relocated(data)))
    rows: dict[int, dict[int, Place]] = defaultdict(dict)
    # The compiler puts the folder that it ran in before the name that `#line` gave.
    for address, place in dwarf.rows(elf, os.getcwdb() + b"/"):
        section, offset = divmod(address, 1 << _SECTION_SHIFT)
        rows[section][offset] = place
    return {elf.get_section(at).name: LineTable(tuple(sorted(found.items()))) for at, found in rows.items()}


def _relocated(data: bytes) -> bytes:
    """pyelftools lacks Intel's relocations. All code starts at 0, so an address also gets its section."""
    elf: Any = ELFFile(io.BytesIO(data))
    image = bytearray(data)
    for section in elf.iter_sections():
        if not isinstance(section, RelocationSection) or ".debug_" not in section.name:
            continue
        symbols, start = elf.get_section(section["sh_link"]), elf.get_section(section["sh_info"])["sh_offset"]
        for relocation in section.iter_relocations():
            symbol = symbols.get_symbol(relocation["r_info_sym"])
            width = _WIDTHS.get(relocation["r_info_type"])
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
