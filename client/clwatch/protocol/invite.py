"""What `clwatchd invite` prints and `clwatch join` keeps, and writing secrets."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from clwatch.protocol.errors import UsageError
from clwatch.protocol.record import Table

Role = Literal["read", "submit"]
Key = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
"""A CURVE key in hexadecimal, which survives mail and chat better than Z85 does."""


class Invite(Table, omit_defaults=False):
    host: str
    address: str
    server_key: Key
    name: str
    role: Role
    secret_key: Key
    format: int = 1


def check_name(name: str, kind: str) -> str:
    """Names of people and hosts become file names."""
    if not re.fullmatch(r"[a-z0-9]([a-z0-9._-]{0,62}[a-z0-9])?", name):
        raise UsageError(f"{name!r} cannot be {kind}'s name: use up to 64 of a-z, 0-9, '.', '_' and '-'")
    return name


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Whole or not at all, and at no moment readable by others."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".")
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            with contextlib.suppress(FileExistsError):
                (os.replace if replace else os.link)(temporary, path)
        finally:
            Path(temporary).unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
