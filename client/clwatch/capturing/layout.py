"""Gives each of the host's programs its files and its table in the project."""

import itertools
import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

from clwatch.capturing.own_files import OwnFiles
from clwatch.capturing.programs import HostProgram
from clwatch.capturing.units import Unit
from clwatch.capturing.unused_kernels import kernel_names
from clwatch.protocol.record import Record
from clwatch.sources.includes import mentions
from clwatch.system import names

SOURCES, HEADERS = "sources", "headers"
_DEFINE = re.compile(rb"\s*+#[ \t]*+define[ \t]++(\w++(?:\([\w \t,.]*+\))?)(?![^\s])([^\\\r\n]*+)\r?\n")
_VENDOR_OPTIONS = {"-cl-nv-": "nvidia", "-nv-": "nvidia", "-cl-intel-": "intel"}

Table = dict[str, object]


class Placed(Record):
    name: str
    table: Table
    sources: tuple[str, ...]
    notes: tuple[str, ...]

    def defining(self, target: str, defines: dict[str, str]) -> "Placed":
        targets = cast(dict[str, Table], self.table["target"])
        targets = targets | {target: targets.get(target, {}) | {"defines": defines}}
        return Placed(self.name, self.table | {"target": targets}, self.sources, self.notes)


class Layout:
    def __init__(self, root: Path, own: OwnFiles, programs: Iterable[HostProgram]) -> None:
        self._root, self._own = root, own
        self.files: dict[str, bytes] = {}
        """The copies, by their path in the project."""
        self.referenced: set[Path] = set()
        """The user's files that the project needs."""
        self._copies: dict[bytes, str] = {}
        self._names: set[str] = set()
        self._header_folders: dict[str, str] = {}
        self._texts: dict[bytes, set[bytes]] = defaultdict(set)  # by what follows their leading defines
        for unit in (unit for program in programs for unit in program.units):
            self._texts[_leading_defines(unit.content)[1]].add(unit.content)

    def place(self, program: HostProgram, first_kernel: str | None) -> Placed:
        is_linked = len(program.units) > 1
        made = [self._pieces(unit, whole=is_linked) for unit in program.units]
        name = self._name([piece for _, pieces in made for piece in pieces], first_kernel)
        sources, include, notes, each = list[str](), list[str](), list[str](), list[dict[str, str]]()
        for unit, (hoisted, _) in zip(program.units, made, strict=True):
            folders, moved = self._headers(unit)
            include += folders
            each.append({macro: moved.get(value, value) for macro, value in unit.defines.items()} | hoisted)
        shared = {
            macro: value for macro, value in each[0].items() if all(one.get(macro) == value for one in each)
        }
        for unit, defines, (_, pieces) in zip(program.units, each, made, strict=True):
            # The files of a link share one table, so one with defines of its own gets them as text.
            if lines := [
                f"#define {macro} {value}\n" for macro, value in defines.items() if macro not in shared
            ]:
                pieces = ["".join(lines).encode() + unit.content]
            for piece in pieces:
                sources.append(
                    self._refer(piece) if isinstance(piece, Path) else self._copy(name, unit, piece)
                )
                if isinstance(piece, bytes):
                    notes += self._why_copied(unit, piece, sources[-1])
        options = (*(option for unit in program.units for option in unit.options), *program.link_options)
        table: Table = {
            "link" if is_linked else "sources": sources,
            "include": list(dict.fromkeys(include)),
            "defines": {macro: _number_or_text(value) for macro, value in shared.items()},
        }
        return Placed(
            name, table | _option_keys(options, is_linked), tuple(sources), tuple(dict.fromkeys(notes))
        )

    def _pieces(self, unit: Unit, *, whole: bool) -> tuple[dict[str, str], list[Path | bytes]]:
        """Defines that the host wrote in front go to the table, where that lets programs share a file."""
        if unit.suffix != ".cl":
            own = self._own.equal_to(unit.content)
            return {}, [own if own and own.suffix == unit.suffix else unit.content]
        pieces = self._own.pieces(unit.content)
        if whole:
            return {}, pieces if len(pieces) == 1 else [unit.content]
        if isinstance(pieces[0], bytes):
            defines, rest = _leading_defines(pieces[0])
            if len(pieces) > 1 and not rest:
                return defines, pieces[1:]
            if rest and len(self._texts[_leading_defines(unit.content)[1]]) > 1:
                return defines, [rest, *pieces[1:]]
        return {}, pieces

    def _name(self, pieces: list[Path | bytes], first_kernel: str | None) -> str:
        files = [piece for piece in pieces if isinstance(piece, Path)]
        found = (name for piece in pieces if isinstance(piece, bytes) for name in kernel_names(piece))
        stem = files[-1].stem if files else first_kernel or next(found, "program")
        name = next(name for name in _numbered(stem) if names.folded(name) not in self._names)
        self._names.add(names.folded(name))
        return name

    def _refer(self, path: Path) -> str:
        self.referenced.add(path)
        return os.path.relpath(path, self._root)

    def _copy(self, name: str, unit: Unit, content: bytes) -> str:
        if content not in self._copies:
            paths = (f"{SOURCES}/{one}{unit.suffix}" for one in _numbered(name))
            self._copies[content] = path = next(path for path in paths if path not in self.files)
            self.files[path] = content
        return self._copies[content]

    def _why_copied(self, unit: Unit, content: bytes, path: str) -> Iterator[str]:
        if unit.suffix == ".bin":
            yield (
                f"{path} is a driver's binary, since the program showed no source. It runs only on that driver. "
                "To get the source, empty the program's cache of kernels and capture again"
            )
        elif unit.suffix == ".cl" and mentions(content).kernel and (alike := self._own.resembled_by(content)):
            files = ", ".join(os.path.relpath(one) for one in alike)
            yield f"{path} is a copy, since the program altered the text of {files}. Edits there do not reach it"

    def _headers(self, unit: Unit) -> tuple[list[str], dict[str, str]]:
        """The include folders; and where each folder has gone that a define names, for a computed include."""
        named = [value for value in unit.defines.values() if value.startswith("/") and len(value) > 1]
        include, moved, taken = [], {}, set[str]()
        for folder in filter(None, dict.fromkeys((*unit.folders, *named, unit.working_folder))):
            start = folder.rstrip("/") + "/"
            found = {path: text for path, text in unit.headers.items() if path.startswith(start)}
            if folder not in (
                *unit.folders,
                *named,
            ):  # it may lie above the others
                found = {
                    path: text
                    for path, text in found.items()
                    if path not in taken or path[len(start) :] in unit.included
                }
            taken |= found.keys()
            is_own = self._own.holds(folder) and os.path.isdir(folder)
            if is_own and all(_holds_still(path, text) for path, text in found.items()):
                self.referenced |= {Path(os.path.normpath(path)) for path in found}
                place = os.path.relpath(folder, self._root) if found or folder in unit.folders else None
            else:
                place = self._copy_headers(folder, {path[len(start) :]: text for path, text in found.items()})
            if place and folder in (*unit.folders, unit.working_folder):
                include.append(place)
            if place and found and folder in named:
                moved[folder] = place
        return include, moved

    def _copy_headers(self, folder: str, found: dict[str, bytes]) -> str | None:
        if not found:
            return None
        parts = [names.escaped(part) for part in folder.split("/") if part] or ["root"]
        ups = max(posixpath.normpath(name).split("/").count("..") for name in found)
        parts = (["_"] * ups + parts)[-ups - 1 :]
        for top in _numbered(parts[0]):
            place = "/".join((HEADERS, top, *parts[1:]))
            copies = {posixpath.normpath(f"{place}/{name}"): text for name, text in found.items()}
            is_free = self._header_folders.setdefault(top, folder) == folder
            if is_free and all(self.files.get(path, text) == text for path, text in copies.items()):
                self.files |= copies
                return place
        raise AssertionError("there is no last number")


