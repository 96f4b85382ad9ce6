"""Gets one build done: from the cache, from a worker that is already at it, or from a free one."""

import asyncio
import contextlib
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable

from clwatch.protocol import limits
from clwatch.protocol.errors import ClwatchError, UnavailableError, UsageError
from clwatch.protocol.record import digest
from clwatch.protocol.report import Diagnostic
from clwatchd import running_code
from clwatchd.backends.crashes import NOT_CACHED
from clwatchd.backends.interface import Toolchain
from clwatchd.plan import Inputs
from clwatchd.precedents import Precedent, Precedents
from clwatchd.scheduler import BACKGROUND, Scheduler, Ticket
from clwatchd.store.blobs import Blobs
from clwatchd.store.cache import Result
from clwatchd.store.store import Store
from clwatchd.workers.jobs import BuildJob, Built, Ready, Tree, Warm
from clwatchd.workers.pool import WARM, Crew, Pool
from clwatchd.workers.process import Died, Gave, Silent, Worker, WorkerError

Supply = Callable[[Iterable[str]], Awaitable[None]]
"""Brings those of the blobs that the store lacks into it, as far as their source still has them."""

_SUPERSEDED_SECONDS = 1.0  # a shorter job is cheaper to finish than its worker is to replace
_WARM_SECONDS = 120


class Lacking(UnavailableError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} changed or went while it was being read")


class _Flight:
    """A build under way, shared by all who want it."""

    def __init__(self) -> None:
        self.task: asyncio.Task[None]
        self.latest: Result | None = None
        self.advanced = asyncio.Event()
        self.passengers = 0
        self.started: float | None = None

    def advance(self, result: Result | None) -> None:
        self.latest = result or self.latest
        advanced, self.advanced = self.advanced, asyncio.Event()
        advanced.set()

    def abandon_if_unwanted(self) -> None:
        if not self.passengers:
            self.task.cancel()


