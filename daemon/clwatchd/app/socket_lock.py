"""The right to a user's local socket. Binding a taken `ipc` path would silently steal it, so locks decide.

A foreground daemon takes the socket over from an on-demand one, and keeps new ones away from the moment it asks.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.record import digest

_HANDOVER_SECONDS = 15


@contextlib.contextmanager
def held(socket: Path, *, foreground: bool) -> Iterator[bool]:
    """Whether the socket is ours. If not, another daemon has it and should keep it."""
    with socket.with_suffix(".foreground").open("a") as claim, socket.with_suffix(".pid").open("a+") as pid:
        if foreground:
            # An on-demand daemon that is just looking holds the claim for an instant.
            ours = _lock(claim, 0.5) and _take_over(pid)
        else:
            ours = _lock(claim, 0) and _lock(pid, 0)
            claim.close()
        if ours:
            pid.truncate(0)
            print(os.getpid(), file=pid, flush=True)
        try:
            yield ours
        finally:
            if ours:
                socket.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch(key: Path) -> Iterator[Path]:
    """A private folder for workers. Also removes those that a killed daemon of the same `key` left."""
    prefix = f"clwatchd-{digest(str(key))[:8]}-"
    for old in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with contextlib.suppress(OSError), (old / "lock").open() as lock:
            if old.lstat().st_uid == os.geteuid() and _lock(lock, 0):
                shutil.rmtree(old)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder,
        Path(folder, "lock").open("w") as lock,
    ):
        _lock(lock, 1)
        yield Path(folder)


def _take_over(pid: IO[str]) -> bool:
    deadline, asked = time.monotonic() + _HANDOVER_SECONDS, ""
    while not _lock(pid, 0.1):
        pid.seek(0)
        if (holder := pid.read().strip()) and holder != asked:
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(asked := holder), signal.SIGTERM)
        if time.monotonic() > deadline:
            raise UnavailableError(f"the on-demand daemon (process {holder}) does not stop; kill it")
    return True


def _lock(file: IO[str], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.01)
        else:
            return True
