"""Finds out whether a device still answers, after a kernel on it had to be killed."""

import pyopencl as cl

from clwatch.protocol.target import Target
from clwatchd.worker.backends.interface import Compiler
from clwatchd.worker.backends.opencl.driver import Driver


def probe(compiler: Compiler, target: Target) -> None:
    assert isinstance(compiler, Driver)
    context, device = compiler.open(target)
    queue = cl.CommandQueue(context, device)
    first, second = (cl.Buffer(context, cl.mem_flags.READ_WRITE, 4096) for _ in range(2))
    cl.enqueue_copy(queue, second, first).wait()
