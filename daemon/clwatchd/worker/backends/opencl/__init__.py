"""Live devices, through the OpenCL drivers that the host has, or else the embedded PoCL."""

import os
from pathlib import Path

from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.backends.interface import Compiler
from clwatchd.worker.backends.opencl import runtime_libraries


def load(toolchain: Toolchain, scratch: Path) -> Compiler:
    os.environ["PYOPENCL_NO_CACHE"] = "1"  # read on import; that cache misses changes in headers
    runtime_libraries.load_for(toolchain.location)
    name = os.path.basename(toolchain.location)
    if name.startswith("libpocl"):
        from clwatchd.worker.backends.opencl.pocl.driver import Pocl

        return Pocl(toolchain, scratch)
    if name.startswith("libintelocl"):
        from clwatchd.worker.backends.opencl.intel_cpu.driver import IntelCpu

        return IntelCpu(toolchain, scratch)
    if name.startswith("libamdocl"):
        from clwatchd.worker.backends.opencl.amd import AmdDriver

        return AmdDriver(toolchain, scratch)
    from clwatchd.worker.backends.opencl.driver import Driver

    return Driver(toolchain, scratch)
