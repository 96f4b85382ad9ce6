"""Reading a project's files, inside the fence."""

import os
import stat
import time
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Protocol

from clwatch.protocol import limits
from clwatch.protocol.errors import UsageError
from clwatch.protocol.record import Record

MIRROR_FOLDER = ".clwatch"
MIRRORED_HOSTS = f"{MIRROR_FOLDER}/hosts"
"""Names the folders beside it that hold results, and so are never sources."""
_RACY_NS = 2_000_000_000


class Unreadable(UsageError):
    """The file is there, but cannot or may not be read."""


class Fence(Record):
    """The folders whose files may be read. Checked after symbolic links are resolved."""

    folders: tuple[Path, ...]
    reason: str
    """Completes "this file is ..."."""

    @staticmethod
    def around(folders: Iterable[str | Path], reason: str) -> "Fence":
        return Fence(tuple(Path(os.path.realpath(folder)) for folder in folders), reason)

    def admits(self, path: str | Path) -> bool:
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(folder) for folder in self.folders)


class Files(Protocol):
    """Paths are relative to the project, and may pass through symbolic links."""

    def stamp(self, path: str) -> Hashable | None:
        """Equal to an earlier one only if the content is too. None if there is no such file.

        A path that ends with a slash stands for a folder or a link, and has a stamp if that exists.
        """

    def read(self, path: str, largest: int = limits.SOURCE_BYTES) -> bytes:
        """Raises Unreadable."""

    def entries(self, folder: str) -> tuple[list[str], list[str]] | None:
        """The names of the files and of the real folders in it. None if there is no such folder.

        Raises Unreadable.
        """

    def past_links(self, path: str) -> str | None:
        """If `path` is a symbolic link that stays inside the fence, where it ends, from its own folder."""


class Disk:
    def __init__(self, root: Path, fence: Fence | None, texts: Mapping[str, bytes] | None = None) -> None:
        """`texts` are files that exist only in memory."""
        self._root = str(root)
        self._fence = fence
        self._texts = texts or {}

    def stamp(self, path: str) -> Hashable | None:
        if path in self._texts:
            return self._texts[path]
        if path.endswith("/"):
            return object() if os.path.exists(os.path.join(self._root, path[:-1])) else None
        try:
            info = os.stat(os.path.join(self._root, path))
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(info.st_mode):
            return None
        # A file written just now can be written again within the same tick of a coarse clock.
        fresh = abs(time.time_ns() - info.st_ctime_ns) < _RACY_NS
        return object() if fresh else (info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns)

    def read(self, path: str, largest: int = limits.SOURCE_BYTES) -> bytes:
        if path in self._texts:
            check_size(path, len(self._texts[path]), largest)
            return self._texts[path]
        whole = os.path.join(self._root, path)
        try:
            with open(whole, "rb", opener=_without_waiting) as file:
                # Asked after opening, and of the open file, so that swapping a link in between gains nothing.
                info = os.fstat(file.fileno())
                if self._fence:
                    real = os.path.realpath(whole)
                    if not (self._fence.admits(real) and os.path.samestat(info, os.lstat(real))):
                        raise Unreadable(f"{path} is {self._fence.reason}")
                check_size(path, info.st_size, largest)
                return file.read()
        except (OSError, ValueError) as error:
            raise Unreadable(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None

    def past_links(self, path: str) -> str | None:
        whole = os.path.join(self._root, path)
        if not os.path.islink(whole) or (self._fence and not self._fence.admits(whole)):
            return None
        folder = os.path.realpath(os.path.dirname(whole))
        return Path(os.path.relpath(os.path.realpath(whole), folder)).as_posix()

    def entries(self, folder: str) -> tuple[list[str], list[str]] | None:
        whole = os.path.join(self._root, folder)
        if self._fence and not self._fence.admits(whole):
            return None
        files: list[str] = []
        folders: list[str] = []
        try:
            with os.scandir(whole) as found:
                for entry in found:
                    (folders if entry.is_dir(follow_symlinks=False) else files).append(entry.name)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        except OSError as error:
            raise Unreadable(f"cannot list {whole}: {error.strerror}") from None
        return files, folders


def check_size(path: str, size: int, largest: int) -> None:
    if size > largest:
        raise Unreadable(f"{path} is larger than the limit of {largest // limits.MIB} MiB")


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))  # a named pipe would block for ever
