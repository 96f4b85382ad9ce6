"""Runs a toolchain's programs."""

import errno
import signal
import subprocess
from collections.abc import Mapping
from pathlib import Path

from clwatch.protocol.errors import ClwatchError
from clwatch.protocol.record import Record
from clwatchd.worker.backends import crashes

# These say nothing of the source: a second try may well succeed, so the result must not be cached.
_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT, signal.SIGXCPU, signal.SIGXFSZ)
_EXHAUSTED = (b"No space left on device", b"Disk quota exceeded", b"LLVM ERROR: out of memory")


class Outcome(Record):
    ok: bool
    output: bytes
    log: str
    crashed: bool = False
    """Or it lacked something. Then the outcome must not be remembered."""


def run(
    *command: str | Path,
    stdin: bytes = b"",
    cwd: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Outcome:
    """A crash is a failure like any other, with a last line in the log that says so, and is recorded."""
    name = Path(command[0]).name
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, cwd=cwd, env=environment)
    except OSError as error:
        if error.errno in (errno.ENOMEM, errno.EAGAIN, errno.EMFILE, errno.ENFILE):
            raise ClwatchError(f"{name} could not be started: {error.strerror}") from error
        raise
    log, crashed = done.stderr.decode(errors="replace"), False
    if done.returncode < 0:
        reason = signal.strsignal(-done.returncode)
        if -done.returncode in _FROM_OUTSIDE:
            raise ClwatchError(f"{name} was stopped ({reason}); it may have run out of memory or time")
        log, crashed = f"{log}error: {name} crashed ({reason})\n", True
        crashes.record(f"{name} crashed ({reason})")
    elif 0 < done.returncode - 128 <= signal.SIGSYS:  # a script or a driver program that relays a signal
        crashed = True
        crashes.record(f"{name} ended with status {done.returncode}")
    elif done.returncode:  # ocloc's messages go to its output
        crashed = crashes.record_signs(name, log + done.stdout.decode(errors="replace"))
    if done.returncode and (lack := next((words for words in _EXHAUSTED if words in done.stderr), None)):
        raise ClwatchError(f"{name} failed: {lack.decode()}")
    return Outcome(done.returncode == 0, done.stdout, log, crashed)
