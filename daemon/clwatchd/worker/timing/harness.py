"""One device as a place to measure. It outlives a job: the next save finds its programs and data there.

Data is restored and compared on the device, since a fast GPU gets through it a hundred times
sooner than the bus could carry it.
"""

from collections.abc import Callable, Hashable
from functools import cached_property
from importlib import resources
from typing import Any, Protocol, TypeVar

import numpy as np
import pyopencl as cl

from clwatch.protocol import limits
from clwatch.protocol.limits import MIB
from clwatch.protocol.target import Target
from clwatchd.worker.backends.interface import Unit
from clwatchd.worker.timing.contents import Content
from clwatchd.worker.timing.images import ImageLayout
from clwatchd.worker.timing.layouts import Array, Type
from clwatchd.worker.timing.memory import GUARD_BYTES, Memory
from clwatchd.worker.timing.problems import ImpossibleError, Interruptible

T = TypeVar("T")

_KEPT_BYTES = 2048 * MIB
_KEPT_PROGRAMS = 32
_KEPT_TYPES = 1024
_SCRAMBLED_BYTES = 32 << 10


class Live(Hashable, Protocol):
    """The back end of a live device."""

    def open(self, target: Target) -> tuple[cl.Context, cl.Device]: ...

    def program(self, unit: Unit) -> cl.Program: ...


