"""Keeps a result out of the cache when a crash, or a lack of memory or disk, had a part in it.

A build often outlives such a step: it tries another way, or explains what is missing. So the step is
recorded here, and the worker marks the result, whatever the back end made of it. A false alarm costs
only a second build.
"""

import re
import shutil
from pathlib import Path

from clwatch.protocol import limits

# For compilers that catch their own signals, or run inside a driver that does.
_SIGNS = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|Too many open files"
    r"|[Oo]ut of memory|Cannot allocate memory|Memory allocation failure|std::bad_alloc|MemoryError"
    r"|failed to map segment|Resource temporarily unavailable|Segmentation (?:fault|violation)"
    r"|[Ii]nternal [Cc]ompiler [Ee]rror|PLEASE submit a bug report|command failed due to signal"
    r"|AMD's compiler (?:crashed|stopped)"
    r"|\+0x[0-9a-f]+\) \[0x[0-9a-f]+\]"  # a backtrace, which is all that ocloc prints
)
_NEARLY_FULL = 16 * limits.MIB  # what a compiler's temporary files may have taken before it removed them

_recorded: list[str] = []  # a worker does one job at a time


def record(reason: str) -> None:
    _recorded.append(reason)


def record_signs(who: str, words: str) -> bool:
    """Whether what `who` printed tells of a crash or a shortage."""
    if sign := _SIGNS.search(words):
        record(f"{who} crashed" if sign[0].startswith("+") else f"{who} said `{sign[0]}`")
    return bool(sign)


def record_full_disk(folder: Path) -> None:
    """Some compilers fail without a word when they cannot write."""
    if shutil.disk_usage(folder).free < _NEARLY_FULL:
        record("the disk is nearly full")


def taken() -> list[str]:
    """What was recorded since the last call."""
    reasons = list(dict.fromkeys(_recorded))
    _recorded.clear()
    return reasons
