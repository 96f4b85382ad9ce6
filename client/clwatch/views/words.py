"""Figures, changes and diagnostics in words, the same in every view."""

import os
from collections.abc import Iterable

from clwatch.protocol.messages import ProjectState
from clwatch.protocol.report import Diagnostic, Kernel, Report
from clwatch.protocol.timing import Timing, verdict_text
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
_BRIEF = {"vector_registers": "regs", "instructions": "instrs"}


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
        "as written"
        if not kernel.vectorized
        else f"simd x{kernel.vector_width}"
        if kernel.vector_width
        else "simd"
    )


def change(kernel: Kernel, *, brief: bool = False) -> str:
    """`+2 registers, -14 instructions`, or `+2 regs, -14 instrs`"""
    names = _CHANGES | _BRIEF if brief else _CHANGES
    changes = ((kernel.change.get(figure), word) for figure, word in names.items())
    return ", ".join(
        f"{amount:+} {word[:-1] if abs(amount) == 1 else word}" for amount, word in changes if amount
    )


def verdict(timing: Timing, *, brief: bool = False) -> str:
    """`1.21x faster (1.19 to 1.23)`, or `1.21x faster`. A wrong answer's speed is beside the point."""
    if timing.wrong:
        return "wrong output"
    return verdict_text(timing).partition(" (")[0] if brief else verdict_text(timing)


def rates(timing: Timing) -> str:
    """`28.6 GB/s`"""
    known = ((timing.gb_per_s, "GB/s"), (timing.gflop_per_s, "GFLOP/s"))
    return ", ".join(f"{rate:{'.0f' if rate >= 99.95 else '#.3g'}} {unit}" for rate, unit in known if rate)


def state(report: Report, kernel: str | None = None) -> str:
    """`working`, `failed` or nothing, of a program or of one of its kernels."""
    if report.status != "error":
        return "working" if report.status == "partial" else ""
    blamed = {found.kernel for found in report.diagnostics if found.severity == "error"} or {None}
    return "failed" if kernel is None or blamed & {kernel, None} else ""


def activity(states: Iterable[ProjectState]) -> str:
    """What unsettled projects are doing."""
    states = list(states)
    done, jobs = sum(state.done for state in states), sum(state.jobs for state in states)
    counted = f"building: {done} of {jobs} done" if jobs else "starting"
    return next((state.activity for state in states if state.activity), counted)


def program(report: Report) -> str:
    is_file = report.program == report.source
    return short_path(f"{report.root}/{report.source}") if is_file else report.program


def target(report: Report, *, hosts: bool) -> str:
    """`gpu1/gfx1100@TILE=16`"""
    return f"{report.host}/{report.slot.label}" if hosts else report.slot.label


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
