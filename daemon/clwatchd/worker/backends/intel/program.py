"""What both of Intel's binary formats are read into."""

from typing import Any

from clwatch.protocol.record import Record
from clwatch.protocol.report import Argument, Kernel
from clwatchd.worker.backends.dwarf import LineTable

_SPACES: dict[str, Any] = {f"__{name}": name for name in ("global", "constant", "local")}
_ACCESS: dict[str, Any] = {f"__{name}": name for name in ("read_only", "write_only", "read_write")}


class KernelCode(Record):
    figures: Kernel
    code: bytes
    lines: LineTable


class DeviceProgram(Record):
    family: str
    kernels: dict[str, KernelCode]
    spirv: bytes
    undefined: tuple[str, ...]
    """Functions that are called and never defined, which the compiler leaves to the driver."""


def argument(space: str, access: str, name: str, type_and_size: str, qualifiers: str) -> Argument:
    type_name, is_const = type_and_size.partition(";")[0], "const" in qualifiers
    return Argument(name, type_name, _SPACES.get(space, "private"), _ACCESS.get(access), is_const)
