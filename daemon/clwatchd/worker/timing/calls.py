"""One kernel with its sizes and arguments, checked against the device and ready to enqueue."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import pyopencl as cl

from clwatch.config.cases import MisfitError, Names, positive, shape
from clwatch.languages import cltypes
from clwatch.protocol.analysis import Occupancy
from clwatch.protocol.launch import Step
from clwatchd.occupancy.model import occupancy
from clwatchd.worker.backends.opencl.devices import processor
from clwatchd.worker.timing.arguments import Arguments, Given, Local, Sampler, Shared
from clwatchd.worker.timing.loaded_build import LoadedBuild
from clwatchd.worker.timing.memory import Memory
from clwatchd.worker.timing.problems import ImpossibleError

_REFUSALS = (
    cl.status_code.INVALID_WORK_GROUP_SIZE,
    cl.status_code.INVALID_WORK_ITEM_SIZE,
    cl.status_code.INVALID_GLOBAL_WORK_SIZE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
)


class Call:
    def __init__(
        self, build: LoadedBuild, step: Step, names: Names, arguments: Arguments, prefix: str
    ) -> None:
        self._build = build
        self._harness = build.harness
        self.name = step.kernel
        self.figures = build.figures(step.kernel)
        names = {**_device_names(self._harness.device), **names}
        self.local_size = self._local_size(step, names)
        names = {**_axes("local", self.local_size), **names}
        self.global_size = tuple(positive(size, names, "global") for size in step.global_size)
        self.names = {**_axes("global", self.global_size), **names}
        self.given = arguments.of(step, self.names, prefix)
        self._held: list[Any] = []  # a kernel does not keep its arguments alive

    @property
    def identity(self) -> tuple[object, ...]:
        """Of the launch, but for the content of its buffers."""
        return self.global_size, self.local_size, tuple(self.given.values())

    @cached_property
    def occupancy(self) -> Occupancy | None:
        if not self.local_size:
            return None
        chip = processor(self._harness.device)
        return occupancy(chip, self.figures, math.prod(self.local_size), self._local_arguments)

    @property
    def _local_arguments(self) -> int:
        return sum(given.size for given in self.given.values() if isinstance(given, Local))

    def _local_size(self, step: Step, names: Names) -> tuple[int, ...] | None:
        dimensions, required = len(step.global_size), self.figures.required_work_group
        if required and math.prod(required[dimensions:]) > 1:
            raise MisfitError(
                f"{self.name} requires work-groups of {shape(required)}: `global` needs more dimensions"
            )
        local = required[:dimensions] if required else None
        if step.local is not None:
            local = tuple(positive(size, names, "local") for size in step.local)
            if len(local) != dimensions:
                raise MisfitError(
                    f"`global` and `local` must have as many dimensions, not {dimensions} and {len(local)} "
                    "(sizes to choose from are a list of lists: local = [[64], [128]])"
                )
            if required and local != required[:dimensions]:
                raise ImpossibleError(f"local is {shape(local)}, but {self.name} requires {shape(required)}")
        most, sides = self._harness.device.max_work_group_size, self._harness.device.max_work_item_sizes
        if local and (math.prod(local) > most or any(a > b for a, b in zip(local, sides, strict=False))):
            raise ImpossibleError(
                f"local is {shape(local)}; this device takes {most} work-items a group, within {shape(sides)}"
            )
        return local

    def bind(self, program: cl.Program, memories: Mapping[str, Memory]) -> None:
        self.kernel = self._build.kernel(program, self.name)
        # PoCL aborts when local memory runs out, so the driver's own check cannot be waited for.
        needed = (self.figures.local_bytes or 0) + self._local_arguments
        if needed > (most := self._harness.device.local_mem_size):
            raise ImpossibleError(f"{self.name} needs {needed} bytes of local memory; this device has {most}")
        self._held.clear()
        for index, (argument, given) in enumerate(self.given.items()):
            try:
                self._held.append(self._value(given, memories))
                self.kernel.set_arg(index, self._held[-1])
            except cl.Error as error:
                raise MisfitError(
                    f"the driver refuses argument `{cltypes.declaration(argument)}`: {error}"
                ) from None

    def _value(self, given: Given, memories: Mapping[str, Memory]) -> Any:
        match given:
            case Shared(name):
                return memories[name].handle
            case Local(size):
                return cl.LocalMemory(size)
            case Sampler(normalized, addressing, filter_mode):
                modes = (
                    getattr(cl.addressing_mode, addressing.upper()),
                    getattr(cl.filter_mode, filter_mode.upper()),
                )
                return cl.Sampler(self._harness.context, normalized, *modes)
        return given

    def enqueue(self) -> cl.Event:
        try:
            return cl.enqueue_nd_range_kernel(
                self._harness.queue, self.kernel, self.global_size, self.local_size
            )
        except cl.Error as error:
            if error.code not in _REFUSALS:
                raise
            self._harness.queue.finish()  # raises if the trouble is an earlier kernel's
            raise ImpossibleError(self._refusal(error)) from None

    def _refusal(self, error: cl.Error) -> str:
        # Asked only now: some devices allow a remainder, and NVIDIA runs larger groups than it admits to.
        local, most = self.local_size or (), self.figures.max_work_group
        if any(whole % part for whole, part in zip(self.global_size, local, strict=False)):
            return (
                f"global {shape(self.global_size)} is not a multiple of local {shape(local)}; "
                'try global = ["round_up(N, local_x)"]'
            )
        if most and math.prod(local) > most:
            return f"local is {shape(local)}, but {self.name} has resources for {most} work-items in a group"
        return f"the driver refuses to launch {self.name}: {error}"


def _device_names(device: cl.Device) -> dict[str, int]:
    """What host programs size their launches by."""
    return {
        "on_cpu": int(bool(device.type & cl.device_type.CPU)),
        "compute_units": device.max_compute_units,
        "max_work_group": device.max_work_group_size,
    }


def _axes(name: str, size: tuple[int, ...] | None) -> dict[str, int]:
    return dict(zip((f"{name}_{axis}" for axis in "xyz"), (*size, 1, 1), strict=False)) if size else {}
