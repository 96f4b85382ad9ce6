"""Files named by their SHA-256. One that is damaged counts as absent."""

import asyncio
import contextlib
import errno
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from clwatch.protocol.record import sha256

_GRACE_SECONDS = 10  # a blob is written a moment before anything names it


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._present: set[str] = set()
        self._failed: set[str] = set()
        """When last read. Their files stay, as the fault may pass and history needs them."""
        self.written = 0
        """Bytes, since the last sweep."""
        self.crowded = False
        """Whether something did not fit, since the last sweep."""
        self.intake = asyncio.Lock()
        """Held while a thread stores users' files, so that none is stored twice or passes a quota unseen."""

    def put(self, content: bytes) -> str:
        blob = sha256(content)
        path = self._path(blob)
        if blob in self._failed or not _touch(path):
            try:
                self._write(path, content)
            except OSError as error:
                self.crowded |= error.errno in (errno.ENOSPC, errno.EDQUOT)
                raise OSError(f"the daemon cannot store files in {self._folder}: {error.strerror}") from None
            self.written += len(content)
        self._present.add(blob)
        self._failed.discard(blob)
        return blob

    def get(self, blob: str) -> bytes | None:
        with contextlib.suppress(OSError), open(self._path(blob), "rb", buffering=0) as file:
            if sha256(content := file.readall()) == blob:
                self._failed.discard(blob)
                return content
        self._failed.add(blob)
        self._present.discard(blob)
        return None

    def size(self, blob: str) -> int:
        try:
            return os.stat(self._path(blob)).st_size
        except OSError:
            return 0

    def lacking(self, blobs: Iterable[str]) -> set[str]:
        """May overlook a loss until `get` meets it."""
        doubtful = set(blobs) - self._present
        lacking = {blob for blob in doubtful if blob in self._failed or not os.path.exists(self._path(blob))}
        self._present |= doubtful - lacking
        return lacking

    def names(self) -> list[str]:
        return os.listdir(self._folder) if os.path.isdir(self._folder) else []

    def sweep(self, keep: set[str]) -> int:
        """Removes all else, abandoned temporary files too. Returns the bytes that remain."""
        self.written, self.crowded, remaining = 0, False, 0
        too_new = time.time() - _GRACE_SECONDS
        with contextlib.suppress(FileNotFoundError), os.scandir(self._folder) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    if (info := entry.stat()).st_mtime > too_new or entry.name in keep:
                        remaining += info.st_size
                    else:
                        self._present.discard(entry.name)
                        os.unlink(entry.path)
        return remaining

    def _write(self, path: str, content: bytes) -> None:
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=self._folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.rename(temporary, path)
        except OSError:
            os.unlink(temporary)
            raise

    def _path(self, blob: str) -> str:
        return f"{self._folder}/{blob}"


def _touch(path: str) -> bool:
    """Whether it exists. If so, it is now too new to be swept."""
    try:
        os.utime(path)
    except FileNotFoundError:
        return False
    return True
