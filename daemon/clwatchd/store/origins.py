"""Where the configured projects' files really were, for those that were reached through a symbolic link.

History knows a file only by its name, and the link may be gone by the time that a reader asks.
"""

import contextlib
import json
import logging
import os
from collections.abc import Mapping
from pathlib import Path

log = logging.getLogger(__name__)


class Origins:
    """Stored as lines of JSON, each `[path, hash, real path]`, and only ever added to."""

    def __init__(self, folder: Path) -> None:
        self._file = folder / "origins-1.jsonl"
        self._real: dict[tuple[str, str], str] = {}
        with contextlib.suppress(FileNotFoundError):
            for line in self._file.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):  # one that was cut short
                    path, blob, real = json.loads(line)
                    self._real[path, blob] = real

    def note(self, root: str, files: Mapping[str, str]) -> None:
        lines = []
        for name, blob in files.items():
            if (real := os.path.realpath(Path(root, name))) != self.of(root, name, blob):
                self._real[path := _path(root, name), blob] = real
                lines.append(f"\n{json.dumps((path, blob, real))}")
        if lines:
            try:
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with self._file.open("a") as file:
                    file.writelines(lines)
            except OSError as error:
                log.error("cannot write %s: %s", self._file, error.strerror)

    def of(self, root: str, name: str, blob: str) -> str:
        path = _path(root, name)
        return self._real.get((path, blob), path)


def _path(root: str, name: str) -> str:
    return os.path.normpath(os.path.join(root, name))
