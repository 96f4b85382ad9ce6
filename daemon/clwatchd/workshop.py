"""The parts that a project needs, put together once for the daemon and once for each owner."""

import os
from collections.abc import Container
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
        self._past_builds = self._past_hits = 0

    @property
    def tally(self) -> tuple[int, int]:
        """Builds and cache hits since the start."""
        builders = [bench.builder for bench in self.benches.values()]
        return (
            self._past_builds + sum(builder.builds for builder in builders),
            self._past_hits + sum(builder.cache_hits for builder in builders),
        )

    def bench(self, owner: str) -> "Bench":
        if owner not in self.benches:
            self.benches[owner] = Bench(self, owner, Store(owners.folder(self._state, owner)))
        return self.benches[owner]

    def keep_benches(self, wanted: Container[str]) -> None:
        """Closes the others, each once its last build has ended, so that their folders can be deleted."""
        for owner, bench in list(self.benches.items()):
            if owner not in wanted and bench.builder.is_idle:
                self._past_builds += bench.builder.builds
                self._past_hits += bench.builder.cache_hits
                self.benches.pop(owner).store.close()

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
