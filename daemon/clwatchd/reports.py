"""Composes the report that is published, from a build, its measurements and the previous good build."""

import posixpath

from msgspec.structs import replace

from clwatch.protocol.diff import listing_diff
from clwatch.protocol.record import digest
from clwatch.protocol.report import Diagnostic, Kernel, Report
from clwatch.protocol.timing import Timing
from clwatchd.plan import Job
from clwatchd.store.blobs import Blobs
from clwatchd.store.cache import Result
from clwatchd.workers.jobs import Measured

_COMPARED = (
    *("vector_registers", "scalar_registers", "accumulation_registers", "spill_bytes", "scalar_spills"),
    *("scratch_bytes", "local_bytes", "code_bytes", "instructions", "vector_width"),
)
_COMMENT_MARKS = {".isa": ";", ".ll": ";", ".s": ";", ".spvasm": ";", ".ptx": "//", ".diff": "#"}
_STALE = "STALE: this is from the last good build, and the latest save failed"


def built(job: Job, result: Result, host: str, project: str, previous: Report | None) -> Report:
    inputs, before = job.inputs, previous.kernels if previous else {}
    hashes = [inputs.files[source] for source in inputs.recipe.sources]
    kernels = {
        name: replace(
            kernel,
            file=_absolute(inputs.root, kernel.file),
            change=_change(before[name], kernel) if name in before else {},
        )
        for name, kernel in result.kernels.items()
    }
    return Report(
        format=1,
        host=host,
        project=project,
        root=inputs.root,
        program=job.slot.program,
        source=inputs.recipe.sources[-1],
        source_sha256=hashes[0] if len(hashes) == 1 else digest(hashes),
        target=job.slot.target,
        variant=job.variant,
        compiler=inputs.recipe.target.compiler,
        options=result.options,
        status=result.status,
        diagnostics=_placed(inputs.root, result.diagnostics),
        kernels=kernels,
        files=result.files,
        missing=result.missing,
        defines=inputs.recipe.defines,
        baseline=job.baseline.name if job.baseline else None,
        cached=result.cached,
    )


def measured(report: Report, found: Measured, blobs: Blobs) -> Report:
    failed = any(diagnostic.severity == "error" for diagnostic in found.diagnostics)
    kernels = {
        name: replace(kernel, timings=found.timings.get(name, {}), skipped=found.skipped.get(name, {}))
        for name, kernel in report.kernels.items()
    }
    return replace(
        report,
        status="partial" if not found.final else "error" if failed else "ok",
        diagnostics=report.diagnostics + _placed(report.root, found.diagnostics),
        kernels=kernels,
        files={name: blobs.put(text) for name, text in found.files.items()} | report.files,
    )


def with_listings(found: Measured, report: Report) -> Measured:
    """For a measurement that began before the listings came."""

    def listed(timing: Timing) -> Timing:
        steps = (replace(step, listing=report.kernels[step.kernel].listing) for step in timing.steps)
        return replace(timing, steps=tuple(steps))

    timings = {
        name: {label: listed(one) for label, one in its.items()} for name, its in found.timings.items()
    }
    return replace(found, timings=timings)


def changed_listings(report: Report, previous: Report | None) -> dict[str, tuple[str, str]]:
    """The old and new blob of each listing that needs a diff."""
    pairs = {}
    for kernel in report.kernels.values():
        if previous and kernel.listing and kernel.listing in previous.files:
            old, new = previous.files[kernel.listing], report.files[kernel.listing]
            if old != new or _diff_name(kernel.listing) in previous.files:  # an old diff is emptied
                pairs[kernel.listing] = (old, new)
    return pairs


def diffs(pairs: dict[str, tuple[str, str]], blobs: Blobs) -> dict[str, str]:
    made = {}
    for name, (old, new) in pairs.items():
        before, after = (b"", b"") if old == new else (blobs.get(old), blobs.get(new))
        if before is not None and after is not None:
            made[_diff_name(name)] = blobs.put(listing_diff(before, after, name))
    return made


def with_stale(report: Report, previous: Report | None, blobs: Blobs) -> Report:
    """Keeps the listings that this revision lacks, since an editor may have them open.

    After an error their first line says so. While more is on its way they are left untouched.
    """
    if report.status == "ok" or not previous:
        return report
    kept = {}
    for name, blob in previous.files.items():
        mark = _COMMENT_MARKS.get(posixpath.splitext(name)[1])
        if not mark or name in report.files or blobs.lacking([blob]):
            continue
        if report.status == "partial":
            kept[name] = blob
        elif (text := blobs.get(blob)) is not None:
            kept[name] = blobs.put(f"{mark} {_STALE}\n".encode() + text)
    return replace(report, files=report.files | kept, stale=tuple(kept))


def _diff_name(listing: str) -> str:
    return listing.removesuffix(".isa") + ".diff"


def _change(before: Kernel, after: Kernel) -> dict[str, int]:
    pairs = {figure: (getattr(before, figure), getattr(after, figure)) for figure in _COMPARED}
    if before.occupancy and after.occupancy:
        pairs["occupancy"] = (before.occupancy.waves, after.occupancy.waves)
    return {
        figure: new - old for figure, (old, new) in pairs.items() if None not in (old, new) and old != new
    }


def _placed(root: str, diagnostics: tuple[Diagnostic, ...]) -> tuple[Diagnostic, ...]:
    return tuple(replace(diagnostic, file=_absolute(root, diagnostic.file)) for diagnostic in diagnostics)


def _absolute(root: str, file: str | None) -> str | None:
    return file and posixpath.normpath(posixpath.join(root, file))
