"""What git knows of a project: its repository, its commit, and its files at another revision."""

import os
import posixpath
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path

from clwatch.protocol import limits
from clwatch.protocol.errors import UsageError
from clwatch.sources.files import Disk, Fence, Unreadable, check_size


def repository(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if os.path.exists(parent / ".git")), None)


def commit(top: Path) -> str | None:
    """Runs git only when HEAD has moved, since this is asked on every save."""
    try:
        folder = _git_folder(top)
        return _head(top, tuple(os.stat(path).st_mtime_ns for path in (folder, folder / "logs/HEAD")))
    except (OSError, UsageError):
        return None


@lru_cache(maxsize=64)
def _git_folder(top: Path) -> Path:
    if (top / ".git").is_dir():
        return top / ".git"
    return Path(os.fsdecode(_git(top, "rev-parse", "--absolute-git-dir").strip()))


@lru_cache(maxsize=64)
def _head(top: Path, _stamp: tuple[int, ...]) -> str | None:
    try:
        return _git(top, "rev-parse", "--verify", "HEAD").decode().strip()
    except UsageError:
        return None


def _git(folder: Path, *arguments: str) -> bytes:
    import subprocess

    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, stdin=subprocess.DEVNULL
        )
    except OSError as error:
        raise UsageError(f"cannot run git: {error.strerror}") from None
    if done.returncode:
        raise UsageError(done.stderr.decode(errors="replace").strip().removeprefix("fatal: "))
    return done.stdout


class GitRevision:
    """The project's files as they were committed. Those outside the repository are read from the disk."""

    def __init__(self, root: Path, ref: str, fence: Fence | None) -> None:
        if not (top := repository(root)):
            raise UsageError(f"--baseline {ref}: {root} is not in a git repository")
        try:
            sha = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
            listing = _git(top, "ls-tree", "-r", "-l", "-z", sha).decode(errors="replace")
        except UsageError as error:
            raise UsageError(f"--baseline {ref}: git knows no such revision ({error})") from None
        self.commit = sha
        self._root, self._top, self._disk = root, top, Disk(root, fence)
        self._blobs: dict[str, tuple[str, int]] = {}
        self._folders: dict[str, tuple[set[str], set[str]]] = {}
        self._submodules: list[str] = []
        for line in filter(None, listing.split("\0")):
            about, _, path = line.partition("\t")
            _, kind, blob, size = about.split()
            if kind != "blob":
                self._submodules.append(path + "/")
                continue
            self._blobs[path] = (blob, int(size))
            inside = 0
            while path:
                path, name = posixpath.split(path)
                self._folders.setdefault(path or ".", (set(), set()))[inside].add(name)
                inside = 1

    def stamp(self, path: str) -> Hashable | None:
        name = self._tracked(path)
        return self._disk.stamp(path) if name is None else self._blobs.get(name)

    def read(self, path: str, largest: int = limits.SOURCE_BYTES) -> bytes:
        if (name := self._tracked(path)) is None:
            return self._disk.read(path, largest)
        if name not in self._blobs:
            raise Unreadable(f"{path} is not in the commit {self.commit[:12]}")
        check_size(path, self._blobs[name][1], largest)
        return _git(self._top, "cat-file", "blob", self._blobs[name][0])

    def entries(self, folder: str) -> tuple[list[str], list[str]] | None:
        if (name := self._tracked(folder)) is None:
            return self._disk.entries(folder)
        found = self._folders.get(name)
        return (list(found[0]), list(found[1])) if found else None

    def past_links(self, path: str) -> str | None:
        return self._disk.past_links(path)

    def _tracked(self, path: str) -> str | None:
        """The path within the repository, following links as they lead today."""
        real = Path(os.path.realpath(self._root / path))
        if not real.is_relative_to(self._top):
            return None
        name = real.relative_to(self._top).as_posix()
        return None if f"{name}/".startswith(tuple(self._submodules)) else name
