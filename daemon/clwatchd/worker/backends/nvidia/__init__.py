"""NVIDIA's tools, which a live GPU's back end shares, and the `sm_*` targets that need no GPU."""

import re
from pathlib import Path

from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.backends import clang
from clwatchd.worker.backends.interface import Compiler
from clwatchd.worker.backends.nvidia import tools

INSTALL = f"ptxas ({tools.SOURCES}), and for OpenCL source {clang.INSTALL}"
EMBEDDED = False


def claims(name: str) -> bool:
    return bool(re.fullmatch(r"sm_?\d+[a-z]?", name))


def locate() -> list[Toolchain]:
    """One for all of the host's releases of ptxas, since each knows other chips."""
    compilers = [path for program in clang.programs()[:1] for path in clang.readable(program)]
    readable = (*tools.readable(), *compilers)
    return [Toolchain("nvidia", ptxas, "system", readable) for ptxas in tools.programs("ptxas")[:1]]


def load(toolchain: Toolchain, scratch: Path) -> Compiler:
    from clwatchd.worker.backends.nvidia.offline import Offline

    return Offline()
