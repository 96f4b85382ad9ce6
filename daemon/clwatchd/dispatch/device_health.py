"""Sets aside a device that has stopped answering, and takes it back when it answers again."""

import asyncio
import logging

from clwatch.protocol.errors import ClwatchError, UnavailableError
from clwatch.protocol.target import Target
from clwatchd.dispatch.pool import Pool, PoolKey
from clwatchd.dispatch.process import WorkerError
from clwatchd.jobs import Probe, Ready
from clwatchd.store.owners import LOCAL
from clwatchd.toolchains.toolchain import Toolchain

log = logging.getLogger(__name__)

PROBE_SECONDS = 20.0
PROBE_EVERY_SECONDS = 60.0


class DeviceHealth:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._inquiries: dict[str | None, asyncio.Task[None]] = {}
        self._answered: dict[str | None, asyncio.Event] = {}
        self.set_aside: dict[str | None, str] = {}
        """The reason, by device."""

    def suspect(self, target: Target, toolchain: Toolchain) -> None:
        """A job on it had to be killed. Most often only the kernel was at fault."""
        if target.live and (target.device not in self._inquiries or self._inquiries[target.device].done()):
            self._answered[target.device] = asyncio.Event()
            self._inquiries[target.device] = asyncio.create_task(self._inquire(target, toolchain))

    async def require(self, target: Target) -> None:
        if target.device in self._answered:
            await self._answered[target.device].wait()
        if reason := self.set_aside.get(target.device):
            raise UnavailableError(f"{target.name} is set aside until it answers again: {reason}")

    async def _inquire(self, target: Target, toolchain: Toolchain) -> None:
        while reason := await self._probe(target, toolchain):
            log.error("%s is set aside: %s", target.name, reason)
            self.set_aside[target.device] = reason
            self._answered[target.device].set()
            await asyncio.sleep(PROBE_EVERY_SECONDS)
        self.set_aside.pop(target.device, None)
        self._answered[target.device].set()

    async def _probe(self, target: Target, toolchain: Toolchain) -> str | None:
        try:
            async with self._pool.borrow(PoolKey(LOCAL, toolchain, "run")) as worker:
                worker.send(Probe(target))
                await worker.receive(Ready, PROBE_SECONDS)
        except (WorkerError, ClwatchError, OSError) as error:
            return f"a 4 kB copy on it failed ({error})"
        return None
