"""What `clwatchd invite` prints and `clwatch join` keeps."""

import re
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