class Harness:
    def __init__(self, compiler: Live, target: Target) -> None:
        self.compiler = compiler
        self._target = target
        self.context, self.device = compiler.open(target)
        self.cpu = target.kind == "cpu"
        self.queue = cl.CommandQueue(self.context, self.device, cl.command_queue_properties.PROFILING_ENABLE)
        self._programs: dict[Hashable, cl.Program] = {}
        self._types: dict[Hashable, Type] = {}
        self._memories: dict[Hashable, Memory] = {}
        self._in_use: set[Hashable] = set()
        self._group = min(256, self.device.max_work_group_size)
        self._own: dict[Hashable, dict[str, cl.Kernel]] = {}
        self.flag = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 8)
        """Where our own kernels leave their answers."""
        self.overrun = False
        """Whether a kernel has written outside a buffer during this launch."""
        self._zeros: cl.Buffer | None = None

    def kernel(self, file: str, name: str, defines: tuple[tuple[str, object], ...] = ()) -> cl.Kernel:
        """One of our own, compiled when it is first needed."""
        if (file, defines) not in self._own:
            text = "".join(f"#define {key} {value}\n" for key, value in defines).encode()
            text += resources.files(__package__).joinpath(file).read_bytes()
            program = self.compiler.program(Unit(self._target, "opencl", file, text, (), ()))
            self._own[file, defines] = {kernel.function_name: kernel for kernel in program.all_kernels()}
        return self._own[file, defines][name]

    @cached_property
    def has_clock(self) -> bool:
        """Whether the device's timestamps are real. Mesa's rusticl 22 gives every launch the same ones."""
        events = [self._differ(self.flag, self.flag, 0) for _ in range(4)]
        self.queue.finish()
        try:
            spans = [(event.profile.start, event.profile.end) for event in events]
        except cl.Error:
            return False
        return spans[0][0] < spans[-1][0] and any(start < end for start, end in spans)

    def program(self, key: Hashable, unit: Callable[[], Unit]) -> cl.Program:
        return _recalled(self._programs, key, lambda: self.compiler.program(unit()), _KEPT_PROGRAMS)

    def type(self, key: Hashable, learn: Callable[[], Type]) -> Type:
        return _recalled(self._types, key, learn, _KEPT_TYPES)

    def check_room(self, sizes: dict[str, int]) -> None:
        # Each buffer is there up to five times: as given, in use, prepared by two builds, and as a result.
        most = min(limits.LAUNCH_BYTES, self.device.global_mem_size // 5)
        largest = self.device.max_mem_alloc_size - 2 * GUARD_BYTES
        for name, size in sizes.items():
            if size > largest:
                raise ImpossibleError(
                    f"{name} takes {size // MIB} MiB; this device's limit is {largest // MIB} MiB"
                )
        if (total := sum(sizes.values())) > most:
            raise ImpossibleError(
                f"the buffers take {total // MIB} MiB; the limit on this device is {most // MIB} MiB"
            )

    def memory(self, content: Content, image: ImageLayout | None = None) -> Interruptible[Memory]:
        key = (content.key(), image)
        self._in_use.add(key)
        if (memory := self._memories.pop(key, None)) is None:
            self._trim(2 * content.size)
            memory = Memory(self.queue, content, image)
            yield from memory.fill(content)
        self._memories[key] = memory
        return memory

    def release(self) -> None:
        """Ends a launch. The device is shared, so only so much stays for the next save."""
        self._in_use.clear()
        self.overrun = False
        self._trim(0)

    def _trim(self, coming: int) -> None:
        excess = coming + sum(memory.footprint for memory in self._memories.values())
        excess -= min(_KEPT_BYTES, self.device.global_mem_size // 8)
        for key in [key for key in self._memories if key not in self._in_use]:
            if excess > 0:
                excess -= self._memories.pop(key).footprint

    def equal(self, a: cl.Buffer, b: cl.Buffer, size: int) -> bool:
        if a is b:
            return True
        cl.enqueue_fill_buffer(self.queue, self.flag, np.zeros(1, np.uint32), 0, 4)
        self._differ(a, b, size)
        return not self.read(self.flag, 0, 4).any()

    def _differ(self, a: cl.Buffer, b: cl.Buffer, size: int) -> cl.Event:
        return self.launch(
            self.kernel("harness.cl", "differ"), size // 16 + 1, a, b, np.uint64(size), self.flag
        )

    def zeros(self, size: int) -> cl.Buffer:
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, -(-size // 128) * 128)
        cl.enqueue_fill_buffer(self.queue, buffer, np.zeros(32, np.uint32), 0, buffer.size)
        return buffer

    def upload(self, raw: Array) -> cl.Buffer:
        return cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=raw)

    def read(self, buffer: cl.Buffer, offset: int, size: int) -> Array:
        raw = np.empty(size, np.uint8)
        cl.enqueue_copy(self.queue, raw, buffer, src_offset=offset)
        return raw

    def evict(self) -> None:
        stride = 4 if self.cpu else 1  # a CPU fetches the whole line for one word
        if self._zeros is None:
            self._zeros = self.zeros(self._sweep_bytes())
        items = self._zeros.size // 16 // stride // self._group * self._group
        self.launch(self.kernel("harness.cl", "sweep"), items, self._zeros, np.uint32(stride), self.flag)

    def idle(self, turns: int) -> cl.Event:
        kernel = self.kernel("harness.cl", "idle")
        _set_arguments(kernel, np.uint32(turns), self.flag)
        return cl.enqueue_nd_range_kernel(self.queue, kernel, (1,), (1,))

    def scramble_local_memory(self, seed: int) -> None:
        size = min(self.device.local_mem_size // 2, _SCRAMBLED_BYTES)
        items = 8 * self.device.max_compute_units * self._group
        arguments = cl.LocalMemory(size), np.uint32(size // 4), np.uint32(seed), self.flag
        self.launch(self.kernel("harness.cl", "scramble"), items, *arguments)
        self.queue.finish()

    def _sweep_bytes(self) -> int:
        told = 2 * self.device.global_mem_cache_size
        if self.cpu:  # it tells of one last-level cache, and a large CPU has one for every few cores
            size = min(max(told * -(-self.device.max_compute_units // 16), 16 * MIB), 1024 * MIB)
        else:  # GPUs understate theirs, 4 MB for 50, but no card's is above a hundredth of its memory
            size = max(told, min(self.device.global_mem_size // 64, 256 * MIB))
        return max(min(size, self.device.max_mem_alloc_size) // MIB, 1) * MIB

    def launch(self, kernel: cl.Kernel, items: int, *arguments: Any) -> cl.Event:
        _set_arguments(kernel, *arguments)
        # One local size for all, because PoCL compiles a kernel anew for each.
        return cl.enqueue_nd_range_kernel(
            self.queue, kernel, (-(-items // self._group) * self._group,), (self._group,)
        )


def _set_arguments(kernel: cl.Kernel, *values: Any) -> None:
    # Kernel.set_args would first generate and compile Python code.
    for index, value in enumerate(values):
        kernel.set_arg(index, value)


def _recalled(kept: dict[Hashable, T], key: Hashable, make: Callable[[], T], most: int) -> T:
    kept[key] = value = kept.pop(key) if key in kept else make()
    if len(kept) > most:
        del kept[next(iter(kept))]
    return value
