"""What a page is made from: each result, with what the history adds to it."""

from collections.abc import Iterable

from msgspec.structs import replace

from clwatch import past
from clwatch.protocol.figures import figures
from clwatch.protocol.history import Revision
from clwatch.protocol.record import Record
from clwatch.protocol.report import Base, Kernel, Report, Slot
from clwatch.protocol.timing import Timing
from clwatch.results import Result, in_order
from clwatch.views import words
from clwatch.views.comparison import daemon_diffs, diff_files

SAVES = 50
"""How many of a result's saves are plotted."""


class PageResult(Record):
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


def page_results(results: Iterable[Result]) -> list[PageResult]:
    ordered = in_order(results)
    projects: dict[tuple[str, str], dict[Slot, PageResult]] = {}
    for result in ordered:
        begun = PageResult(result, diffs=daemon_diffs(result))
        projects.setdefault(result.key[:2], {})[result.report.slot] = begun
    for (host, root), found in projects.items():
        for save in past.recorded(host, root, tuple({slot.program for slot in found})):
            item = found.get(save.report.slot)
            if item and item.result.kernels and len(item.saves) < SAVES:
                found[save.report.slot] = _with(item, save)
    return [projects[result.key[:2]][result.report.slot] for result in ordered]


def _with(item: PageResult, save: past.PastSave) -> PageResult:
    if item.saves:
        report = item.result.report
        compared = item.diffs or any(words.is_compared(report, one) for one in report.kernels.values())
        if compared and not (report.base or report.baseline):
            item = _against_unnamed(item, save.revision)
        return replace(item, saves=(*item.saves, save.revision))
    if not _is_of(save.report, item.result.report):
        return item  # saved since, or this one did not build
    if _is_against_itself(item.result.report, save.revision):
        item = _judged_as(item, save)
    report = item.result.report
    own = replace(save.revision, report=report) if _is_timed(report) else save.revision
    return replace(item, sources=save.sources(), saves=(own,))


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


def _judged_as(item: PageResult, save: past.PastSave) -> PageResult:
    """Today's times, with the base, verdicts, changes and diffs that the save got: all of them or none."""
    saved, kernels = save.report, {}
    for name, kernel in item.result.kernels.items():
        then = saved.kernels[name]
        if figures(then) != figures(kernel):  # the launch was edited, so the save's changes are not these
            return item
        timings = {key: _verdict_of(then.timings.get(key), now) for key, now in kernel.timings.items()}
        kernels[name] = replace(kernel, change=then.change, timings=timings)
    blobs = {name: saved.files[file] for name, file in diff_files(saved).items()}
    texts = save.fetch(blobs)
    item = _having(item, kernels, saved.base)
    report = replace(item.result.report, baseline=saved.baseline if words.base_name(saved) else None)
    diffs = {name: texts[blob] for name, blob in blobs.items()}
    return replace(item, result=replace(item.result, report=report), diffs=diffs)


def _against_unnamed(item: PageResult, previous: Revision) -> PageResult:
    """Release 0.1.0 named no base, and took its verdicts from an older save if the previous was not timed."""
    kernels = item.result.kernels
    if not _is_timed(previous.report):
        kernels = {
            name: replace(it, timings={key: _verdict_of(None, now) for key, now in it.timings.items()})
            for name, it in kernels.items()
        }
    return _having(item, kernels, Base(f"revision {previous.id}", previous.id))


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


def _having(item: PageResult, kernels: dict[str, Kernel], base: Base | None) -> PageResult:
    report = replace(item.result.report, kernels=kernels, base=base)
    return replace(item, result=replace(item.result, report=report))
