"""Figures, changes and diagnostics in words, the same in every view."""

import os
from collections.abc import Iterable

from clwatch.protocol.report import Diagnostic, Kernel
from clwatch.results import Result

UNKNOWN = "-"
_CHANGES = {
    "vector_registers": "registers",
    "spill_bytes": "spill bytes",
    "scratch_bytes": "scratch bytes",
    "local_bytes": "local bytes",
    "occupancy": "waves",
    "vector_width": "lanes",
    "instructions": "instructions",
}


def registers(kernel: Kernel) -> str:
    """`24v 18s`: vector, scalar and accumulation registers."""
    counts = (
        (kernel.vector_registers, "v"),
        (kernel.scalar_registers, "s"),
        (kernel.accumulation_registers or None, "a"),
    )
    return " ".join(f"{count}{kind}" for count, kind in counts if count is not None) or UNKNOWN


def spills(kernel: Kernel) -> str:
    return UNKNOWN if kernel.spill_bytes is None else f"{kernel.spill_bytes} B" if kernel.spill_bytes else "0"


def occupancy(kernel: Kernel) -> str:
    """Waves on a GPU. On the CPU, what stands for it: whether the kernel was vectorized."""
    if kernel.occupancy:
        return f"{kernel.occupancy.waves}/{kernel.occupancy.max_waves}"
    if kernel.vectorized is None:
        return UNKNOWN
    return (
        "scalar"
        if not kernel.vectorized
        else f"simd x{kernel.vector_width}"
        if kernel.vector_width
        else "simd"
    )


def change(kernel: Kernel) -> str:
    """`+2 registers, -14 instructions`"""
    changes = ((kernel.change.get(figure), word) for figure, word in _CHANGES.items())
    return ", ".join(
        f"{amount:+} {word[:-1] if abs(amount) == 1 else word}" for amount, word in changes if amount
    )


def short_path(path: str | os.PathLike[str]) -> str:
    """Relative to the current folder where that is shorter, so that an editor can follow it."""
    try:
        return min(os.fspath(path), os.path.relpath(path), key=len)
    except (OSError, ValueError):
        return os.fspath(path)


def merged_diagnostics(results: Iterable[Result]) -> dict[Diagnostic, list[Result]]:
    """Each once, with the results that have it."""
    merged: dict[Diagnostic, list[Result]] = {}
    for result in results:
        for diagnostic in result.diagnostics:
            merged.setdefault(diagnostic, []).append(result)
    return merged


def origin(results: Iterable[Result], *, hosts: bool) -> str:
    """`cpu, gfx1100`"""
    return ", ".join(dict.fromkeys(f"{r.report.host}/{r.target}" if hosts else r.target for r in results))


def diagnostic_line(diagnostic: Diagnostic, results: list[Result], *, hosts: bool) -> str:
    """`file:line:col: error: message [targets]`"""
    report = results[0].report
    place = (
        short_path(diagnostic.file or f"{report.root}/{report.source}"),
        diagnostic.line,
        diagnostic.column,
    )
    where = ":".join(str(part) for part in place if part)
    return f"{where}: {diagnostic.severity}: {diagnostic.message} [{origin(results, hosts=hosts)}]"
