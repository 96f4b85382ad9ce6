"""Loads the C++ runtime that a driver brings, before pyopencl and numpy bring in the host's.

A process has one library of each name, and the host's can be too old for the driver. The driver itself
cannot go first, as its environment is not yet set.
"""

import contextlib
import ctypes
import os
import re
import subprocess
from pathlib import Path

_SHARED = (b"libgcc_s.so.1", b"libstdc++.so.6")  # the second needs the first


def load_for(driver: str) -> None:
    """The dynamic linker says which files a program with only this driver would get. No code of it runs."""
    linker = re.search(rb"(?m) (/\S*/ld(?:-|64\.)[^/\s]*)$", Path("/proc/self/maps").read_bytes())
    if not linker:
        return
    with contextlib.suppress(OSError):  # loading the driver then says what is wrong
        listed = subprocess.run([linker[1], "--list", driver], capture_output=True).stdout
        paths = dict(re.findall(rb"(?m)^\t(\S+) => (/.*) \(0x", listed))
        for name in filter(paths.__contains__, _SHARED):
            ctypes.CDLL(os.fsdecode(paths[name]))
