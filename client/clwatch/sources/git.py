"""What git knows of a project: its repository, its commit, and its files at another revision."""

import contextlib
import itertools
import os
import posixpath
from collections.abc import Hashable
from functools import lru_cache
from pathlib import Path

from clwatch.protocol import limits
from clwatch.protocol.errors import UsageError
from clwatch.protocol.record import Record
from clwatch.sources.files import Disk, Fence, Unreadable, check_size

_FOLDER, _LINK, _SUBMODULE = "040000", "120000", "160000"  # git's modes
_MOST_LINKS = 40  # as in Linux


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


class _Node(Record):
    mode: str
    sha: str
    size: int = 0


class _Commit:
    """The files of one commit of one repository, by their paths in it."""

    def __init__(self, git_folder: Path, sha: str) -> None:
        self.folder, self.sha = git_folder, sha
        self.nodes = {"": _Node(_FOLDER, sha)}
        self.children: dict[str, list[str]] = {}
        listing = _git(git_folder, "ls-tree", "-r", "-t", "-l", "-z", "--full-tree", sha)
        for line in filter(None, os.fsdecode(listing).split("\0")):
            about, _, path = line.partition("\t")
            mode, _, its_sha, size = about.split()
            self.nodes[path] = _Node(mode, its_sha, int(size) if size.isdigit() else 0)
            self.children.setdefault(posixpath.dirname(path), []).append(path)
        self._submodules: dict[str, _Commit] = {}

    def submodule(self, path: str) -> "_Commit":
        """It may have been moved or removed since, so every repository that git keeps for one is asked."""
        if path not in self._submodules:
            sha = self.nodes[path].sha
            own = Path(os.fsdecode(_git(self.folder, "rev-parse", "--absolute-git-dir").strip()))
            kept = (head.parent for head in own.glob("modules/**/HEAD") if (head.parent / "objects").is_dir())
            for folder in itertools.chain([self.folder / path], kept):
                with contextlib.suppress(UsageError):
                    self._submodules[path] = _Commit(folder, sha)
                    break
            else:
                raise Unreadable(
                    f"the submodule {path} lacks the commit {sha[:12]}; run `git submodule update --init`, "
                    "or `git fetch` in it"
                )
        return self._submodules[path]


class GitRevision:
    """The project's files, links and submodules as they were committed. What lies outside the repository
    is read from the disk, and so is what git ignores, such as a generated header."""

    def __init__(self, root: Path, ref: str, fence: Fence | None) -> None:
        if not (top := repository(root)):
            raise UsageError(f"--baseline {ref}: {root} is not in a git repository")
        try:
            sha = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
            self._commit = _Commit(top, sha)
        except UsageError as error:
            raise UsageError(f"--baseline {ref}: git knows no such revision ({error})") from None
        self._root, self._top, self._fence, self._disk = root, top, fence, Disk(root, fence)
        self._targets: dict[str, str] = {}
        self._ignored: dict[Path, bool] = {}

    def stamp(self, path: str) -> Hashable | None:
        try:
            real, commit, name = self._resolved(path)
        except Unreadable:
            return path  # `read` says why
        if not commit:
            return self._disk.stamp(str(real) + "/" * path.endswith("/"))
        node = commit.nodes.get(name)
        return node if node and (node.mode != _FOLDER or path.endswith("/")) else None

    def read(self, path: str, largest: int = limits.SOURCE_BYTES) -> bytes:
        real, commit, name = self._resolved(path)
        if not commit:
            return self._disk.read(str(real), largest)
        if name not in commit.nodes or commit.nodes[name].mode == _FOLDER:
            raise Unreadable(f"{path} is not in the commit {commit.sha[:12]}")
        if self._fence and not self._admits(real):
            raise Unreadable(f"{path} is {self._fence.reason}")
        check_size(path, commit.nodes[name].size, largest)
        try:  # as a checkout would write it, which for Git LFS is the file and not its pointer
            content = _git(commit.folder, "cat-file", "--filters", f"--path={name}", commit.nodes[name].sha)
        except UsageError as error:
            raise Unreadable(f"cannot read {path} from git: {error}") from None
        check_size(path, len(content), largest)
        return content

    def entries(self, folder: str) -> tuple[list[str], list[str]] | None:
        real, commit, name = self._resolved(folder)
        if not commit:
            return self._disk.entries(str(real))
        if name not in commit.nodes or commit.nodes[name].mode != _FOLDER:
            return None
        found: tuple[list[str], list[str]] = ([], [])
        for path in commit.children.get(name, ()):
            found[commit.nodes[path].mode in (_FOLDER, _SUBMODULE)].append(posixpath.basename(path))
        return found

    def past_links(self, path: str) -> str | None:
        spelt, name = posixpath.split(path)
        try:
            folder, real = self._resolved(spelt)[0], self._resolved(path)[0]
        except Unreadable:
            return None
        is_followed = real != Path(os.path.normpath(folder / name)) and self._admits(real)
        return Path(os.path.relpath(real, folder)).as_posix() if is_followed else None

    def _admits(self, real: Path) -> bool:
        return not self._fence or any(map(real.is_relative_to, self._fence.folders))

    def _resolved(self, path: str) -> tuple[Path, _Commit | None, str]:
        """Follows links as they led then. Gives the real path and, in the repository, its commit and name there."""
        waiting, links = list(reversed((self._root / path).parts)), 0
        real, commit, name = Path(), None, ""
        while waiting:
            real = real.parent if (part := waiting.pop()) == ".." else real / part
            commit, name = self._place(real)
            if (target := self._link(real, commit, name)) is not None:
                if (links := links + 1) > _MOST_LINKS:
                    raise Unreadable(f"cannot read {path}: its symbolic links go in a circle")
                real = real.parent
                waiting += reversed(Path(target).parts or (".",))
        if commit and name not in commit.nodes and os.path.isfile(real) and self._is_ignored(real):
            return real, None, ""
        return real, commit, name

    def _is_ignored(self, file: Path) -> bool:
        if file not in self._ignored:
            listed = (
                "ls-files",
                "--others",
                "--ignored",
                "--exclude-standard",
                "--",
                f":(literal){file.name}",
            )
            self._ignored[file] = bool(_git(file.parent, *listed))
        return self._ignored[file]

    def _place(self, real: Path) -> tuple[_Commit | None, str]:
        if not real.is_relative_to(self._top):
            return None, ""
        commit, name = self._commit, ""
        for part in real.relative_to(self._top).parts:
            name = posixpath.join(name, part)
            if (node := commit.nodes.get(name)) and node.mode == _SUBMODULE:
                commit, name = commit.submodule(name), ""
        return commit, name

    def _link(self, real: Path, commit: _Commit | None, name: str) -> str | None:
        if not commit:
            return os.readlink(real) if os.path.islink(real) else None
        if not (node := commit.nodes.get(name)) or node.mode != _LINK:
            return None
        if node.sha not in self._targets:
            self._targets[node.sha] = os.fsdecode(_git(commit.folder, "cat-file", "blob", node.sha))
        return self._targets[node.sha]
