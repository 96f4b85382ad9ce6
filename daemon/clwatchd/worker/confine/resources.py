"""Limits on a worker's memory, files and processes, and the end of all its processes."""

import contextlib
import ctypes
import fcntl
import os
import re
import resource
import signal
from pathlib import Path

from clwatch.protocol import limits

OUT_OF_MEMORY = re.compile(
    r"LLVM ERROR: out of memory|std::bad_alloc|\bMemoryError(?!.*MEM_OBJECT)|OUT_OF_HOST_MEMORY|Cannot allocate memory"
)
"""How compilers, drivers and Python say that an allocation on the host was refused."""
STARVED_COMPILER = re.compile(
    rb"(?m)^(?:error: [^:\n]*: )?(LLVM ERROR: out of memory|terminate called .*std::bad_alloc)"
)
"""The same in a build's log, which also quotes the source."""

_CAPABILITY_VERSION = 0x20080522
_CAP_DAC_READ_SEARCH = 1 << 2


def memory_limit_mib(configured: int | None) -> int:
    return configured or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4 // limits.MIB


def out_of_memory(configured: int | None) -> str:
    return (
        f"the job ran out of memory; a worker may use {memory_limit_mib(configured)} MiB. "
        "If it needs more, raise `limits.memory_mib` in the daemon's configuration"
    )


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


def lifeline(group: int) -> contextlib.ExitStack:
    """For the daemon to hold. When it is closed, if only by the daemon's death, the group is killed.

    Closing one end of a pipe signals the owner of the other. Unlike PR_SET_PDEATHSIG, that reaches the
    worker's children, and nothing in the worker can undo it.
    """
    ends = contextlib.ExitStack()
    for end in os.pipe():
        ends.callback(os.close, end)
        fcntl.fcntl(end, fcntl.F_SETOWN, -group)
        fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends
