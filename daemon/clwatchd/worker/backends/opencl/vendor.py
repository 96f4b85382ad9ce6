"""What a driver's own module adds to what the OpenCL API gives."""

import importlib
import os
from collections.abc import Iterator
from typing import Protocol, cast

from msgspec.structs import replace

from clwatchd.worker.backends.interface import Build, Compiled, Unit, overlaid

# By library name, because a driver's environment must be set before it can be asked for its name.
_MODULES = {"libnvidia-opencl": "nvidia", "libamdocl": "amd", "libigdrcl": "intel"}


class Vendor(Protocol):
    """A module beside this one."""

    ENVIRONMENT: dict[str, str]
    """Set before the driver loads."""
    OPTIONS: tuple[str, ...]
    """Added to the user's."""

    def identity(self) -> str:
        """Of the tools that it runs beside the driver."""

    def loadable(self, unit: Unit) -> bytes:
        """What `clCreateProgramWithBinary` takes for a unit that is not OpenCL source.

        Raises `RefusedError` if the unit is at fault.
        """

    def log(self, unit: Unit, text: str) -> str:
        """A failed build's log, in the user's files and lines."""

    def stages(self, unit: Unit, base: Build) -> Iterator[Build]:
        """Adds to `base`: a good build's log, `program.bin`, and what the API tells of each kernel."""


class RefusedError(Exception):
    """The source does not build. The message is the build log."""


def vendor_of(library: str) -> Vendor:
    name = os.path.basename(library)
    module = next((module for stem, module in _MODULES.items() if name.startswith(stem)), "plain")
    return cast(Vendor, importlib.import_module(f"{__package__}.{module}"))


def with_kernels(base: Build, read: dict[str, Compiled]) -> Build:
    """Lays what was read from the binary over what the API tells. The API says which kernels there are."""
    kernels = dict(base.kernels)
    for name in kernels.keys() & read.keys():
        told = kernels[name].figures
        figures = overlaid(told, read[name].figures)
        kernels[name] = Compiled(
            replace(figures, arguments=told.arguments or figures.arguments), read[name].listing
        )
    return replace(base, kernels=kernels)
