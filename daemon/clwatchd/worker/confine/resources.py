"""Limits on a worker's memory, files and processes."""

import contextlib
import ctypes
import os
import re
import resource
from pathlib import Path

from clwatch.protocol import limits
from clwatchd.startup import memory_limit_mib

STARVED_COMPILER = re.compile(
    rb"(?m)^(?:error: [^:\n]*: )?(LLVM ERROR: out of memory|terminate called .*std::bad_alloc)"
)
"""How a build's log, which also quotes the source, says that an allocation was refused."""

_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_READ_SEARCH = 1 << 2


def limit(memory_mib: int | None) -> None:
    cores = os.cpu_count() or 1
    most = {
        # Not RLIMIT_AS: NVIDIA's driver reserves over 12 GiB of address space that it never touches.
        resource.RLIMIT_DATA: memory_limit_mib(memory_mib) * limits.MIB,
        resource.RLIMIT_FSIZE: limits.RESULT_BYTES,
        resource.RLIMIT_CORE: 0,
        # The kernel counts all threads of the user, and PoCL has one for each core in each of many workers.
        resource.RLIMIT_NPROC: _threads_on_this_machine() + limits.WORKER_THREADS + 4 * cores * cores,
    }
    for kind, value in most.items():
        soft, _ = resource.getrlimit(kind)
        value = value if soft == resource.RLIM_INFINITY else min(value, soft)
        resource.setrlimit(kind, (value, value))
    with contextlib.suppress(OSError):  # when the machine runs out, a worker goes before anything else does
        Path("/proc/self/oom_score_adj").write_text("1000")
    _drop_capabilities()


def _threads_on_this_machine() -> int:
    return int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])


def _drop_capabilities() -> None:
    """Matters under root, which keeps only what it takes to use a Python in another user's home."""
    libc = ctypes.CDLL(None, use_errno=True)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    libc.capget(header, sets)
    kept = sets[0] & _CAP_DAC_READ_SEARCH
    if any(sets) and libc.capset(header, (ctypes.c_uint32 * 6)(kept, kept)):
        raise OSError(ctypes.get_errno(), "cannot drop the worker's capabilities")