class Builder:
    """One owner's."""

    def __init__(self, owner: str, store: Store, pool: Pool, scheduler: Scheduler) -> None:
        self._owner, self._store, self._pool, self._scheduler = owner, store, pool, scheduler
        self._flights: dict[str, _Flight] = {}
        self._warming: dict[Toolchain, asyncio.Task[None]] = {}
        self._precedents = Precedents(store)
        self.builds = self.cache_hits = 0

    @property
    def is_idle(self) -> bool:
        return not self._flights

    async def stages(
        self, inputs: Inputs, toolchain: Toolchain, ticket: Ticket, supply: Supply, timeout: float
    ) -> AsyncGenerator[Result, None]:
        """The last is not `partial`. Trouble that may pass is raised, as ClwatchError or OSError."""
        if result := self._store.cache.get(inputs):
            self.cache_hits += 1
            self._precedents.of(inputs).follow(inputs, result, ticket.save)
            yield result
            return
        await supply(inputs.files.values())
        key = digest(inputs)
        flight = self._flights.get(key)
        if not flight or flight.task.done() or flight.task.cancelling():
            self._flights[key] = flight = _Flight()
            flight.task = asyncio.create_task(self._fly(flight, inputs, toolchain, ticket, timeout))
            flight.task.add_done_callback(lambda _: self._land(key, flight))
        flight.passengers += 1
        try:
            while not result or result.status == "partial":
                if flight.latest and flight.latest is not result:
                    yield (result := flight.latest)
                elif flight.task.done():
                    flight.task.result()
                else:
                    await flight.advanced.wait()
        finally:
            flight.passengers -= 1
            if flight.started is None:
                flight.abandon_if_unwanted()
            elif not flight.task.done():
                left = flight.started + _SUPERSEDED_SECONDS - time.monotonic()
                asyncio.get_running_loop().call_later(left, flight.abandon_if_unwanted)

    def keep_warm(self, toolchain: Toolchain) -> None:
        if toolchain not in self._warming or self._warming[toolchain].done():
            self._warming[toolchain] = asyncio.create_task(self._warm(Crew(self._owner, toolchain, "build")))

    def _land(self, key: str, flight: _Flight) -> None:
        if self._flights.get(key) is flight:
            del self._flights[key]
        if not flight.task.cancelled():
            flight.task.exception()  # it may have no passenger left to hear of it
        flight.advance(None)

    async def _fly(
        self, flight: _Flight, inputs: Inputs, toolchain: Toolchain, ticket: Ticket, timeout: float
    ) -> None:
        precedent, crew = self._precedents.of(inputs), Crew(self._owner, toolchain, "build")
        sound = None
        # Of a new batch the longest go first, so that no core ends it alone. An edit keeps the plan's order.
        sizes = (self._store.blobs.size(inputs.files[source]) for source in inputs.recipe.sources)
        async with self._scheduler.core(ticket, sys.maxsize if precedent.built else sum(sizes)):
            flight.started = time.monotonic()
            self.builds += 1
            try:
                async with self._pool.borrow(crew, prefer=precedent.worker) as worker:
                    sound = await self._compile(worker, flight, inputs, precedent, ticket.save, timeout)
            except WorkerError as error:
                if isinstance(error, Gave) or (isinstance(error, Died) and error.killed):
                    raise ClwatchError(
                        str(error) if isinstance(error, Gave) else f"the compiler {error}"
                    ) from None
                advice = "; if it needs longer, raise `timeouts.build`" if isinstance(error, Silent) else ""
                message = f"the compiler {error}{advice}"
                flight.advance(failure(inputs, message))
            finally:
                precedent.save_notes()
        if sound:  # in a thread, so that the result goes out meanwhile
            await asyncio.shield(asyncio.to_thread(self._keep, inputs, sound))

    async def _compile(
        self, worker: Worker, flight: _Flight, inputs: Inputs, precedent: Precedent, save: int, timeout: float
    ) -> Result | None:
        """Gives the result, if it may be cached."""
        held = worker.staged
        worker.send(precedent.informed(build_job(inputs, self._store.blobs, worker), worker, held, save))
        while not flight.latest or flight.latest.status == "partial":
            built = await worker.receive(Built, timeout)
            files = {name: self._store.blobs.put(content) for name, content in built.files.items()}
            result = Result(
                built.status,
                built.options,
                built.diagnostics,
                built.kernels,
                built.missing,
                files,
                built.read,
            )
            flight.advance(result)
            precedent.take_notes(built)
        worker.warm = True
        if flight.passengers:  # or nobody has seen it
            precedent.follow(inputs, flight.latest, save)
        same_toolchain = inputs.recipe.target in worker.ready.targets  # it may have been replaced under us
        if same_toolchain and NOT_CACHED not in flight.latest.missing:
            return flight.latest
        return None

    def _keep(self, inputs: Inputs, result: Result) -> None:
        if not running_code.is_replaced():  # or the worker may have imported some of the new code
            with contextlib.suppress(OSError):  # the cache only saves time
                self._store.cache.put(inputs, result)

    async def _warm(self, crew: Crew) -> None:
        try:
            for _ in range(WARM - self._pool.warm_count(crew)):
                async with (
                    self._scheduler.core(Ticket(self._owner, BACKGROUND)),
                    self._pool.borrow(crew, cold=True) as worker,
                ):
                    worker.send(Warm())
                    await worker.receive(Ready, _WARM_SECONDS)
                    worker.warm = True
        except (WorkerError, ClwatchError, OSError):
            return  # the next job meets the same trouble, and reports it


def failure(inputs: Inputs, message: str) -> Result:
    return Result("error", diagnostics=(Diagnostic(inputs.recipe.sources[-1], None, None, "error", message),))


def build_job(inputs: Inputs, blobs: Blobs, worker: Worker | None) -> BuildJob:
    """With the content of the files that the worker does not hold from its last job."""
    held, contents = worker.staged if worker else {}, {}
    for name, blob in inputs.files.items():
        if held.get(name) != blob:
            if blobs.size(blob) > limits.SOURCE_BYTES:
                raise UsageError(
                    f"{name} is larger than the limit of {limits.SOURCE_BYTES // limits.MIB} MiB"
                )
            contents[blob] = content(name, blob, blobs)
    if worker:
        worker.staged = inputs.files
    return BuildJob(inputs.recipe, Tree(inputs.root, inputs.files, contents))


def content(name: str, blob: str, blobs: Blobs) -> bytes:
    if (found := blobs.get(blob)) is None:
        raise Lacking(name)
    return found
