"""Reads DWARF line tables."""

import bisect
import posixpath
from collections.abc import Iterator
from typing import Any

from clwatch.protocol.record import Record
from clwatchd.worker.analysis.listing import Place


class LineTable(Record):
    rows: tuple[tuple[int, Place], ...] = ()
    """By address."""

    def at(self, address: int) -> Place:
        index = bisect.bisect_right(self.rows, address, key=lambda row: row[0])
        return self.rows[index - 1][1] if index else (None, None)


def rows(elf: Any, prefix: bytes = b"") -> Iterator[tuple[int, Place]]:
    """Files are named from the compiler's own folder, which is number 0, and without `prefix`."""
    if not elf.get_section_by_name(".debug_line"):
        return
    dwarf = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    for table in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
        first = int(table["version"] < 5)  # before DWARF 5, files and folders count from 1
        folders = [b"", *table["include_directory"][1 - first :]]
        paths = (posixpath.join(folders[file.dir_index], file.name) for file in table["file_entry"])
        names = (posixpath.normpath(path.removeprefix(prefix).decode(errors="replace")) for path in paths)
        files = dict(enumerate(names, first))
        for entry in table.get_entries():
            if state := entry.state:
                known = state.line and not state.end_sequence
                yield state.address, (files.get(state.file), state.line) if known else (None, None)
