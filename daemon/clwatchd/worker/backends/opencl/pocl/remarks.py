"""What LLVM says while PoCL compiles a kernel, which PoCL keeps out of a good build's log."""

import re

from clwatchd.worker.backends.opencl.pocl.ir import RANKED_FILE

# PoCL's own switch for these also prints them, between the lines of a kernel's printf.
OPTIONS = tuple(f"-pass-remarks{kind}=loop-vectorize" for kind in ("", "-missed", "-analysis"))

# PoCL 3 writes no line break between two remarks.
_END = rf"(?=\n|\Z|<unknown>:|<inline asm>:|{RANKED_FILE}:|Error\(s\))"
_VERDICT = re.compile(rf"{RANKED_FILE}:([1-9]\d*):\d+: ((?:vectorized loop|loop not vectorized:) .*?){_END}")
# LLVM's severity is lost on the way, so errors are known by their words.
_ERROR = re.compile(
    rf"(?:<inline asm>:\d+:\d+: (?!warning)|(?=couldn't allocate|invalid operand \w+ inline))(.+?){_END}"
)


def verdicts(remarks: str) -> list[tuple[int, str]]:
    """By line, the loops that were vectorized, and those that were not where the vectorizer says why."""
    return list(dict.fromkeys((int(line), verdict) for line, verdict in _VERDICT.findall(remarks)))


def errors(remarks: str) -> list[str]:
    return list(dict.fromkeys(_ERROR.findall(remarks)))
