"""Brings into a snapshot every file that a computed include may name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator

from clwatch.languages import EDITABLE_SUFFIXES, suffix
from clwatch.sources.reach import Reach


class ComputedIncludes:
    """All programs share one table of macros, since each is given every file of the snapshot."""

    def __init__(self, reach: Reach, exclude: tuple[str, ...]) -> None:
        self._reach = reach
        # Files are excluded for being no programs, which is no reason not to include them.
        self._skipped = tuple(f"{posixpath.normpath(glob).removesuffix('/**')}/*" for glob in exclude)
        self._paths: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)  # by search path, then name
        self._defines: dict[bytes, None] = {}
        self._walked = {"/"}

    def add(self, paths: Iterable[str], folders: tuple[str, ...], defines: list[bytes]) -> None:
        """One program's files, search path and definitions."""
        self._paths[folders] |= {self._reach.name(path): path for path in paths}
        self._defines |= dict.fromkeys(defines)

    def follow(self) -> None:
        """A header that is found may define more macros, so this goes on until no new file comes."""
        reach, is_growing = self._reach, bool(self._paths)
        while is_growing:
            from clwatch.languages.macros import Macros  # few projects compute an include

            lines = {
                path: reach.macro_lines(path) for known in self._paths.values() for path in known.values()
            }
            defined = (rest for own in lines.values() for directive, rest in own if directive == b"define")
            macros, is_growing = Macros((*self._defines, *defined)), False
            for folders, known in self._paths.items():
                askers: dict[tuple[str, bytes, bytes], str] = {}  # one for each folder that holds the line
                for path in known.values():
                    folder = posixpath.dirname(path)
                    askers |= {(folder, *line): path for line in lines[path] if line[0] != b"define"}
                found = list(self._code_in(folders))
                for (_, directive, rest), path in askers.items():
                    found += self._named(path, macros.names(directive, rest), folders)
                new = {
                    name: path for name, path in reach.closure(found, folders).items() if name not in known
                }
                known |= new
                is_growing = is_growing or bool(new)

    def _named(self, includer: str, found: list[bytes], folders: tuple[str, ...]) -> Iterator[str]:
        names = [name.decode(errors="replace") for name in found if b"\0" not in name]
        self._reach.included.update(map(posixpath.basename, names))
        yield from self._reach.candidates(includer, names, folders)
        places = (posixpath.dirname(includer), *folders)
        yield from self._code_in(
            posixpath.join(place, posixpath.dirname(name)) for name in names for place in places
        )

    def _code_in(self, folders: Iterable[str]) -> Iterator[str]:
        """For a name that is made with one of the compiler's own macros, which are not known here."""
        for folder in map(posixpath.normpath, folders):
            if folder not in self._walked:
                self._walked.add(folder)
                code = self._reach.walk(folder, self._skipped, for_programs=False)
                yield from (
                    path for path in code if suffix(path) not in EDITABLE_SUFFIXES and self._reach.look(path)
                )
