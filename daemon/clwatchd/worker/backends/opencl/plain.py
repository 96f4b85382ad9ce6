"""A driver whose binaries we cannot read: it gives what the OpenCL API tells, and no more."""

from collections.abc import Iterator

from msgspec.structs import replace

from clwatchd.worker.backends.interface import Build, Unit
from clwatchd.worker.backends.opencl.vendor import RefusedError

ENVIRONMENT: dict[str, str] = {}
OPTIONS: tuple[str, ...] = ()


def identity() -> str:
    return ""


def loadable(unit: Unit) -> bytes:
    if unit.language != "binary":
        raise RefusedError(
            f"error: {unit.target.name} takes OpenCL C and its own binaries, not {unit.source}"
        )
    return unit.text


def log(unit: Unit, text: str) -> str:
    return text


def stages(unit: Unit, base: Build) -> Iterator[Build]:
    reason = f"the OpenCL API does not give it, and clwatch cannot read binaries of {unit.target.compiler}"
    absent = ("il", "isa", "assembly", "vector_registers", "scalar_registers", "spill_bytes", "code_bytes")
    yield replace(base, missing=dict.fromkeys(absent, reason) | base.missing)
