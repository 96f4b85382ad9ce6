"""Live devices, through the OpenCL drivers that the host has, or else the embedded PoCL."""

import ctypes
import os
from pathlib import Path

from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.backends.interface import Compiler


def load(toolchain: Toolchain, scratch: Path) -> Compiler:
    os.environ["PYOPENCL_NO_CACHE"] = "1"  # read on import; that cache misses changes in headers
    if toolchain.origin == "embedded":
        # Else pyopencl brings in the host's, which can be too old for this LLVM.
        ctypes.CDLL(os.path.join(os.path.dirname(toolchain.location), "libstdc++.so.6"))
    name = os.path.basename(toolchain.location)
    if name.startswith("libpocl"):
        from clwatchd.worker.backends.opencl.pocl.driver import Pocl

        return Pocl(toolchain, scratch)
    if name.startswith("libamdocl"):
        from clwatchd.worker.backends.opencl.amd import AmdDriver

        return AmdDriver(toolchain, scratch)
    from clwatchd.worker.backends.opencl.driver import Driver

    return Driver(toolchain, scratch)
