"""What a page is made from: each result, with what the history adds to it."""

from collections.abc import Iterable

from msgspec.structs import replace

from clwatch import past
from clwatch.protocol.base import Base
from clwatch.protocol.figures import figures
from clwatch.protocol.history import Revision
from clwatch.protocol.record import Record
from clwatch.protocol.report import Kernel, Report, Slot
from clwatch.protocol.timing import Timing
from clwatch.results import Result, in_order
from clwatch.views import words
from clwatch.views.comparison import daemon_diffs, diff_files

SAVES = 50
"""How many of a result's saves are plotted."""


class Dossier(Record):
    result: Result
    sources: dict[str, bytes] = {}
    """As they were compiled, whatever is on the disk by now."""
    saves: tuple[Revision, ...] = ()
    """Newest first, from this result's own."""
    diffs: dict[str, bytes] = {}
    """By kernel, against the report's base. A kernel whose code is the same may be absent."""

    @property
    def against(self) -> str:
        """What the verdicts, each kernel's `change` and the diffs compare with, in words."""
        return words.against(self.result.report)

    def is_unchanged(self, kernel: str) -> bool:
        """For one with no diff: whether its code is the base's, and not merely absent from there."""
        report = self.result.report
        if not (self.against and (listing := report.kernels[kernel].listing)):
            return False
        base = next((save for save in self.saves if report.base and save.id == report.base.revision), None)
        return kernel in self.diffs or not base or base.report.files.get(listing) == report.files[listing]


def dossiers(results: Iterable[Result]) -> list[Dossier]:
    ordered = in_order(results)
    projects: dict[tuple[str, str], dict[Slot, Dossier]] = {}
    for result in ordered:
        begun = Dossier(result, diffs=daemon_diffs(result))
        projects.setdefault(result.key[:2], {})[result.report.slot] = begun
    for (host, root), found in projects.items():
        for save in past.recorded(host, root, tuple({slot.program for slot in found})):
            dossier = found.get(save.report.slot)
            if dossier and dossier.result.kernels and len(dossier.saves) < SAVES:
                found[save.report.slot] = _with(dossier, save)
    return [projects[result.key[:2]][result.report.slot] for result in ordered]


def _with(dossier: Dossier, save: past.Save) -> Dossier:
    if dossier.saves:
        report = dossier.result.report
        compared = dossier.diffs or any(words.is_compared(report, one) for one in report.kernels.values())
        if compared and not (report.base or report.baseline):
            dossier = _against_unnamed(dossier, save.revision)
        return replace(dossier, saves=(*dossier.saves, save.revision))
    if not _is_of(save.report, dossier.result.report):
        return dossier  # saved since, or this one did not build
    if _is_against_itself(dossier.result.report, save.revision):
        dossier = _judged_as(dossier, save)
    report = dossier.result.report
    own = replace(save.revision, report=report) if _is_timed(report) else save.revision
    return replace(dossier, sources=save.sources(), saves=(own,))


def _is_of(saved: Report, now: Report) -> bool:
    """Whether they are one build. Under `--kernel`, `now` has only some of its kernels."""
    return (saved.source_sha256, saved.options) == (now.source_sha256, now.options) and all(
        name in saved.kernels and saved.files.get(kernel.listing or "") == now.files.get(kernel.listing or "")
        for name, kernel in now.kernels.items()
    )


def _is_timed(report: Report) -> bool:
    return any(kernel.timings for kernel in report.kernels.values())


def _is_against_itself(report: Report, own: Revision) -> bool:
    """As a build is when nothing was saved since the last one."""
    timings = (found for kernel in report.kernels.values() for found in kernel.timings.values())
    raced = any(found.ratio or found.verdict not in ("first", "same") for found in timings)
    return not (report.baseline or raced) and (not report.base or report.base.revision == own.id)


def _judged_as(dossier: Dossier, save: past.Save) -> Dossier:
    """Today's times, with the base, verdicts, changes and diffs that the save got: all of them or none."""
    saved, kernels = save.report, {}
    for name, kernel in dossier.result.kernels.items():
        then = saved.kernels[name]
        if figures(then) != figures(kernel):  # the launch was edited, so the save's changes are not these
            return dossier
        timings = {key: _verdict_of(then.timings.get(key), now) for key, now in kernel.timings.items()}
        kernels[name] = replace(kernel, change=then.change, timings=timings)
    blobs = {name: saved.files[file] for name, file in diff_files(saved).items()}
    texts = save.fetch(blobs)
    dossier = _having(dossier, kernels, saved.base)
    report = replace(dossier.result.report, baseline=saved.baseline if words.base_name(saved) else None)
    diffs = {name: texts[blob] for name, blob in blobs.items()}
    return replace(dossier, result=replace(dossier.result, report=report), diffs=diffs)


def _against_unnamed(dossier: Dossier, previous: Revision) -> Dossier:
    """Release 0.1.0 named no base, and took its verdicts from an older save if the previous was not timed."""
    kernels = dossier.result.kernels
    if not _is_timed(previous.report):
        kernels = {
            name: replace(it, timings={key: _verdict_of(None, now) for key, now in it.timings.items()})
            for name, it in kernels.items()
        }
    return _having(dossier, kernels, Base(f"revision {previous.id}", previous.id))


def _verdict_of(then: Timing | None, now: Timing) -> Timing:
    """`now`, judged as `then` was. With no verdict if that is missing, or was of another launch."""
    sizes = [[(step.global_size, step.local_size) for step in one.steps] for one in (now, then or now)]
    if not then or sizes[0] != sizes[1]:
        then = Timing(0, 0, "first")
    return replace(
        now,
        verdict=then.verdict,
        ratio=then.ratio,
        ratio_interval=then.ratio_interval,
        differences=(
            *(one for one in now.differences if one.against != "previous"),
            *(one for one in then.differences if one.against == "previous"),
        ),
        not_compared=(
            *(one for one in now.not_compared if one.against != "previous"),
            *(one for one in then.not_compared if one.against == "previous"),
        ),
    )


def _having(dossier: Dossier, kernels: dict[str, Kernel], base: Base | None) -> Dossier:
    report = replace(dossier.result.report, kernels=kernels, base=base)
    return replace(dossier, result=replace(dossier.result, report=report))
