"""One look at a project: which files are programs, and which files each may read."""

import os
import posixpath
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path

from clwatch.protocol import limits, settings
from clwatch.protocol.errors import UsageError, suggest
from clwatch.protocol.record import Record, sha256
from clwatch.protocol.settings import CONFIG_NAME, Config, Request
from clwatch.protocol.snapshot import Problem, Program
from clwatch.sources import languages
from clwatch.sources.files import MIRROR_FOLDER, MIRRORED_HOSTS, Files, Unreadable
from clwatch.sources.includes import Mentions, mentions
from clwatch.sources.languages import ASSEMBLY, HEADERS, SOURCES, suffix


class Seen(Record):
    """What was learnt from reading one file."""

    stamp: Hashable
    sha256: str
    size: int
    mentions: Mentions
    target: str | None


def source_content(files: Files, path: str) -> bytes:
    """A file that cannot be read fails only the programs that really include it, and tells them why."""
    try:
        return files.read(path)
    except Unreadable as error:
        return f"#error {' '.join(str(error).split())}\n".encode()


def look(files: Files, path: str, before: Seen | None) -> Seen | None:
    if (stamp := files.stamp(path)) is None:
        return None
    if before and before.stamp == stamp:
        return before
    content = source_content(files, path)
    sha = sha256(content)
    if before and before.sha256 == sha:
        return Seen(stamp, sha, before.size, before.mentions, before.target)
    if suffix(path) in ASSEMBLY:
        return Seen(stamp, sha, len(content), Mentions(), languages.assembly_target(content))
    return Seen(stamp, sha, len(content), mentions(content), None)


