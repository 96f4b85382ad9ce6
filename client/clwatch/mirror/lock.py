"""Turns between the clients that share one folder.

SQLite's file lock is the one that every system has, and it goes with its holder. The file holds no data.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from clwatch.protocol import damage

_WAIT_SECONDS = 10


@contextlib.contextmanager
def locked(file: Path) -> Iterator[None]:
    with contextlib.suppress(FileNotFoundError):
        if file.stat().st_size:
            os.truncate(file, 0)
    with contextlib.ExitStack() as held:
        try:
            connection = held.enter_context(contextlib.closing(sqlite3.connect(file, timeout=_WAIT_SECONDS)))
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
        except damage.FAILURES as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise OSError(
                    f"another clwatch has held {file} for {_WAIT_SECONDS} s; if it is stopped, resume or end it"
                ) from None
            raise OSError(f"{file}: {error}") from None
        yield
