"""What a driver's own module adds to what the OpenCL API gives."""

import importlib
import os
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from clwatch.protocol.record import Record
from clwatchd.worker.backends.interface import Build, Compiled, overlaid
from clwatchd.worker.unit import Unit

# By library name, because a driver's environment must be set before it can be asked for its name.
_MODULES = {"libnvidia-opencl": "nvidia", "libamdocl": "amd", "libigdrcl": "intel"}


class RefusedError(Exception):
    """The source does not build. The message is the build log."""


def _own_binary(unit: Unit) -> bytes:
    if unit.language != "binary":
        raise RefusedError(
            f"error: {unit.target.name} takes OpenCL C and its own binaries, not {unit.source}"
        )
    return unit.text


def _unread(unit: Unit, base: Build) -> Iterator[Build]:
    reason = f"the OpenCL API does not give it, and clwatch cannot read binaries of {unit.target.compiler}"
    absent = ("il", "isa", "assembly", "vector_registers", "scalar_registers", "spill_bytes", "code_bytes")
    yield replace(base, missing=dict.fromkeys(absent, reason) | base.missing)


class Vendor(Record):
    """The defaults are for a driver whose binaries we cannot read."""

    environment: dict[str, str] = {}
    """Set before the driver loads."""
    options: tuple[str, ...] = ()
    """Added to the user's."""
    identity: Callable[[], str] = str
    """Of the tools that it runs beside the driver."""
    loadable: Callable[[Unit], bytes] = _own_binary
    """What `clCreateProgramWithBinary` takes for a unit that is not source. May raise `RefusedError`."""
    log: Callable[[Unit, str], str] = lambda unit, text: text
    """A failed build's log, in the user's files and lines."""
    stages: Callable[[Unit, Build], Iterator[Build]] = _unread
    """Adds to a good build, which has its log, `program.bin`, and what the API tells of each kernel."""


def vendor_of(library: str) -> Vendor:
    name = os.path.basename(library)
    module = next((module for stem, module in _MODULES.items() if name.startswith(stem)), None)
    return importlib.import_module(f"{__package__}.{module}").VENDOR if module else Vendor()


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
