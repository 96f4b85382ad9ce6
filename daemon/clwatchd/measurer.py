"""Gets one build's launches measured: waits for the device, feeds a worker, and tells of its fate."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from msgspec.structs import replace

from clwatch.protocol.errors import ClwatchError
from clwatch.protocol.report import Diagnostic
from clwatchd.builder import build_job, content
from clwatchd.devices import Devices
from clwatchd.plan import Job
from clwatchd.scheduler import Scheduler, Ticket
from clwatchd.store.blobs import Blobs
from clwatchd.store.history import Entry
from clwatchd.timing.turns import turn
from clwatchd.workers.jobs import Contender, Interrupt, Measured, RunJob
from clwatchd.workers.pool import Crew, Pool
from clwatchd.workers.process import Died, Gave, Silent, Worker, WorkerError

BINARY = "program.bin"
_STOP_SECONDS = 1.0


class Measurer:
    """One owner's."""

    def __init__(self, owner: str, blobs: Blobs, pool: Pool, scheduler: Scheduler, devices: Devices) -> None:
        self._owner, self._blobs, self._pool = owner, blobs, pool
        self._scheduler, self._devices = scheduler, devices
        self._stopping: set[asyncio.Task[Measured]] = set()

    async def measure(
        self,
        job: Job,
        current: Entry,
        previous: Entry | None,
        reference: Entry | None,
        ticket: Ticket,
        timeout: float,
    ) -> AsyncGenerator[Measured, None]:
        """Each finding as it comes. The last is `final`."""
        findings: asyncio.Queue[Measured | None] = asyncio.Queue()
        run = _Run(job, current, previous, reference, timeout, findings)
        task = asyncio.create_task(self._measure(run, ticket))
        task.add_done_callback(lambda _: findings.put_nowait(None))
        try:
            while finding := await findings.get():
                yield finding
            yield task.result()
        finally:
            if not task.done():
                self._supersede(task, run)

    def _supersede(self, task: asyncio.Task[Measured], run: "_Run") -> None:
        """A worker that is asked to stop stays warm; one that is killed takes seconds to replace."""
        run.superseded = True
        if run.worker:
            run.worker.send(Interrupt())
        asyncio.get_running_loop().call_later(_STOP_SECONDS if run.worker else 0, task.cancel)
        self._stopping.add(task)
        task.add_done_callback(self._stopped)

    def _stopped(self, task: asyncio.Task[Measured]) -> None:
        self._stopping.discard(task)
        if not task.cancelled():
            task.exception()  # nobody is left to hear of it

    async def _measure(self, run: "_Run", ticket: Ticket) -> Measured:
        target = run.job.inputs.recipe.target
        crew = Crew(self._owner, run.job.toolchain, "run")
        while True:
            await self._devices.require(target)
            alone = (
                self._scheduler.quiet(ticket)
                if target.kind == "cpu"
                else contextlib.nullcontext(asyncio.Event())
            )
            try:
                async with (
                    alone as disturbed,
                    turn(target.device or target.name, self._owner),
                    self._pool.borrow(crew) as worker,
                ):
                    found = await self._once(run, worker, disturbed)
            except WorkerError as error:
                self._devices.suspect(target, run.job.toolchain)
                return _fate(run, error)
            if not found.interrupted or run.superseded:
                return found

    async def _once(self, run: "_Run", worker: Worker, disturbed: asyncio.Event) -> Measured:
        if disturbed.is_set():
            return Measured(True, interrupted=True)
        worker.send(self._order(run, worker))
        worker.warm, run.worker, run.latest = True, worker, Measured(False)

        async def interrupt() -> None:
            await disturbed.wait()
            worker.send(Interrupt())

        interrupter = asyncio.create_task(interrupt())
        try:
            while not (found := await worker.receive(Measured, run.timeout)).final:
                if found.timings != run.latest.timings and not disturbed.is_set():
                    run.findings.put_nowait(found)
                run.latest = found
        finally:
            interrupter.cancel()
            run.worker = None
        if found.spoiled:
            worker.kill()
        return replace(found, interrupted=found.interrupted or disturbed.is_set())

    def _order(self, run: "_Run", worker: Worker) -> RunJob:
        job, blobs = run.job, self._blobs

        def contender(entry: Entry) -> Contender:
            return Contender(
                content(BINARY, entry.report.files[BINARY], blobs),
                {name: replace(kernel, timings={}) for name, kernel in entry.report.kernels.items()},
                entry.inputs.recipe.defines,
                runs=entry.runs if entry.runs != job.runs else None,
                data={
                    name: content(name, sha, blobs)
                    for name, sha in entry.data.items()
                    if job.data.get(name) != sha
                },
                source=build_job(entry.inputs, blobs, None)
                if entry.inputs.files != job.inputs.files
                else None,
            )

        def if_intact(entry: Entry | None) -> Contender | None:
            with contextlib.suppress(ClwatchError):
                return contender(entry) if entry and BINARY in entry.report.files else None
            return None

        data = {name: content(name, sha, blobs) for name, sha in job.data.items()}
        current, previous, reference = (
            contender(run.current),
            if_intact(run.previous),
            if_intact(run.reference),
        )
        own = build_job(job.inputs, blobs, worker)
        return RunJob(
            own.recipe, own.tree, job.runs, data, current, previous, reference, variant=bool(job.variant)
        )


class _Run:
    def __init__(
        self,
        job: Job,
        current: Entry,
        previous: Entry | None,
        reference: Entry | None,
        timeout: float,
        findings: asyncio.Queue[Measured | None],
    ) -> None:
        self.job, self.current, self.previous, self.reference = job, current, previous, reference
        self.timeout, self.findings = timeout, findings
        self.latest = Measured(False)
        self.worker: Worker | None = None
        self.superseded = False


def _fate(run: _Run, error: WorkerError) -> Measured:
    """What was measured before the worker was lost, and why the rest was not."""
    subject = run.latest.running or "the run"
    if isinstance(error, Died) and error.killed:
        raise ClwatchError(f"{subject} {error}")
    message = str(error) if isinstance(error, Gave) else f"{subject} {error}"
    if isinstance(error, Silent):
        message += " and was stopped. Is there an endless loop? If it needs longer, raise `timeouts.run`"
    elif isinstance(error, Died):
        message += ". Does it reach outside its buffers?"
    fault = Diagnostic(run.job.inputs.recipe.sources[-1], None, None, "error", message)
    return replace(run.latest, final=True, diagnostics=(*run.latest.diagnostics, fault))
