"""Files as they were saved, which is what results speak of, and as they are in the editor now."""

import codecs
import os
import re
from collections.abc import Mapping
from functools import cached_property

from lsprotocol import types as lsp
from pygls.uris import from_fs_path
from pygls.workspace import Workspace

from clwatch.diff.alignment import common_lines
from clwatch.protocol.record import sha256

_LINE_END = re.compile(r"\r\n|\r|\n")  # str.splitlines also splits at form feeds, which editors do not
_TOKEN = re.compile(r'"[^"]*"|<[\w./-]+>|\w+|\S')


class Text:
    """One file, as saved and as edited. Lines are numbered from 0."""

    def __init__(self, path: str, uri: str | None, workspace: Workspace) -> None:
        self.path, self._open, self._workspace = path, uri, workspace
        self.uri = uri or from_fs_path(path) or path

    @cached_property
    def _content(self) -> bytes:
        try:
            with open(self.path, "rb") as file:
                return file.read()
        except OSError:
            return b""

    @cached_property
    def _saved(self) -> list[bytes]:
        return self._content.removeprefix(codecs.BOM_UTF8).splitlines()

    @cached_property
    def open_sha256(self) -> str | None:
        """Of what is saved, if the file is open."""
        return sha256(self._content) if self._open else None

    @cached_property
    def _saved_lines(self) -> list[str]:
        return [line.decode(errors="replace") for line in self._saved]

    @cached_property
    def lines(self) -> list[str]:
        if not self._open:
            return self._saved_lines
        lines = _LINE_END.split(self._workspace.get_text_document(self._open).source)
        return lines if lines[-1] else lines[:-1]

    @cached_property
    def _moved(self) -> dict[int, int]:
        """From saved lines to present ones. Lines that were edited where they stand keep their place."""
        old, new = self._saved_lines, self.lines
        moved: dict[int, int] = {}
        i = j = 0
        for x, y in (*(common_lines(old, new) if old != new else ()), (len(old), len(new))):
            if x - i == y - j:
                moved.update(zip(range(i, x), range(j, y), strict=True))
            moved[x], i, j = y, x + 1, y + 1
        return moved

    def present(self, saved: int) -> int:
        """Where a saved line is now, or the nearest above it that is left."""
        found = next(
            (self._moved[n] for n in range(min(saved, len(self._saved)), -1, -1) if n in self._moved), 0
        )
        return max(0, min(found, len(self.lines) - 1))

    def saved(self, present: int) -> int | None:
        """None for a line that has not been saved yet."""
        return next((old for old, new in self._moved.items() if new == present), None)

    def find(self, pattern: str, near: int = 0) -> int | None:
        matching = (n for n, line in enumerate(self.lines) if re.search(pattern, line))
        return min(matching, key=lambda n: abs(n - near), default=None)

    def span(self, saved: int, column: int | None) -> lsp.Range:
        """The token at a compiler's column, which counts bytes from 1. With no column, the whole line."""
        number = self.present(saved)
        if not column or saved >= len(self._saved) or not self.lines:
            return self.whole(number)
        line = self.lines[number]
        start = min(len(self._saved[saved][: column - 1].decode(errors="replace")), len(line))
        token = _TOKEN.match(line, start)
        return self._range(number, start, token.end() if token else start)

    def whole(self, number: int) -> lsp.Range:
        line = self.lines[number] if number < len(self.lines) else ""
        return self._range(number, len(line) - len(line.lstrip()), len(line))

    def _range(self, number: int, start: int, end: int) -> lsp.Range:
        line = self.lines[number] if number < len(self.lines) else ""
        units = self._workspace.position_codec.client_num_units
        return lsp.Range(lsp.Position(number, units(line[:start])), lsp.Position(number, units(line[:end])))


class Texts:
    """The files of one answer, each read once. An editor may know a file by a path with links in it."""

    def __init__(self, uris: Mapping[str, str], workspace: Workspace) -> None:
        self._uris, self._workspace = uris, workspace
        self._texts: dict[str, Text] = {}

    def __getitem__(self, path: str) -> Text:
        if path not in self._texts:
            real = os.path.realpath(path)
            self._texts[path] = self._texts.get(real) or Text(real, self._uris.get(real), self._workspace)
            self._texts[real] = self._texts[path]
        return self._texts[path]
