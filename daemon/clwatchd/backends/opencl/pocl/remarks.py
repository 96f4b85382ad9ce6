"""What LLVM says while PoCL compiles a kernel. PoCL prints it, and keeps it out of the build log."""

import ctypes
import os
import re
from collections.abc import Callable

from clwatchd.backends.opencl.pocl.ir import RANKED_FILE

ENVIRONMENT = {"POCL_VECTORIZER_REMARKS": "1"}

_VECTORIZED = re.compile(r"vectorized loop \(vectorization width: (?:vscale x )?(\d+)")
# PoCL 3 writes no line break between two remarks.
_END = rf"(?=\n|\Z|<unknown>:|<inline asm>:|{RANKED_FILE}:|Error\(s\))"
_VERDICT = re.compile(rf"{RANKED_FILE}:([1-9]\d*):\d+: ((?:vectorized loop|loop not vectorized:) .*?){_END}")
# LLVM's severity is lost on the way, so errors are known by their words.
_ERROR = re.compile(
    rf"(?:<inline asm>:\d+:\d+: (?!warning)|(?=couldn't allocate|invalid operand \w+ inline))(.+?){_END}"
)


def printed_by(action: Callable[[], object]) -> str:
    """Runs it, and returns what went to either standard stream: PoCL's versions differ on which."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    with open(os.memfd_create("remarks"), "rb") as file:
        try:
            for stream in saved:
                os.dup2(file.fileno(), stream)
            action()
        finally:
            ctypes.CDLL(None).fflush(None)
            for stream, original in saved.items():
                os.dup2(original, stream)
                os.close(original)
        file.seek(0)
        return file.read().decode(errors="replace")


def vector_width(remarks: str) -> int | None:
    """Of the widest loop that was vectorized, be it the user's or PoCL's own over the work-items."""
    return max(map(int, _VECTORIZED.findall(remarks)), default=None)


def verdicts(remarks: str) -> list[tuple[int, str]]:
    """By line, the loops that were vectorized, and those that were not where the vectorizer says why."""
    return list(dict.fromkeys((int(line), verdict) for line, verdict in _VERDICT.findall(remarks)))


def errors(remarks: str) -> list[str]:
    return list(dict.fromkeys(_ERROR.findall(remarks)))
