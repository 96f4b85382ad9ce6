"""A kernel's figures by name, for tables and comparisons."""

from clwatch.protocol.report import Kernel

WORDS = {
    "vector_registers": "vector registers",
    "scalar_registers": "scalar registers",
    "accumulation_registers": "accumulation registers",
    "spill_bytes": "spill bytes",
    "scratch_bytes": "scratch bytes",
    "local_bytes": "local bytes",
    "code_bytes": "code bytes",
    "instructions": "instructions",
    "occupancy": "waves",
}


def figures(kernel: Kernel) -> dict[str, int]:
    """Those that are known. Occupancy is in waves."""
    found = {name: getattr(kernel, name) for name in WORDS}
    found["occupancy"] = kernel.occupancy and kernel.occupancy.waves
    return {name: value for name, value in found.items() if value is not None}


def figures_before(kernel: Kernel) -> dict[str, int]:
    """Those of the build that the daemon compared it with."""
    return {name: value - kernel.change.get(name, 0) for name, value in figures(kernel).items()}
