"""One SQLite file with a schema version. A damaged one is replaced, so the daemon carries on."""

import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clwatch.protocol.errors import UnavailableError
from clwatch.system import damage

log = logging.getLogger(__name__)

_FEATURES = "SELECT row_number() OVER () FROM json_each('[]')"


def require_features() -> None:
    """SQLite reports a statement that it does not know as it reports a damaged schema, which would cost the history."""
    try:
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            connection.execute(_FEATURES)
    except sqlite3.Error as error:
        raise UnavailableError(
            f"the daemon needs SQLite 3.25 or later with its JSON functions, and this Python has "
            f"{sqlite3.sqlite_version} ({error}); use another Python"
        ) from None


class Database:
    def __init__(self, path: Path, version: int, schema: str, *, precious: bool) -> None:
        """A `precious` file is moved aside when damaged, never deleted."""
        self._path, self._version, self._schema, self._precious = path, version, schema, precious
        self._connection: sqlite3.Connection | None = None
        self._lock = threading.Lock()  # the collector works in a thread

    def run(self, statement: str, *values: object) -> list[Any]:
        """A full or failing disk is an OSError, as it is for blobs."""
        with self._lock:
            try:
                try:
                    return self._connect().execute(statement, values).fetchall()
                except damage.FAILURES as error:
                    if not damage.is_damage(error):
                        raise
                self._replace()
                return self._connect().execute(statement, values).fetchall()
            except damage.FAILURES as error:
                raise OSError(f"{self._path}: {error}") from error

    def insert(self, statement: str, *values: object) -> int:
        """Gives the new row's id. The inserts into one file must all come from one thread."""
        self.run(statement, *values)
        return int(self.run("SELECT last_insert_rowid()")[0][0])

    def set_aside(self) -> list[Path]:
        """The damaged files that were kept."""
        return list(self._path.parent.glob(f"{self._path.name}.damaged-*[0-9]"))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if not self._connection:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            connection = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
            try:
                self._prepare(connection)
            except BaseException:
                connection.close()
                raise
            self._connection = connection
        return self._connection

    def _prepare(self, connection: sqlite3.Connection) -> None:
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > self._version and self._precious:
            raise UnavailableError(f"{self._path} was written by a newer clwatch; upgrade this one")
        connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        if found != self._version:
            connection.executescript(
                f"BEGIN IMMEDIATE; {self._schema}; PRAGMA user_version = {self._version}; COMMIT"
            )

    def _replace(self) -> None:
        aside = f"{self._path}.damaged-{time.time_ns()}"
        log.warning(
            "%s is damaged; %s", self._path, f"moving it to {aside}" if self._precious else "starting anew"
        )
        for ending in ("", "-wal", "-shm"):
            if (file := Path(f"{self._path}{ending}")).exists():
                file.rename(aside + ending) if self._precious else file.unlink()
        self.close()


def pack(blobs: Iterable[str]) -> bytes:
    """Hashes as one column, so that the collector need not decode rows."""
    return damage.sealed(bytes.fromhex("".join(set(blobs))))


def unpack(column: object) -> list[str] | None:
    """None if it is damaged."""
    content = damage.unsealed(column)
    return None if content is None else content.hex(" ", 32).split()