def _leading_defines(text: bytes) -> tuple[dict[str, str], bytes]:
    defines, at = dict[str, str](), 0
    while (
        (line := _DEFINE.match(text, at))
        and line[0].isascii()
        and b"/*" not in line[2]
        and b"//" not in line[2]
    ):
        defines[line[1].decode()], at = line[2].strip().decode(), line.end()
    return defines, text[at:].lstrip()


def _option_keys(options: tuple[str, ...], is_linked: bool) -> Table:
    """Other vendors' compilers refuse a vendor's own options."""
    by_vendor: dict[str, list[str]] = defaultdict(list)
    for option in dict.fromkeys(options) if is_linked else options:
        by_vendor[
            next((name for start, name in _VENDOR_OPTIONS.items() if option.startswith(start)), "")
        ].append(option)
    general = shlex.join(by_vendor.pop("", []))
    return {
        "options": general,
        "target": {name: {"options": shlex.join(own)} for name, own in by_vendor.items()},
    }


def _number_or_text(value: str) -> int | str:
    return int(value) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) else value


def _numbered(name: str) -> Iterator[str]:
    name = names.escaped(name)
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))


def _holds_still(path: str, content: bytes) -> bool:
    try:
        return Path(path).read_bytes() == content
    except OSError:
        return False
