"""Which result folders the live clients of one mirror are using. Only the holder of the mirror's lock uses it.

Each client appends to a file of its own: `SETTINGS FOLDER` to take one, and ` FOLDER` to let it go. It also keeps
a second file locked, and the system drops that lock however the client ends.
"""

import contextlib
import os
from pathlib import Path

from clwatch.mirror import lock


class _Other:
    def __init__(self) -> None:
        self.settings: dict[str, str] = {}
        """By folder."""
        self._offset = 0

    def catch_up(self, file: Path) -> None:
        with contextlib.suppress(FileNotFoundError), file.open("rb") as stream:
            stream.seek(self._offset)
            for line in stream.read().decode(errors="replace").split("\n"):
                settings, _, folder = line.partition(" ")
                self.settings[folder] = settings
            self._offset = stream.tell()


class Holds:
    def __init__(self, home: Path) -> None:
        self._home = home
        home.mkdir(exist_ok=True)
        self._lock = home / f"{os.urandom(8).hex()}.lock"
        self._connection = lock.take(self._lock)
        self._others: dict[Path, _Other] = {}
        self._is_current = False
        self.own: set[str] = set()

    @property
    def is_in_place(self) -> bool:
        return self._lock.exists()

    def begin_turn(self) -> None:
        self._is_current = False

    def others_settings(self, folder: str) -> set[str]:
        """Those of the other live clients that use the folder."""
        if not self._is_current:
            self._look()
        return {other.settings.get(folder, "") for other in self._others.values()} - {""}

    def take(self, settings: dict[str, str]) -> None:
        """`settings` is by folder."""
        self._append([f"{settings[folder]} {folder}" for folder in settings if folder not in self.own])
        self.own.update(settings)

    def release(self, folders: set[str]) -> None:
        self._append([f" {folder}" for folder in folders & self.own])
        self.own -= folders

    def close(self) -> None:
        self._connection.close()
        _remove(self._lock)

    def _look(self) -> None:
        live = {}
        for file in {self._home / name for name in os.listdir(self._home) if name.endswith(".lock")}:
            if file == self._lock:
                continue
            if lock.is_taken(file):
                live[file] = self._others.get(file) or _Other()
                live[file].catch_up(file.with_suffix(".txt"))
            else:
                _remove(file)
        self._others, self._is_current = live, True

    def _append(self, lines: list[str]) -> None:
        """Begins a new line, as a full disk may have cut the last one short."""
        if lines:
            with self._lock.with_suffix(".txt").open("ab") as stream:
                stream.write("\n".join(["", *lines]).encode())


def _remove(lock_file: Path) -> None:
    for file in (lock_file.with_suffix(".txt"), lock_file):
        with contextlib.suppress(OSError):
            file.unlink()
