"""File and folder names that are safe on every file system that a mirror may be on."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from clwatch.protocol.record import sha256

_LONGEST = 120  # bytes; leaves room under NAME_MAX for suffixes
_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff/\\:*?"<>|]|\A\.|[. ]\Z')
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)")


def is_safe(name: str) -> bool:
    """Whether `name` is one plain, visible path component."""
    return (
        not (_UNSAFE.search(name) or _WINDOWS_DEVICE.match(name)) and 0 < len(name.encode()) <= 2 * _LONGEST
    )


def folded(name: str) -> str:
    """Equal for two names that some file system takes for the same."""
    return unicodedata.normalize("NFD", name).casefold()


def hashed(name: str, identity: str) -> str:
    """A safe name that resembles `name`, and that only `identity` gets."""
    stem = _UNSAFE.sub("_", name).encode()[: _LONGEST - 10].decode(errors="ignore")
    prefix = "_" if _WINDOWS_DEVICE.match(stem) else ""
    return f"{prefix}{stem}~{sha256(identity.encode())[:8]}"


def escaped(name: str) -> str:
    return name if is_safe(name) and len(name.encode()) <= _LONGEST else hashed(name, name)


def distinct(names: Iterable[str]) -> dict[str, str]:
    """Safe names for siblings, no two alike even where letter case is ignored."""
    names = list(names)
    alike = Counter(map(folded, names))
    return {name: escaped(name) if alike[folded(name)] == 1 else hashed(name, name) for name in names}
