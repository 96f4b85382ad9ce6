"""Turns between the clients that share one folder.

SQLite's file lock is the one that every system has, and it goes with its holder. The file holds no data.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from clwatch.system import damage

_WAIT_SECONDS = 10


@contextlib.contextmanager
def locked(file: Path) -> Iterator[None]:
    with contextlib.suppress(FileNotFoundError):
        if file.stat().st_size:
            os.truncate(file, 0)
    with contextlib.closing(take(file, _WAIT_SECONDS)):
        yield


def take(file: Path, seconds: float = 0) -> sqlite3.Connection:
    """The lock is held until the connection is closed."""
    with contextlib.ExitStack() as undo:
        try:
            connection = sqlite3.connect(file, timeout=seconds, check_same_thread=False)
            undo.callback(connection.close)
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN IMMEDIATE")
        except damage.FAILURES as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise TimeoutError(
                    f"another clwatch has held {file} for {seconds} s; if it is stopped, resume or end it"
                ) from None
            raise OSError(f"{file}: {error}") from None
        undo.pop_all()
    return connection


def is_taken(file: Path) -> bool:
    try:
        take(file).close()
    except OSError as error:
        return isinstance(error, TimeoutError)
    return False
