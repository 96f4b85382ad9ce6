"""Runs a build in a copy of this process.

LLVM answers some bad input by printing a reason and ending the process, even with status 0, and it keeps
`-mllvm` settings in globals. In a copy, neither reaches the warm worker.
"""

import ctypes
import os
import signal
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path

import msgspec

from clwatch.protocol import limits
from clwatch.protocol.errors import UnavailableError
from clwatchd.worker.backends import crashes
from clwatchd.worker.backends.interface import Build

_PR_SET_PDEATHSIG = 1


def isolated(build: Callable[[], Build], scratch: Path) -> Build:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        answer, printed = Path(folder, "answer"), Path(folder, "printed")
        if (child := os.fork()) == 0:
            try:
                ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
                # Temporary files then go with the folder, however the child ends.
                os.environ["TMPDIR"] = tempfile.tempdir = folder
                os.dup2(os.open(printed, os.O_WRONLY | os.O_CREAT), 1)
                os.dup2(1, 2)
                answer.write_bytes(msgspec.msgpack.encode((_attempt(build), crashes.taken())))
            finally:
                os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status in (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGXCPU, -signal.SIGXFSZ):
            raise UnavailableError(f"AMD's compiler was ended by {signal.Signals(-status).name}")
        with printed.open("rb") as file:
            words = file.read(limits.LOG_BYTES).decode(errors="replace").strip()
        if not answer.exists():
            ending = f"crashed ({signal.strsignal(-status)})" if status < 0 and not words else "stopped"
            crashes.record(f"AMD's compiler {ending}")
            reason, _, rest = (words or "it gave no reason").partition("\n")
            return Build("error", f"error: AMD's compiler {ending}: {reason}\n{rest}\n")
        result, crashed = msgspec.msgpack.decode(answer.read_bytes(), type=tuple[Build | str, list[str]])
    for reason in crashed:
        crashes.record(reason)
    if isinstance(result, str):
        raise UnavailableError(result)
    return msgspec.structs.replace(result, log=f"{result.log}{words}\n") if words else result


def _attempt(build: Callable[[], Build]) -> Build | str:
    try:
        return build()
    except Exception as error:  # not the source's fault, so the worker must raise it in turn
        return traceback.format_exception_only(error)[-1].strip()
