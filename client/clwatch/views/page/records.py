"""What a page is made from: each result, with what the history adds to it."""

from collections.abc import Iterable

from msgspec.structs import replace

from clwatch import past
from clwatch.figures import figures
from clwatch.protocol.diff import listing_diff
from clwatch.protocol.history import Revision
from clwatch.protocol.record import Record
from clwatch.protocol.report import Kernel, Report, Slot
from clwatch.protocol.timing import Timing
from clwatch.results import Result, in_order
from clwatch.views.comparison import daemon_diffs

SAVES = 50
"""How many of a result's saves are plotted."""


class Dossier(Record):
    result: Result
    sources: dict[str, bytes] = {}
    """As they were compiled, whatever is on the disk by now."""
    saves: tuple[Revision, ...] = ()
    """Newest first, from this result's own."""
    against: str | None = None
    """What `diffs` and each kernel's `change` compare with."""
    diffs: dict[str, bytes] = {}
    """By kernel. Empty where the code is the same, and absent where there was none."""


def dossiers(results: Iterable[Result]) -> list[Dossier]:
    ordered = in_order(results)
    projects: dict[tuple[str, str], dict[Slot, Dossier]] = {}
    for result in ordered:
        projects.setdefault(result.key[:2], {})[result.report.slot] = _begun(result)
    for (host, root), found in projects.items():
        for save in past.recorded(host, root, tuple({slot.program for slot in found})):
            dossier = found.get(save.report.slot)
            if dossier and dossier.result.kernels and len(dossier.saves) < SAVES:
                found[save.report.slot] = _with(dossier, save)
    return [projects[result.key[:2]][result.report.slot] for result in ordered]


def _begun(result: Result) -> Dossier:
    if (baseline := result.report.baseline) and "baseline" not in result.report.missing:
        same = {name: b"" for name, kernel in result.kernels.items() if kernel.listing}
        return Dossier(result, against=baseline, diffs=same | daemon_diffs(result))
    # The daemon compared it with its last build, which is this same one if nothing was saved since.
    kernels = {name: replace(kernel, change={}) for name, kernel in result.kernels.items()}
    return Dossier(_having(result, kernels))


def _with(dossier: Dossier, save: past.Save) -> Dossier:
    baseline = dossier.result.report.baseline
    if not dossier.saves:
        if not _is_of(save.report, dossier.result.report):
            return dossier  # saved since, or this one did not build
        result = (
            dossier.result if baseline or save.report.baseline else _judged_as(dossier.result, save.report)
        )
        own = replace(save.revision, report=result.report) if _is_timed(result.report) else save.revision
        return replace(dossier, result=result, sources=save.sources(), saves=(own,))
    if len(dossier.saves) == 1 and not baseline:
        dossier = _compared(dossier, save)
    return replace(dossier, saves=(*dossier.saves, save.revision))


def _is_of(saved: Report, now: Report) -> bool:
    """Whether they are one build. Under `--kernel`, `now` has only some of its kernels."""
    return (saved.source_sha256, saved.options) == (now.source_sha256, now.options) and all(
        name in saved.kernels and saved.files.get(kernel.listing or "") == now.files.get(kernel.listing or "")
        for name, kernel in now.kernels.items()
    )


def _is_timed(report: Report) -> bool:
    return any(kernel.timings for kernel in report.kernels.values())


def _judged_as(result: Result, saved: Report) -> Result:
    """Today's times, with the verdicts that the save got: timing it again only compares it with itself."""

    def judged(now: Timing, then: Timing | None) -> Timing:
        sizes = [[(step.global_size, step.local_size) for step in one.steps] for one in (now, then or now)]
        if not then or now.verdict != "same" or now.ratio or sizes[0] != sizes[1]:
            return now
        differences = (*now.differences, *(one for one in then.differences if one.against == "previous"))
        return replace(
            now,
            verdict=then.verdict,
            ratio=then.ratio,
            ratio_interval=then.ratio_interval,
            differences=differences,
        )

    kernels = {}
    for name, kernel in result.kernels.items():
        timings = {
            key: judged(now, saved.kernels[name].timings.get(key)) for key, now in kernel.timings.items()
        }
        kernels[name] = replace(kernel, timings=timings)
    return _having(result, kernels)


def _having(result: Result, kernels: dict[str, Kernel]) -> Result:
    return replace(result, report=replace(result.report, kernels=kernels))


def _compared(dossier: Dossier, previous: past.Save) -> Dossier:
    result, old = dossier.result, previous.report
    kernels, listings = dict(result.kernels), {}
    for name in kernels.keys() & old.kernels.keys():
        was, now = figures(old.kernels[name]), figures(kernels[name])
        change = {
            figure: now[figure] - was[figure] for figure in now if was.get(figure, now[figure]) != now[figure]
        }
        kernels[name] = replace(kernels[name], change=change)
        if (before := old.kernels[name].listing) and (after := kernels[name].listing):
            listings[name] = (old.files[before], after)
    changed = {name: blob for name, (blob, after) in listings.items() if blob != result.report.files[after]}
    texts = previous.fetch(changed)
    diffs = {
        name: listing_diff(texts[blob], result.read(after), name) if name in changed else b""
        for name, (blob, after) in listings.items()
    }
    return replace(dossier, result=_having(result, kernels), against="the previous save", diffs=diffs)
