"""Runs the command as a shell would: on the same terminal, and with every signal delivered to it once."""

import contextlib
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence

from clwatch.protocol.errors import reporting

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_WITNESS_SECONDS = 0.2


def run(command: Sequence[str], environment: Mapping[str, str], stdout: int | None) -> int:
    """Gives its exit code, or 128 and the number of the signal that ended it."""
    started: list[subprocess.Popen[bytes]] = []
    with _passing_on(started):
        with reporting(f"cannot run {command[0]}"):
            started.append(subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False))
        code = started[0].wait()
    return code if code >= 0 else 128 - code


@contextlib.contextmanager
def _passing_on(started: list[subprocess.Popen[bytes]]) -> Iterator[None]:
    """A signal to the whole process group, as from Ctrl-C, has reached the command already. Nothing says
    whom a signal was sent to, so an idle process of the group is the witness: it dies of such a signal."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    witnesses = [_witness()]

    def pass_on(number: int, _: object) -> None:
        witness = witnesses[-1]
        with contextlib.suppress(subprocess.TimeoutExpired):
            witness.wait(_WITNESS_SECONDS)
            witnesses.append(_witness())
        for process in started if witness.returncode != -number else ():
            process.send_signal(number)

    heeded = [number for number in _PASSED_ON if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, pass_on) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        for witness in witnesses:
            witness.communicate()


def _witness() -> subprocess.Popen[bytes]:
    """It ends with its input, and so with this process."""
    return subprocess.Popen(
        ["/bin/sh", "-c", "ulimit -c 0; read _"], stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
