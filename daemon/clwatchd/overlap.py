"""Lets a measurement start before its build has ended: NVIDIA's disassembler takes longer than all the rest.

What is measured is always the latest stage's code. A stage with other code starts the measurement anew.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from msgspec.structs import replace

from clwatch.protocol.report import Report
from clwatchd import reports
from clwatchd.measurer import BINARY
from clwatchd.store.blobs import Blobs
from clwatchd.workers.jobs import Measured

Measure = Callable[[], AsyncGenerator[Measured, None]]


class Overlap:
    def __init__(self, show: Callable[[Report], None], blobs: Blobs) -> None:
        self._show, self._blobs = show, blobs
        self._built: Report
        self._found: Measured | None = None
        self._task: asyncio.Task[None] | None = None
        self._code: object = None
        self._early = self._ending = False

    def stage(self, report: Report, measure: Measure | None) -> None:
        """Shows a `partial` report. `measure`, if given, starts once every kernel's machine code is known."""
        is_known = all(kernel.code_sha256 for kernel in report.kernels.values())
        self._advance(report, measure if is_known and report.kernels and BINARY in report.files else None)
        self._early = self._task is not None

    async def finish(self, report: Report, measure: Measure) -> Report:
        """Takes the build's last report, and gives it with all that was measured."""
        self._ending = True
        self._advance(report, measure)
        assert self._task
        await self._task
        return self._joined()

    def close(self) -> None:
        if self._task and not self._task.cancel() and not self._task.cancelled():
            self._task.exception()  # nobody is left to hear of it
        self._task = self._found = self._code = None
        self._early = False

    def _advance(self, report: Report, measure: Measure | None) -> None:
        self._built = report
        code = report.files.get(BINARY), {name: kernel.code_sha256 for name, kernel in report.kernels.items()}
        if code != self._code:
            self.close()
            if measure:
                self._code, self._task = code, asyncio.create_task(self._follow(measure))
        if not (self._ending and self._task and self._task.done()):
            self._show(replace(self._joined(), status="partial"))

    async def _follow(self, measure: Measure) -> None:
        async with aclosing(measure()) as findings:
            async for found in findings:
                self._found = found
                if not (self._ending and found.final):
                    self._show(replace(self._joined(), status="partial"))

    def _joined(self) -> Report:
        if not self._found:
            return self._built
        found = reports.with_listings(self._found, self._built) if self._early else self._found
        return reports.measured(self._built, found, self._blobs)
