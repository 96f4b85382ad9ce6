"""Intel's GPU driver. Its program binary is ocloc's, with the SPIR-V and the line tables inside.

Follows `Program::build` and `Program::packDeviceBinary` of Intel's `compute-runtime`.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from clwatchd.toolchains import intel
from clwatchd.toolchains.embedded import find_tool
from clwatchd.worker.backends.intel import binary
from clwatchd.worker.backends.interface import Build, UnreadableError, file_identity
from clwatchd.worker.backends.opencl.vendor import RefusedError, Vendor, with_kernels
from clwatchd.worker.unit import Unit


def identity() -> str:
    """The compiler is a package of its own, which the driver loads."""
    return file_identity(*intel.libraries(), *filter(None, [find_tool("spirv-dis")]))


def stages(unit: Unit, base: Build) -> Iterator[Build]:
    try:
        found = binary.describe(base.files.get("program.bin", b""))
    except UnreadableError as error:
        reason = f"clwatch cannot read the driver's binary: {error}"
        yield replace(base, missing=base.missing | dict.fromkeys(("il", "isa"), reason))
        return
    if "symbols" in found.missing:
        raise RefusedError(f"{base.log}error: {found.missing['symbols']}\n")
    yield with_kernels(replace(base, files=found.files, missing=found.missing), found.kernels)


# The driver's cache would grow with every save. Older releases use one only where they find a folder.
_NO_CACHE = {"NEO_CACHE_PERSISTENT": "0", "cl_cache_dir": "/nonexistent"}
VENDOR = Vendor(_NO_CACHE, ("-gline-tables-only",), identity, stages=stages)
