"""One result's way from job to final report: build, compare, measure, remember."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from functools import partial

from msgspec.structs import replace

from clwatch.protocol import limits
from clwatch.protocol.errors import ClwatchError, UnavailableError, UsageError
from clwatch.protocol.record import Record
from clwatch.protocol.report import Report
from clwatch.protocol.settings import Timeouts
from clwatchd import reports
from clwatchd.as_launched import as_launched
from clwatchd.builder import Lacking, Supply, failure
from clwatchd.measurer import BINARY, Field
from clwatchd.overlap import Overlap
from clwatchd.plan import Baseline, Inputs, Job
from clwatchd.scheduler import Ticket
from clwatchd.store.cache import Result
from clwatchd.store.history import Entry
from clwatchd.workers.jobs import Measured
from clwatchd.workshop import Bench

log = logging.getLogger(__name__)

_RETRY_SECONDS = (0.2, 2, 5, 15, 60, 300)  # the first failure is not shown, and the last wait repeats
_DIFF_IN_THREAD_BYTES = limits.MIB // 16


class Save(Record):
    """What the jobs of one snapshot share."""

    project: str
    commit: str | None
    timeouts: Timeouts
    ticket: Ticket


class Pipeline:
    """Lives as long as its slot does, and remembers the previous good build as *this* reader saw it.
    The history alone would not do: two clients that watch one folder would each compare with the other."""

    def __init__(self, bench: Bench, supply: Supply, publish: Callable[[Report], None]) -> None:
        self._bench, self._supply, self._publish = bench, supply, publish
        self._blobs = bench.store.blobs
        self._task: asyncio.Task[None] | None = None
        self._previous: Entry | None = None
        self._previous_timed: Entry | None = None
        self._recalled = False
        self._order: tuple[Job, Save] | None = None
        self._read: tuple[str, ...] | None = None
        self._finished = asyncio.Event()
        self._ran: Entry | None = None
        self.variants: list[Pipeline] = []
        """Of this program and target, in order, this one among them."""

    def is_current(self, job: Job, timeouts: Timeouts) -> bool:
        if not self._order or self._order[1].timeouts != timeouts:
            return False
        old = self._order[0]
        if self._read is not None and old.inputs.relevant(self._read) == job.inputs.relevant(self._read):
            old = replace(old, inputs=replace(old.inputs, files=job.inputs.files))
        return old == job

    def start(self, job: Job, save: Save) -> None:
        self._order = (job, save)
        self.restart()

    def restart(self) -> None:
        self.cancel()
        self._read = self._ran = None
        self._finished.clear()
        if self._order:
            self._task = asyncio.create_task(self._run(*self._order))

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()
        self._finished.set()

    def blobs(self) -> list[str]:
        """What must stay in the store for this to carry on, beyond the snapshot's and history's."""
        return list(self._previous_timed.data.values()) if self._previous_timed else []

    async def _run(self, job: Job, save: Save) -> None:
        """Trouble that is not the source's fault (a full disk, a killed worker) is tried again."""
        for attempt in itertools.count():
            try:
                await self._attempt(job, save)
                return
            except (ClwatchError, OSError) as error:
                if attempt or isinstance(error, UsageError):
                    self._fail(job, save, str(error), isinstance(error, UnavailableError | OSError))
            except Exception as error:  # a fault of ours must not leave the client waiting
                log.exception("building %s", job.slot.program)
                self._fail(job, save, f"internal error: {error!r}")
                return
            await asyncio.sleep(_RETRY_SECONDS[min(attempt, len(_RETRY_SECONDS) - 1)])

    async def _attempt(self, job: Job, save: Save) -> None:
        self._recall(job)
        baseline = job.baseline
        against = await self._baseline(job, baseline, save) if baseline else self._previous
        measure = partial(self._measure, job, against if baseline else self._previous_timed, save)
        is_apart = job.runs and job.inputs.recipe.target.kind != "cpu"  # a compile would skew a CPU's times
        with closing(Overlap(self._show, self._blobs)) as overlap:
            async with aclosing(self._stages(job, job.inputs, save)) as stages:
                async for result in stages:
                    report = self._report(job, result, save, against)
                    if result.status == "partial":
                        entry = Entry(report, job.inputs, job.runs, job.data)
                        overlap.stage(report, partial(measure, entry) if is_apart else None)
            if report.status == "error":
                self._show(report)
                self._read = result.read
                return
            if baseline and not against:
                reason = f"{baseline.name} has no such program or variant, or it does not build there"
                report = replace(report, missing=report.missing | {"baseline": reason})
            report = await self._with_diffs(report, against, overlap)
            inputs = replace(job.inputs, files=job.inputs.relevant(result.read))
            entry = Entry(report, inputs, job.runs, job.data)
            if job.runs and BINARY in report.files:
                entry = replace(entry, report=await overlap.finish(report, partial(measure, entry)))
                if entry.report.status == "error":
                    self._previous_timed = None  # it may be the one that hung, and must not fail later saves
        self._show(entry.report)
        self._read, self._previous = result.read, entry
        if entry.timed:
            self._ran = self._previous_timed = entry
        asyncio.get_running_loop().call_soon(self._remember, entry, save)  # after the report has gone out

    async def _measure(
        self, job: Job, previous: Entry | None, save: Save, entry: Entry
    ) -> AsyncGenerator[Measured, None]:
        reference = await self._reference()
        for needed in filter(None, (entry, previous, reference)):
            await self._supply((*needed.inputs.files.values(), *needed.data.values()))
        if previous and previous.inputs.recipe.target.identity != job.inputs.recipe.target.identity:
            # Another driver's binary may not load, and its time would say nothing of the edit.
            recipe = replace(previous.inputs.recipe, target=job.inputs.recipe.target)
            rebuilt = await self._entry(job, replace(previous.inputs, recipe=recipe), save)
            previous = rebuilt and replace(rebuilt, runs=previous.runs, data=previous.data)
        field = Field(entry, previous, reference)
        findings = self._bench.measurer.measure(job, field, save.ticket, save.timeouts)
        async with aclosing(findings):
            async for found in findings:
                yield found

    async def _baseline(self, job: Job, baseline: Baseline, save: Save) -> Entry | None:
        try:
            return await self._entry(job, baseline.inputs, save) if baseline.inputs else None
        except ClwatchError as error:
            if isinstance(error, Lacking) or job.inputs.recipe.language in ("opencl", "clcpp"):
                raise
            return None  # edited PTX assembles on a machine that lacks the front end for its original

    async def _reference(self) -> Entry | None:
        """The first variant that ran, if it comes before this one. Its output is the one that is right."""
        for variant in itertools.takewhile(lambda variant: variant is not self, self.variants):
            while not variant._finished.is_set():
                await variant._finished.wait()
            if variant._ran:
                return variant._ran
        return None

    async def _entry(self, job: Job, inputs: Inputs, save: Save) -> Entry | None:
        """Another build to compare with, if it is good."""
        async with aclosing(self._stages(job, inputs, save)) as stages:
            result = [stage async for stage in stages][-1]
        report = self._report(replace(job, inputs=inputs), result, save, None)
        return Entry(report, inputs, job.runs, job.data) if result.status == "ok" else None

    async def _stages(self, job: Job, inputs: Inputs, save: Save) -> AsyncGenerator[Result, None]:
        await self._bench.workshop.devices.require(inputs.recipe.target)
        stages = self._bench.builder.stages(
            inputs, job.toolchain, save.ticket, self._supply, save.timeouts.build
        )
        async with aclosing(stages):
            async for result in stages:
                yield result

    async def _with_diffs(self, report: Report, against: Entry | None, overlap: Overlap) -> Report:
        pairs = reports.changed_listings(report, against.report if against else None)
        if sum(self._blobs.size(new) for old, new in pairs.values() if old != new) < _DIFF_IN_THREAD_BYTES:
            made = reports.diffs(pairs, self._blobs)
        else:
            overlap.stage(report, None)
            made = await asyncio.to_thread(reports.diffs, pairs, self._blobs)
        return replace(report, files=report.files | made)

    def _report(self, job: Job, result: Result, save: Save, against: Entry | None) -> Report:
        host = self._bench.workshop.config.name
        result = as_launched(result, job.inputs.recipe, job.launches, self._blobs)
        return reports.built(job, result, host, save.project, against.report if against else None)

    def _show(self, report: Report) -> None:
        with contextlib.suppress(OSError):  # on a full disk, the news matters more than the old listings
            report = reports.with_stale(
                report, self._previous.report if self._previous else None, self._blobs
            )
        self._publish(report)
        if report.status != "partial":
            self._finished.set()

    def _fail(self, job: Job, save: Save, message: str, unavailable: bool = False) -> None:
        result = failure(job.inputs, message)
        if unavailable:  # the host's fault, not the source's, and so another exit code
            result = replace(result, diagnostics=(replace(result.diagnostics[0], code="unavailable"),))
        self._show(self._report(job, result, save, None))

    def _recall(self, job: Job) -> None:
        if not self._recalled:
            history, root = self._bench.store.history, job.inputs.root
            self._previous = history.last(root, job.slot)
            if job.runs and self._previous and self._previous.report.status == "ok":
                self._previous_timed = history.last(root, job.slot, timed=True)
            self._recalled = True

    def _remember(self, entry: Entry, save: Save) -> None:
        try:
            self._bench.store.history.record(entry, save.commit)
        except (OSError, ClwatchError) as error:
            log.error("%s was not added to the history: %s", entry.report.program, error)
