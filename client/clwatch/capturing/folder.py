"""The capture's folder. It notes what it wrote, and never removes or overwrites anything else."""

import contextlib
import fcntl
import itertools
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import msgspec

from clwatch.protocol.errors import UsageError, check_format, reporting
from clwatch.protocol.record import Record, sha256
from clwatch.protocol.settings import CONFIG_NAME
from clwatch.system.atomic import write_private

MANIFEST, DATA, EARLIER = ".captured.json", "data", "earlier"
_INCOMING = ".incoming"
IGNORED = f"/{DATA}/\n/{EARLIER}/\n/{_INCOMING}/\n".encode()


class Manifest(Record):
    format: int
    files: dict[str, str]
    """The fingerprint of each, as it was written."""


class Folder:
    """Until `write`, an earlier capture stays as it is."""

    def __init__(self, root: Path) -> None:
        self.root = root = Path(os.path.realpath(root))
        self.incoming = root / _INCOMING
        self._aside: Path | None = None
        self._edited: dict[str, str | None] = {}  # each with its fingerprint as it was captured
        with reporting(f"cannot capture into {root}"):
            self._is_new = not root.exists()
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
            try:
                self._claim()
            except BaseException:
                os.close(self._lock)
                raise

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"another capture is writing {self.root}; name another folder with -o") from None
        except OSError:
            pass  # NFS locks no folder
        self._written = self._read_manifest()
        self.root.chmod(0o700)
        shutil.rmtree(self.incoming, ignore_errors=True)
        self.incoming.mkdir(mode=0o700)
        (self.incoming / ".gitignore").write_text("*\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.incoming, ignore_errors=True)
        if self._is_new:
            with contextlib.suppress(OSError):  # unless something was captured
                self.root.rmdir()
        os.close(self._lock)

    def write(self, texts: dict[str, bytes], data: Iterable[str]) -> None:
        """Makes these the capture's files. `data` are names in `incoming`, or that were taken from there."""
        arrays = {f"{DATA}/{name}": self.incoming / name for name in data}
        with reporting(f"cannot write {self.root}"):
            try:
                self._set_edits_aside([*texts, *arrays])
                for path in self._written.keys() - texts.keys() - arrays.keys():
                    self._remove(path)
                for path, staged in arrays.items():
                    if staged.exists():
                        (self.root / DATA).mkdir(mode=0o700, exist_ok=True)
                        staged.replace(self.root / path)
                    self._written[path] = self._fingerprint(path) or ""
                for path, content in texts.items():
                    if self._fingerprint(path) != sha256(content):
                        write_private(self.root / path, content)
                    self._written[path] = sha256(content)
            finally:
                write_private(self.root / MANIFEST, msgspec.json.encode(Manifest(1, self._written)))

    def restore_edits(self) -> list[str]:
        """Puts back each edit of a file that was captured as it was before. Returns what to tell the user."""
        if not (aside := self._aside):
            return []
        same = [
            path
            for path, captured in self._edited.items()
            if captured and self._written.get(path) == captured
        ]
        for path in same:
            (self.root / path).unlink(missing_ok=True)
            shutil.copy2(aside / path, self.root / path, follow_symlinks=False)
        if len(same) == len(self._edited):
            self._aside = None
            shutil.rmtree(aside)
            with contextlib.suppress(OSError):
                aside.parent.rmdir()
        return [
            f"your edit of {path} stays in place"
            if path in same
            else f"your edit of {path} is now {os.path.relpath(aside / path)}, since the new capture differs there"
            for path in self._edited
        ]

    def _set_edits_aside(self, coming: list[str]) -> None:
        present = {path: now for path in (*self._written, *coming) if (now := self._fingerprint(path))}
        edited = [path for path, now in present.items() if now != self._written.get(path)]
        if not edited:
            return
        if not self._aside or any(os.path.lexists(self._aside / path) for path in edited):
            places = (self.root / EARLIER / str(number) for number in itertools.count(1))
            self._aside, self._edited = next(place for place in places if not place.exists()), {}
        self._edited |= {path: self._written.get(path) for path in edited}
        # An edited configuration is of no use without the files that it names.
        for path in present if CONFIG_NAME in edited else edited:
            (self._aside / path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if path in edited:
                (self.root / path).rename(self._aside / path)
            elif not (self._aside / path).exists():
                try:
                    os.link(self.root / path, self._aside / path)
                except OSError:
                    shutil.copy2(self.root / path, self._aside / path)

    def _remove(self, path: str) -> None:
        (self.root / path).unlink(missing_ok=True)
        del self._written[path]
        with contextlib.suppress(OSError):
            for folder in Path(path).parents[:-1]:
                (self.root / folder).rmdir()

    def _fingerprint(self, path: str) -> str | None:
        file = self.root / path
        if not os.path.lexists(file):
            return None
        if path.startswith(f"{DATA}/") or not file.is_file():  # too large to read again
            return f"{(info := file.lstat()).st_size} {info.st_mtime_ns}"
        return sha256(file.read_bytes())

    def _read_manifest(self) -> dict[str, str]:
        file = self.root / MANIFEST
        if not file.exists():
            if set(os.listdir(self.root)) - {_INCOMING}:
                raise UsageError(f"{self.root} holds other files than a capture; name another folder with -o")
            return {}
        try:
            check_format(data := msgspec.json.decode(file.read_bytes()), 1, file)
            files = msgspec.convert(data, Manifest).files
        except msgspec.MsgspecError:
            return {}  # then every file counts as the user's
        inside = (
            path
            for path in files
            if Path(os.path.realpath((self.root / path).parent)).is_relative_to(self.root)
        )
        return {
            path: files[path] for path in inside if ".." not in path.split("/") and not os.path.isabs(path)
        }
