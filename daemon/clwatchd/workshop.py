"""The parts that a project needs, put together once for the daemon and once for each owner."""

import os
from pathlib import Path

from clwatch.protocol import places
from clwatch.protocol.settings import Timeouts
from clwatchd import owners
from clwatchd.builder import Builder
from clwatchd.catalog import Catalog
from clwatchd.config import DaemonConfig
from clwatchd.devices import Devices
from clwatchd.measurer import Measurer
from clwatchd.scheduler import Scheduler
from clwatchd.store.store import Store
from clwatchd.workers.confine import Bounds
from clwatchd.workers.pool import Pool


class Workshop:
    def __init__(self, config: DaemonConfig, state: Path, scratch: Path, *, may_fetch: bool) -> None:
        cores = config.jobs or len(os.sched_getaffinity(0))
        self.config, self._state = config, state
        self.scheduler = Scheduler(cores)
        self._private = tuple(map(str, (state, scratch, places.config_dir())))
        self.pool = Pool(scratch, most_idle=2 * cores + 16, bounds=self._bounds)
        self.catalog = Catalog(self.pool, may_fetch=may_fetch)
        self.devices = Devices(self.pool)
        self.benches: dict[str, Bench] = {}

    def bench(self, owner: str) -> "Bench":
        if owner not in self.benches:
            self.benches[owner] = Bench(self, owner, Store(owners.folder(self._state, owner)))
        return self.benches[owner]

    def timeouts(self, asked: Timeouts) -> Timeouts:
        most = self.config.limits
        return Timeouts(min(asked.build, most.build_seconds), min(asked.run, most.run_seconds))

    def _bounds(self) -> Bounds:
        served = (folder for one in self.config.projects.values() for folder in (one.path, *one.readable))
        return Bounds(self.config.limits.memory_mib, (*self._private, *served))

    async def close(self) -> None:
        await self.pool.close()
        for bench in self.benches.values():
            bench.store.close()


class Bench:
    """One owner's share of the workshop."""

    def __init__(self, workshop: Workshop, owner: str, store: Store) -> None:
        self.workshop, self.owner, self.store = workshop, owner, store
        self.builder = Builder(owner, store, workshop.pool, workshop.scheduler)
        self.measurer = Measurer(owner, store.blobs, workshop.pool, workshop.scheduler, workshop.devices)
        self.measurer.on_wait = lambda: workshop.catalog.on_activity()
