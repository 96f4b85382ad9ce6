"""Which files a project has, and which of them each source can reach through its includes.

A *path* is spelt as an include spelt it, since `link/..` is not `.`; a *name* is its normal form.
"""

import os
import posixpath
import re
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from clwatch.protocol import limits, settings
from clwatch.protocol.errors import UsageError
from clwatch.protocol.record import Record, sha256
from clwatch.protocol.settings import CONFIG_NAME
from clwatch.protocol.snapshot import Problem
from clwatch.sources import languages
from clwatch.sources.files import MIRROR_FOLDER, MIRRORED_HOSTS, Files, Unreadable
from clwatch.sources.includes import Mentions, mentions
from clwatch.sources.languages import ASSEMBLY, Assembly, suffix

_ONCE = re.compile(rb"#[ \t]*pragma[ \t]+once\b")
_DEEPEST = 100


class Seen(Record):
    """What was learnt from reading one file."""

    stamp: Hashable
    sha256: str
    size: int
    mentions: Mentions
    assembly: Assembly | None


def source_content(files: Files, path: str) -> bytes:
    """A file that cannot be read fails only the programs that really include it, and tells them why."""
    try:
        content = files.read(path)
    except Unreadable as error:
        return f"#error {' '.join(str(error).split())}\n".encode()
    # A worker's copy has no links, so a header with two names would be two files to `#pragma once`.
    if _ONCE.search(content) and (real := files.past_links(path)):
        return b'#include "%b"\n' % os.fsencode(real)
    return content


def look(files: Files, path: str, before: Seen | None) -> Seen | None:
    if (stamp := files.stamp(path)) is None:
        return None
    if before and before.stamp == stamp:
        return before
    content = source_content(files, path)
    sha = sha256(content)
    if before and before.sha256 == sha:
        return Seen(stamp, sha, before.size, before.mentions, before.assembly)
    if suffix(path) in ASSEMBLY:
        return Seen(stamp, sha, len(content), Mentions(), languages.assembly(content))
    return Seen(stamp, sha, len(content), mentions(content), None)


