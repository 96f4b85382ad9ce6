"""Runs a toolchain's programs."""

import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from clwatch.protocol.errors import ClwatchError
from clwatch.protocol.record import Record

# These say nothing of the source: a second try may well succeed, so the result must not be cached.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGXCPU, signal.SIGXFSZ)
_EXHAUSTED = (b"No space left on device", b"Disk quota exceeded", b"LLVM ERROR: out of memory")


class Outcome(Record):
    ok: bool
    output: bytes
    log: str


def run(
    *command: str | Path,
    stdin: bytes = b"",
    cwd: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Outcome:
    """A crash is a failure like any other, with a last line in the log that says so."""
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=environment)
    name, log = Path(command[0]).name, done.stderr.decode(errors="replace")
    if done.returncode < 0:
        reason = signal.strsignal(-done.returncode)
        if -done.returncode in _FROM_OUTSIDE:
            raise ClwatchError(f"{name} was stopped ({reason}); it may have run out of memory or time")
        log += f"error: {name} crashed ({reason})\n"
    if done.returncode and (lack := next((words for words in _EXHAUSTED if words in done.stderr), None)):
        raise ClwatchError(f"{name} failed: {lack.decode()}")
    return Outcome(done.returncode == 0, done.stdout, log)
