"""The captured data, as .npy files that are named by their content, so equal data is kept once."""

import contextlib
import hashlib
import os
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

_HEADER_BYTES = 128  # always, so that the type can be filled in once it is known


class Arrays:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}
        self._users = Counter[str]()
        self._types: dict[str, str] = {}

    @property
    def size(self) -> int:
        with self._lock:
            return sum(self._sizes.values())

    def add(self, chunks: Iterable[bytes]) -> str:
        descriptor, staged = tempfile.mkstemp(dir=self.folder)
        try:
            with open(descriptor, "wb") as file:
                file.seek(_HEADER_BYTES)
                content, size = hashlib.sha256(), 0
                for chunk in chunks:
                    content.update(chunk)
                    size += file.write(chunk)
                file.seek(0)
                file.write(_header("u1", size))
            name = f"{content.hexdigest()[:20]}.npy"
            with self._lock:
                os.replace(staged, self.folder / name)
                self._sizes[name] = size
                self._users[name] += 1
            return name
        finally:
            Path(staged).unlink(missing_ok=True)

    def release(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                self._users[name] -= 1
                if not self._users[name]:
                    del self._sizes[name]
                    with contextlib.suppress(OSError):
                        (self.folder / name).unlink()

    def typed(self, name: str, scalar: str) -> bool:
        """Whether the file holds numbers of that type, such as `f4`. The first type that fits becomes its own."""
        if name not in self._types and not self._sizes[name] % int(scalar[1:]):
            self._types[name] = scalar
            with (self.folder / name).open("r+b") as file:
                file.write(_header(scalar, self._sizes[name] // int(scalar[1:])))
        return self._types.get(name) == scalar


def _header(scalar: str, count: int) -> bytes:
    order = "<" if sys.byteorder == "little" else ">"
    fields = repr({"descr": order + scalar, "fortran_order": False, "shape": (count,)})
    start = b"\x93NUMPY\1\0" + (_HEADER_BYTES - 10).to_bytes(2, "little")
    return (start + fields.encode()).ljust(_HEADER_BYTES - 1) + b"\n"
