"""Writing a file that the user owns."""

import os
import secrets
import shutil
from pathlib import Path

from clwatch.protocol.errors import UsageError


def replace_file(path: Path, content: bytes) -> None:
    """Whole or not at all. A link stays a link, permissions stay, and a read-only file is refused."""
    real = Path(os.path.realpath(path))
    if real.exists() and not (real.is_file() and os.access(real, os.W_OK)):
        raise UsageError(f"cannot write {path}: it is {'read-only' if real.is_file() else 'not a file'}")
    incoming = real.with_name(f".clwatch-{secrets.token_hex(8)}")
    try:
        with incoming.open("xb") as file:
            try:
                if real.exists():
                    shutil.copymode(real, incoming)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
                file.close()
                os.replace(incoming, real)
            finally:
                incoming.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