class Reach:
    """One look at the disk. `before` is what the last one saw, and spares reading what has not changed."""

    def __init__(self, root: Path, files: Files, before: dict[str, Seen | None]) -> None:
        self._root, self._files, self._before = root, files, before
        self.seen: dict[str, Seen | None] = {}
        """Every path that was looked for, found or not."""
        self.paths: dict[str, str] = {}
        """The path of each name that is in use."""
        self.folders: dict[str, bool] = {}
        """The folders that were walked, and whether everything below each was walked too."""
        self.nested: list[str] = []
        """Folders that are projects of their own."""
        self.problems: list[Problem] = []
        self.included: set[str] = set()
        """Names that some other file includes."""
        self._direct: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        self._pooled: set[object] = set()
        self._bytes = 0

    def hashes(self) -> dict[str, str]:
        return {name: self.found(path).sha256 for name, path in self.paths.items()}

    def name(self, path: str) -> str:
        name = posixpath.normpath(path)
        if name.startswith(("../", "/")):
            return Path(os.path.relpath(self._root / path, self._root)).as_posix()
        return name

    def walk(self, folder: str, exclude: tuple[str, ...], *, for_programs: bool) -> Iterator[str]:
        """The files of code. Nested projects have programs of their own, but an include may name their files."""
        prefix = "" if folder == "." else folder + "/"
        try:
            if folder.count("/") > _DEEPEST:
                raise Unreadable(f"{folder[:100]}... is nested deeper than the limit of {_DEEPEST} folders")
            entries = self._files.entries(folder)
        except Unreadable as error:
            if for_programs and posixpath.basename(folder) != "lost+found":
                self.problems.append(Problem(f"{error}; mend that, or `exclude` it"))
            return
        if not entries or ("pyvenv.cfg" in entries[0] and prefix):
            return
        files, folders = entries
        if for_programs and CONFIG_NAME in files and prefix:
            self.nested.append(folder)
            return
        yield from (prefix + name for name in sorted(files) if self._wanted(prefix, name, exclude))
        mirrored = self._files.entries(prefix + MIRRORED_HOSTS) if MIRROR_FOLDER in folders else None
        for name in sorted(set(folders).difference(mirrored[0] if mirrored else ())):
            if self._wanted(prefix, name, exclude, is_folder=True):
                yield from self.walk(prefix + name, exclude, for_programs=for_programs)
        self.folders[folder] = all(self.folders.get(prefix + name) for name in folders)

    def _wanted(self, prefix: str, name: str, exclude: tuple[str, ...], is_folder: bool = False) -> bool:
        if name.startswith(".") or not (is_folder or languages.is_code(name)):
            return False
        if not name.isprintable() and name != name.encode(errors="replace").decode():
            if not is_folder:
                self.problems.append(Problem(f"{prefix}{name!a}: the name is not UTF-8; rename it"))
            return False
        path = prefix + name + "/" * is_folder  # so that `old/**` covers the folder itself
        return not any(settings.matches(path, glob) for glob in exclude)

    def closure(self, start: Iterable[str], folders: tuple[str, ...]) -> dict[str, str]:
        reached: dict[str, str] = {}
        waiting = list(start)
        while waiting:
            path = waiting.pop()
            if (name := self.use(path)) in reached:
                continue
            reached[name] = path
            if (path, folders) not in self._direct:
                # Every candidate counts, since which one wins may differ from target to target.
                places = (posixpath.dirname(path), *folders)
                found = self._existing(places, self.found(path).mentions.includes)
                self.included.update(self.use(other) for other in found if self.use(other) != name)
                self._direct[path, folders] = found
            waiting += self._direct[path, folders]
        return reached

    def pool(self, folders: tuple[str, ...], guesses: list[str], exclude: tuple[str, ...]) -> None:
        """Brings into the snapshot all that a computed include might name: what a guess names, and all code in
        the search path and in the folders that guesses name, but for excluded folders."""
        guesses = [guess for guess in guesses if guess.strip("/") and (folders, guess) not in self._pooled]
        self._pooled.update((folders, guess) for guess in guesses)
        found = self._existing(folders, guesses)
        named = (posixpath.join(folder, posixpath.dirname(guess)) for folder in folders for guess in guesses)
        # Files are excluded for being no programs, which is no reason not to include them.
        skipped = tuple(f"{posixpath.normpath(glob).removesuffix('/**')}/*" for glob in exclude)
        for folder in map(posixpath.normpath, (*folders, *named, *guesses)):
            if folder not in self._pooled and folder != "/":
                self._pooled.add(folder)
                code = self.walk(folder, skipped, for_programs=False)
                found += (path for path in code if suffix(path) not in ASSEMBLY and self.look(path))
        reached = self.closure(found, folders).values()
        if further := [guess for path in reached for guess in self.guesses(path)]:
            self.pool(folders, further, exclude)

    def guesses(self, path: str) -> list[str]:
        """What one file's macros and computed includes might name, as such and beside that file."""
        said = self.found(path).mentions
        beside = [posixpath.join(posixpath.dirname(path), guess) for guess in said.guesses]
        return [*said.guesses, *beside, *([path] if said.computed else [])]

    def _existing(self, folders: Iterable[str], names: Iterable[str]) -> list[str]:
        paths = (
            posixpath.join("" if folder == "." else folder, name) for folder in folders for name in names
        )
        return [path for path in dict.fromkeys(paths) if self.look(path)]

    def look(self, path: str) -> Seen | None:
        if path not in self.seen:
            self.seen[path] = look(self._files, path, self._before.get(path))
        return self.seen[path]

    def found(self, path: str) -> Seen:
        seen = self.seen[path]
        assert seen
        return seen

    def use(self, path: str) -> str:
        name = self.name(path)
        if name not in self.paths:
            self.paths[name] = path
            self._bytes += self.found(path).size
            if len(self.paths) > limits.PROJECT_FILES or self._bytes > limits.PROJECT_BYTES:
                raise UsageError(
                    f"{self._root} has more than {limits.PROJECT_FILES} source files or "
                    f"{limits.PROJECT_BYTES // limits.MIB} MiB of them; name a smaller folder, or use `exclude`"
                )
        elif self.found(self.paths[name]).sha256 != self.found(path).sha256:
            raise UsageError(
                f"{path} and {self.paths[name]} are different files only because `..` follows a symbolic "
                "link; include one of them by another path"
            )
        return name
