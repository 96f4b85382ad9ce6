"""Telling a damaged SQLite file from a failing disk, for the daemon's store and the mirror's ledger."""

import sqlite3
import zlib

# Our statements are fixed, so "no such column" or a broken constraint says that the file is not as we left it.
_SIGNS = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)

# The sqlite3 module raises the second when SQLite's own message quotes a damaged schema.
FAILURES = (sqlite3.Error, UnicodeDecodeError)


def is_damage(error: Exception) -> bool:
    if code := getattr(error, "sqlite_errorcode", None):
        return code & 0xFF in _SIGNS
    return not isinstance(error, sqlite3.ProgrammingError | sqlite3.InterfaceError)


def sealed(content: bytes) -> bytes:
    """With a checksum, as SQLite notices damage only to its own structure."""
    return content + zlib.crc32(content).to_bytes(4)


def unsealed(column: object) -> bytes | None:
    return column[:-4] if isinstance(column, bytes) and sealed(column[:-4]) == column else None
