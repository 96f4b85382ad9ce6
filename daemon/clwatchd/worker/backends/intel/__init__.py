"""The `intel-*` targets, through ocloc: the compiler of Intel's OpenCL driver, without the driver."""

import os
import shutil
from pathlib import Path

from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.backends.intel import libraries
from clwatchd.worker.backends.interface import Compiler

INSTALL = "Intel's ocloc (Debian 12: `apt-get install intel-opencl-icd`; elsewhere the package `intel-ocloc`)"
EMBEDDED = False


def claims(name: str) -> bool:
    return name.startswith("intel-")


def locate() -> list[Toolchain]:
    if not (found := shutil.which("ocloc")):
        return []
    program = os.path.realpath(found)
    return [Toolchain("intel", program, "system", (program, *libraries.installed()))]


def load(toolchain: Toolchain, scratch: Path) -> Compiler:
    from clwatchd.worker.backends.intel.ocloc import Ocloc

    return Ocloc(toolchain.location)
