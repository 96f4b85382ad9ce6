"""The mirror's record of which folder is whose, and of what it wrote. Only the holder of the lock uses it."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from clwatch.protocol.errors import UsageError
from clwatch.protocol.record import Record
from clwatch.protocol.report import Report, Slot
from clwatch.system import damage, names

_VERSION = 1
_SCHEMA = (
    """CREATE TABLE folders (
        parent TEXT, identity TEXT, name TEXT, folded TEXT, PRIMARY KEY (parent, identity), UNIQUE (parent, folded)
    )""",
    "CREATE TABLE results (folder TEXT PRIMARY KEY, host TEXT, root TEXT, entry BLOB)",
    "CREATE INDEX results_by_project ON results (host, root)",
    f"PRAGMA user_version = {_VERSION}",
)

Written = dict[str, list[str]]
"""For each file, the hashes that we may have left there: two, while it is being replaced."""


class MirroredResult(Record):
    slot: Slot
    source: str
    written: Written


class Damaged(OSError):
    pass


class Ledger:
    """An open ledger file. Raises OSError, or Damaged, after which the file is gone and can be made anew."""

    def __init__(self, file: Path, fill: Callable[["Ledger"], None]) -> None:
        """`fill` gives a new ledger its first content."""
        self._file = file
        try:
            self._database = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise OSError(f"{file}: {error}") from None
        self._inode = file.stat().st_ino
        try:
            self._prepare(fill)
        except BaseException:
            self.close()
            raise

    def _prepare(self, fill: Callable[["Ledger"], None]) -> None:
        with self._guarded():
            # No write-ahead log, which needs shared memory that a network drive lacks.
            self._database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = PERSIST;")
            if self._database.execute("PRAGMA integrity_check(1)").fetchall() != [("ok",)]:
                raise sqlite3.DatabaseError("it fails SQLite's check")
        with self.transaction():
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise UsageError(f"{self._file} was written by a newer clwatch; upgrade, or use another -o")
            if version < _VERSION:
                for statement in _SCHEMA:
                    self._database.execute(statement)
                fill(self)

    @property
    def is_in_place(self) -> bool:
        """Not if the user has removed the folder meanwhile, or another client a damaged file."""
        try:
            info = self._file.stat()
        except FileNotFoundError:
            return False
        return info.st_ino == self._inode

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._guarded(), self._database:
            self._database.execute("BEGIN")
            yield

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except damage.FAILURES as error:
            if not damage.is_damage(error):
                raise OSError(f"{self._file}: {error}") from None
            for file in (Path(f"{self._file}-journal"), self._file):
                file.unlink(missing_ok=True)
            raise Damaged(f"{self._file}: {error}") from None

    def claim(self, parent: str, identity: str, choices: Iterable[str]) -> str | None:
        """The folder of `identity` under `parent`. The first to want a name gets it, and keeps it."""
        rows = self._database.execute(
            "SELECT name, folded FROM folders WHERE parent = ? AND identity = ?", (parent, identity)
        )
        for name, folded in rows.fetchall():
            if not isinstance(name, str) or names.folded(name) != folded:
                raise sqlite3.DatabaseError("a folder's name is damaged")
            return name
        for choice in choices:
            values = (parent, identity, choice, names.folded(choice))
            if self._database.execute("INSERT OR IGNORE INTO folders VALUES (?, ?, ?, ?)", values).rowcount:
                return choice
        return None

    def written(self, folder: str) -> Written:
        found = self._select("folder = ?", folder)
        return found[folder].written if found else {}

    def note(self, folder: str, report: Report, written: Written) -> None:
        entry = damage.sealed(msgspec.msgpack.encode(MirroredResult(report.slot, report.source, written)))
        self._database.execute(
            "INSERT INTO results VALUES (?, ?, ?, ?) ON CONFLICT (folder) DO UPDATE SET entry = excluded.entry",
            (folder, report.host, report.root, entry),
        )

    def results(self, host: str, root: str) -> dict[str, MirroredResult]:
        return self._select("host = ? AND root = ?", host, root)

    def starting_with(self, prefix: str) -> dict[str, MirroredResult]:
        return self._select("folder > ? AND folder < ?", prefix, prefix + "\U0010ffff")

    def _select(self, condition: str, *values: str) -> dict[str, MirroredResult]:
        """By folder."""
        rows = self._database.execute(f"SELECT folder, entry FROM results WHERE {condition}", values)
        return {folder: _decoded(entry) for folder, entry in rows.fetchall()}

    def forget(self, folder: str) -> None:
        self._database.execute("DELETE FROM results WHERE folder = ?", (folder,))

    def close(self) -> None:
        self._database.close()


def _decoded(column: object) -> MirroredResult:
    if not (content := damage.unsealed(column)):
        raise sqlite3.DatabaseError("an entry is damaged")
    return msgspec.msgpack.decode(content, type=MirroredResult)
