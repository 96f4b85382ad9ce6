"""The mirror's record of which folder is whose, and of what it wrote. Also the lock between clients."""

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from clwatch.protocol import names
from clwatch.protocol.errors import UsageError
from clwatch.protocol.report import Report, Slot

_VERSION = 1
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS folders (
    parent TEXT, identity TEXT, name TEXT, folded TEXT, PRIMARY KEY (parent, identity), UNIQUE (parent, folded)
);
CREATE TABLE IF NOT EXISTS results (
    folder TEXT PRIMARY KEY, host TEXT, root TEXT, program TEXT, target TEXT, variant TEXT, source TEXT, files TEXT
);
PRAGMA user_version = {_VERSION};
"""
_LOCK_SECONDS = 10

Written = dict[str, list[str]]
"""For each file, the hashes that we may have left there: two, while it is being replaced."""


class Ledger:
    def __init__(self, file: Path) -> None:
        self._file = file
        try:
            self._open()
        except sqlite3.OperationalError as error:
            raise OSError(f"{file}: {error}") from None
        except sqlite3.DatabaseError:  # damaged; each folder's own report still says what is ours
            file.unlink()
            self._open()
        self.inode = file.stat().st_ino

    def _open(self) -> None:
        # No write-ahead log, which needs shared memory that a network drive lacks.
        self._database = sqlite3.connect(
            self._file, _LOCK_SECONDS, isolation_level=None, check_same_thread=False
        )
        (version,) = self._database.execute("PRAGMA user_version").fetchone()
        if version > _VERSION:
            raise UsageError(
                f"{self._file.parent.parent} was written by a newer clwatch; upgrade, or use another -o"
            )
        self._database.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE;")
        if version < _VERSION:
            self._database.executescript(_SCHEMA)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self._database.execute("BEGIN IMMEDIATE")
            with self._database:
                yield
        except sqlite3.Error as error:
            if not isinstance(error, sqlite3.OperationalError):
                self._file.unlink(missing_ok=True)
            raise OSError(f"{self._file}: {error}") from None

    def claim(self, parent: str, identity: str, wanted: str, is_free: Callable[[str], bool]) -> str:
        """The folder of `identity` under `parent`. The first to want a name gets it, and keeps it."""
        row = self._database.execute(
            "SELECT name FROM folders WHERE parent = ? AND identity = ?", (parent, identity)
        )
        if found := row.fetchone():
            return str(found[0])
        for name in filter(is_free, (names.escaped(wanted), names.hashed(wanted, identity))):
            values = (parent, identity, name, name.casefold())
            if self._database.execute("INSERT OR IGNORE INTO folders VALUES (?, ?, ?, ?)", values).rowcount:
                return name
        raise OSError(f"no folder name is free for {wanted!r} in {parent}")

    def written(self, folder: str) -> Written | None:
        row = self._database.execute("SELECT files FROM results WHERE folder = ?", (folder,)).fetchone()
        return json.loads(row[0]) if row else None

    def note(self, folder: str, report: Report, written: Written) -> None:
        slot = report.slot
        self._database.execute(
            "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (
                folder,
                report.host,
                report.root,
                slot.program,
                slot.target,
                slot.variant,
                report.source,
                json.dumps(written),
            ),
        )

    def results(self, host: str, root: str) -> list[tuple[str, Slot, str]]:
        """Each one's folder, slot and source."""
        rows = self._database.execute(
            "SELECT folder, source, program, target, variant FROM results WHERE host = ? AND root = ?",
            (host, root),
        )
        return [(folder, Slot(*slot), source) for folder, source, *slot in rows]

    def forget(self, folder: str) -> None:
        self._database.execute("DELETE FROM results WHERE folder = ?", (folder,))

    def close(self) -> None:
        self._database.close()
