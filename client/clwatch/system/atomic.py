"""Writing a file whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from clwatch.protocol.errors import UsageError, reporting


def replace_file(path: Path, content: bytes) -> None:
    """For a file that the user owns. A link stays a link, permissions stay, and a read-only file is refused."""
    real = Path(os.path.realpath(path))
    if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
        raise UsageError(f"cannot write {path}: it is {'read-only' if real.is_file() else 'not a file'}")
    is_new = not real.exists()
    with reporting(f"cannot write {path}"), _staged(real, content, 0o666 if is_new else 0o600) as staged:
        if not is_new:
            shutil.copymode(real, staged)
        os.replace(staged, real)


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """For a secret, which is at no moment readable by others."""
    with reporting(f"cannot write {path}"):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _staged(path, content, 0o600) as staged, contextlib.suppress(FileExistsError):
            (os.replace if replace else os.link)(staged, path)


@contextlib.contextmanager
def _staged(beside: Path, content: bytes, mode: int) -> Iterator[Path]:
    """A temporary file in the same folder, whose content has reached the disk."""
    staged = beside.with_name(f".clwatch-{os.urandom(8).hex()}")
    with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        try:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
            file.close()
            yield staged
        finally:
            staged.unlink(missing_ok=True)
