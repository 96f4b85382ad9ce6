"""Finds the user's own files in the text that a host gave its driver."""

import codecs
import contextlib
import os
from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from clwatch.capturing.folder import MANIFEST
from clwatch.languages import is_code, lexer, suffix
from clwatch.protocol import limits
from clwatch.sources import git
from clwatch.sources.files import MIRROR_FOLDER

_MOST_ENTRIES = 100_000  # looked at below each root, the nearest first
_SHORTEST = 24  # bytes; a shorter file may be in a text by chance
_FURTHER_SUFFIXES = (".ocl", ".clc", ".c", ".in", ".spv", ".bin")
_NOT_OWN = ("pyvenv.cfg", "conda-meta", MANIFEST, MIRROR_FOLDER)  # a folder that holds one of these
_INSTALLED = {"site-packages", "dist-packages", "node_modules"}
_SYSTEM = ("/usr", "/opt", "/bin", "/sbin", "/nix", "/snap")


class OwnFiles:
    """Those in the git repository, or else the folder, of the working folder and of each file in the command."""

    def __init__(self, command: Iterable[str]) -> None:
        named = [Path(word).resolve().parent for word in command if os.path.isfile(word)]
        named = [
            one
            for one in named
            if not any(map(one.is_relative_to, _SYSTEM)) and not _is_installed(one, Path("/"))
        ]
        roots = (git.repository(folder) or folder for folder in (Path.cwd(), *named))
        self._roots = [root for root in dict.fromkeys(roots) if root != root.parent]

    def holds(self, path: str) -> bool:
        real = Path(os.path.realpath(path))
        return path.isprintable() and any(
            real.is_relative_to(root) and not _is_installed(real, root) for root in self._roots
        )

    def equal_to(self, content: bytes) -> Path | None:
        return next(
            (path for path, size in self._sizes.items() if size == len(content) and _read(path) == content),
            None,
        )

    def pieces(self, text: bytes) -> list[Path | bytes]:
        """The text as a row of files, and of whatever the host put between them. Each starts a line."""
        rest, lines = _tidied(text), _lines(text)
        code = lexer.without_comments(rest)
        found: dict[int, tuple[int, Path]] = {}
        for path, own in self._texts.items():
            at = rest.find(own) if own.partition(b"\n")[0].strip() in lines else -1
            while at >= 0:
                end = at + len(own)
                is_free = all(end <= start or stop <= at for start, (stop, _) in found.items())
                if is_free and _stands_alone(rest, at, end) and code[at:end] == lexer.without_comments(own):
                    found[at] = end, path
                at = rest.find(own, end)
        if not found:
            return [text]
        pieces: list[Path | bytes] = []
        at = 0
        for start, (end, path) in sorted(found.items()):
            pieces += (rest[at:start], path)
            at = end
        return [one for one in (*pieces, rest[at:]) if isinstance(one, Path) or one.strip()]

    def resembled_by(self, text: bytes) -> list[Path]:
        """The files of which the text has more than half of the lines."""
        lines = _lines(text)
        telling = (
            (path, {line for line in _lines(own) if len(line) > 3}) for path, own in self._texts.items()
        )
        return [path for path, own in telling if 2 * len(own & lines) > len(own)]

    @cached_property
    def _texts(self) -> dict[Path, bytes]:
        """The longest first. Of equal files the oldest counts, since a build makes copies."""
        first: dict[bytes, Path] = {}
        for path in (path for path in self._sizes if suffix(path.name) not in (".spv", ".bin")):
            if (
                len(text := _tidied(lexer.unwrapped(_read(path).removeprefix(codecs.BOM_UTF8))).strip())
                >= _SHORTEST
            ):
                first.setdefault(text, path)
        return {first[text]: text for text in sorted(first, key=len, reverse=True)}

    @cached_property
    def _sizes(self) -> dict[Path, int]:
        found = {}
        for path in (path for root in self._roots for path in _walk(root)):
            with contextlib.suppress(OSError):
                if (info := path.stat()).st_size <= limits.SOURCE_BYTES:
                    found[path] = info
        return {path: found[path].st_size for path in sorted(found, key=lambda path: found[path].st_mtime_ns)}


def _walk(root: Path) -> Iterator[Path]:
    waiting, left = deque([root]), _MOST_ENTRIES
    while waiting and left > 0:
        folder = waiting.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = list(listing)
            left -= len(entries)
            if folder != root and any(entry.name in _NOT_OWN for entry in entries):
                continue
            for entry in entries:
                if entry.name.startswith(".") or entry.name in _INSTALLED or not entry.name.isprintable():
                    continue
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(Path(entry))
                elif (is_code(entry.name) or suffix(entry.name) in _FURTHER_SUFFIXES) and entry.is_file():
                    yield Path(entry)


def _is_installed(path: Path, root: Path) -> bool:
    below = (folder for folder in (path, *path.parents) if root in folder.parents)
    return any(
        one.name in _INSTALLED or any(os.path.exists(one / mark) for mark in _NOT_OWN) for one in below
    )


def _stands_alone(text: bytes, start: int, end: int) -> bool:
    before, after = text[text.rfind(b"\n", 0, start) + 1 : start], text[end : end + 200].partition(b"\n")[0]
    return not (before.strip() or after.strip() or text[:start].rstrip().endswith(b"\\"))


def _tidied(text: bytes) -> bytes:
    """As a host reads a file in text mode."""
    return text.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")


def _lines(text: bytes) -> set[bytes]:
    return set(map(bytes.strip, _tidied(text).splitlines()))


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return b""
