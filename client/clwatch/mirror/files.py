"""Changing the files of one result's folder. Each appears whole, by rename, and the user's are never lost."""

import contextlib
import itertools
import os
import stat
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from clwatch.mirror.plan import NOT_A_FILE, Steps
from clwatch.protocol.record import sha256

Stamp = tuple[int, int, int]


class ResultFolder:
    """A folder, as it was when looked at."""

    def __init__(self, home: str, names: Iterable[str]) -> None:
        self._home = home
        self.hashes: dict[str, str | None] = dict.fromkeys(names)
        self._stamps: dict[str, Stamp | None] = {}
        for name in self.hashes if os.path.lexists(home) else ():
            self._stamps[name] = stamp = _stamp(f"{home}/{name}")
            self.hashes[name] = _hash_of(f"{home}/{name}") if stamp else None

    def change(self, steps: Steps, contents: Mapping[str, bytes], incoming: str) -> None:
        """All is first written into `incoming`, so a full disk leaves the previous result as it was."""
        staged = {name: f"{incoming}/{number}" for number, name in enumerate(steps.write)}
        try:
            for name, path in staged.items():
                with open(path, "wb") as file:
                    file.write(contents[name])
        except OSError as error:
            clear(incoming)
            raise OSError(error.errno, error.strerror, f"{self._home}/{name}") from None
        for name in steps.remove:
            self._spare_if_edited(name, steps)
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                os.unlink(f"{self._home}/{name}")
        for parent in {os.path.dirname(name) for name in steps.remove} - {""}:
            with contextlib.suppress(OSError):
                os.rmdir(f"{self._home}/{parent}")
        for parent in sorted({os.path.dirname(name) for name in steps.write}):
            self._make_folder(os.path.join(self._home, parent).rstrip("/"))
        for name, path in staged.items():
            self._spare_if_edited(name, steps)
            os.replace(path, f"{self._home}/{name}")

    def _spare_if_edited(self, name: str, steps: Steps) -> None:
        """Looks again at the last moment, as the user may have saved the file since it was hashed."""
        path = f"{self._home}/{name}"
        if (stamp := _stamp(path)) and (name in steps.aside or stamp != self._stamps.get(name)):
            _move_aside(Path(path))

    def _make_folder(self, path: str) -> None:
        try:
            os.mkdir(path)
        except (FileNotFoundError, NotADirectoryError):
            self._make_folder(os.path.dirname(path))
            os.mkdir(path)
        except FileExistsError:
            if not os.path.isdir(path):
                _move_aside(Path(path))
                os.mkdir(path)


def clear(incoming: str) -> None:
    for name in os.listdir(incoming):
        os.unlink(f"{incoming}/{name}")


def _stamp(path: str) -> Stamp | None:
    try:
        info = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return info.st_ino, info.st_size, info.st_mtime_ns


def _hash_of(path: str) -> str:
    with contextlib.suppress(FileNotFoundError, PermissionError):
        if stat.S_ISREG(os.lstat(path).st_mode):
            with open(path, "rb", buffering=0) as file:
                return sha256(file.readall())
    return NOT_A_FILE


def _move_aside(path: Path) -> None:
    import logging  # a quick build has no other use for it

    stem = f"{path.stem.encode()[:180].decode(errors='ignore')}.edited-{time.strftime('%Y%m%d-%H%M%S')}"
    numbers = (f"-{number}" if number else "" for number in itertools.count())
    places = (path.with_name(f"{stem}{number}{path.suffix[:10]}") for number in numbers)
    kept = path.rename(next(place for place in places if not os.path.lexists(place)))
    logging.getLogger(__name__).warning("your edited %s is kept as %s", path.name, kept)