class Scan:
    """A *path* is spelt as an include spelt it, since `link/..` is not `.`; a *name* is its normal form."""

    def __init__(
        self, root: Path, request: Request, config: Config, files: Files, before: dict[str, Seen | None]
    ) -> None:
        self._root, self._request, self._files, self._before = root, request, files, before
        self.seen: dict[str, Seen | None] = {}
        """Every path that was looked for, found or not."""
        self.paths: dict[str, str] = {}
        """The path of each name that is in use."""
        self.folders: dict[str, bool] = {}
        """The folders that were walked, and whether everything below each was walked too."""
        self.nested: list[str] = []
        """Folders that are projects of their own."""
        self.problems: list[Problem] = []
        self.programs: dict[str, Program] = {}
        self.config = config
        self._included: set[str] = set()
        self._direct: dict[tuple[str, tuple[str, ...]], list[str]] = {}
        self._pooled: set[object] = set()
        self._bytes = 0

    def run(self) -> None:
        joined = {name: table.sources for name, table in self.config.programs.items() if table.sources}
        parts = {posixpath.normpath(source) for sources in joined.values() for source in sources}
        for name, sources in joined.items():
            self._add_joined(name, tuple(map(posixpath.normpath, sources)))
        alone = [name for name in self._selected() if name not in parts and self._add_file(name)]
        for name in alone:
            is_included = name in self._included or posixpath.basename(name) in self._included
            if is_included and not self._found(name).mentions.kernel:
                del self.programs[name]
        self._check_tables(joined.keys())

    def hashes(self) -> dict[str, str]:
        return {name: self._found(path).sha256 for name, path in self.paths.items()}

    def name(self, path: str) -> str:
        name = posixpath.normpath(path)
        if name.startswith(("../", "/")):
            return Path(os.path.relpath(self._root / path, self._root)).as_posix()
        return name

    def _selected(self) -> list[str]:
        found: dict[str, None] = {}
        for path in self._request.paths:
            if self._files.entries(path) is not None:
                code = self._walk(path, selecting=True)
                found.update((name, None) for name in code if suffix(name) not in HEADERS)
            elif self._look(path):
                found[path] = None
            else:
                self.problems.append(Problem(f"{self._root / path}: no such file or folder"))
        return list(found)

    def _walk(self, folder: str, *, selecting: bool) -> Iterator[str]:
        files, folders = self._files.entries(folder) or ([], [])
        if "pyvenv.cfg" in files and folder != ".":
            return
        if selecting and CONFIG_NAME in files and folder != ".":
            self.nested.append(folder)
            return
        prefix = "" if folder == "." else folder + "/"
        yield from (prefix + name for name in sorted(files) if self._wanted(prefix, name, selecting))
        mirrored = self._files.entries(prefix + MIRRORED_HOSTS) if MIRROR_FOLDER in folders else None
        for name in sorted(set(folders).difference(mirrored[0] if mirrored else ())):
            if self._wanted(prefix, name, selecting, is_folder=True):
                yield from self._walk(prefix + name, selecting=selecting)
        self.folders[folder] = all(self.folders.get(prefix + name) for name in folders)

    def _wanted(self, prefix: str, name: str, selecting: bool, is_folder: bool = False) -> bool:
        if name.startswith(".") or not (is_folder or languages.is_code(name)):
            return False
        if not name.isprintable() and name != name.encode(errors="replace").decode():
            if not is_folder:
                self.problems.append(Problem(f"{prefix}{name!a}: the name is not UTF-8; rename it"))
            return False
        return not (selecting and any(settings.matches(prefix + name, glob) for glob in self.config.exclude))

    def _add_joined(self, name: str, sources: tuple[str, ...]) -> None:
        if not any(map(self._request.covers, sources)) and "." not in self._request.paths:
            return
        if absent := next((source for source in sources if not self._look(source)), None):
            self._complain(f"programs.{name}.sources: there is no file {absent}")
        else:
            self._add_source(name, sources)

    def _add_file(self, name: str) -> bool:
        """Whether an OpenCL program was added."""
        if not (seen := self._look(name)):
            return False
        if suffix(name) not in ASSEMBLY:
            self._add_source(name, (name,))
            return True
        if seen.target:
            self._use(name)
            self.programs[name] = Program(ASSEMBLY[suffix(name)], (name,), (name,), target=seen.target)
        elif name in self._request.paths:
            self.problems.append(Problem(f"{name} names no target; start from what `clwatch edit` writes"))
        return False

    def _add_source(self, name: str, sources: tuple[str, ...]) -> None:
        tables = settings.program_tables(self.config, name)
        flags = settings.flags_for(self.config, self._request, tables, None)
        folders = settings.search_path(sources, flags)
        reads = self._closure(sources, folders)
        open_ended = any(self._found(path).mentions.computed for path in reads.values())
        if open_ended:
            values = [value.strip('"<>') for values in flags.defines.values() for value in values]
            guesses = [guess for path in reads.values() for guess in self._found(path).mentions.guesses]
            self._included.update(posixpath.basename(guess) for guess in (*guesses, *values))
            self._pool(folders, [*guesses, *values])
        language = SOURCES.get(suffix(sources[-1]), "opencl")
        self.programs[name] = Program(language, tuple(map(self._use, sources)), tuple(reads), open_ended)

    def _closure(self, start: Iterable[str], folders: tuple[str, ...]) -> dict[str, str]:
        reached: dict[str, str] = {}
        waiting = list(start)
        while waiting:
            path = waiting.pop()
            if (name := self._use(path)) in reached:
                continue
            reached[name] = path
            if (path, folders) not in self._direct:
                # Every candidate counts, since which one wins may differ from target to target.
                places = (posixpath.dirname(path), *folders)
                found = self._existing(places, self._found(path).mentions.includes)
                self._included.update(self._use(other) for other in found if self._use(other) != name)
                self._direct[path, folders] = found
            waiting += self._direct[path, folders]
        return reached

    def _pool(self, folders: tuple[str, ...], guesses: list[str]) -> None:
        """Brings into the snapshot all that a computed include might name."""
        guesses = [guess for guess in guesses if guess and (folders, guess) not in self._pooled]
        self._pooled.update((folders, guess) for guess in guesses)
        found = self._existing(folders, guesses)
        for folder in (*folders, *(posixpath.normpath(guess) for guess in guesses if guess.strip("/"))):
            if folder not in self._pooled:
                self._pooled.add(folder)
                code = self._walk(folder, selecting=False)
                found += (path for path in code if suffix(path) not in ASSEMBLY and self._look(path))
        reached = self._closure(found, folders).values()
        if further := [guess for path in reached for guess in self._found(path).mentions.guesses]:
            self._pool(folders, further)

    def _existing(self, folders: Iterable[str], names: Iterable[str]) -> list[str]:
        paths = (
            posixpath.join("" if folder == "." else folder, name) for folder in folders for name in names
        )
        return [path for path in dict.fromkeys(paths) if self._look(path)]

    def _look(self, path: str) -> Seen | None:
        if path not in self.seen:
            self.seen[path] = look(self._files, path, self._before.get(path))
        return self.seen[path]

    def _found(self, path: str) -> Seen:
        seen = self.seen[path]
        assert seen
        return seen

    def _use(self, path: str) -> str:
        name = self.name(path)
        if name not in self.paths:
            self.paths[name] = path
            self._bytes += self._found(path).size
            if len(self.paths) > limits.PROJECT_FILES or self._bytes > limits.PROJECT_BYTES:
                raise UsageError(
                    f"{self._root} has more than {limits.PROJECT_FILES} source files or "
                    f"{limits.PROJECT_BYTES // limits.MIB} MiB of them; name a smaller folder, or use `exclude`"
                )
        elif self._found(self.paths[name]).sha256 != self._found(path).sha256:
            raise UsageError(
                f"{path} and {self.paths[name]} are different files only because `..` follows a symbolic "
                "link; include one of them by another path"
            )
        return name

    def _check_tables(self, joined: Iterable[str]) -> None:
        """A table for a file that does not exist would silently do nothing."""
        for name in self.config.programs.keys() - joined:
            path = posixpath.normpath(name)
            is_glob = any(character in name for character in "*?[")
            if not is_glob and not self._look(path) and self._files.entries(path) is None:
                hint = suggest(name, self.programs) or "; name a file, or give it `sources`"
                self._complain(f"programs.{name}: there is no such file{hint}")

    def _complain(self, message: str) -> None:
        self.problems.append(Problem(f"{self._root / CONFIG_NAME}: {message}"))
