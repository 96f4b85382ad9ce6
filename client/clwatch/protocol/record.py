"""The base of all data that crosses a module, process or machine border."""

import hashlib
from typing import Annotated, dataclass_transform

import msgspec

Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Record(msgspec.Struct, frozen=True):
    """Frozen and typed. Readers ignore fields that they do not know, so fields can be added."""


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A table that a person writes in a TOML file, where an unknown key is a mistake."""


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*parts: object) -> str:
    """A hash of records and plain values, whatever the order of their dictionaries."""
    return sha256(msgspec.msgpack.encode(parts, order="deterministic"))
