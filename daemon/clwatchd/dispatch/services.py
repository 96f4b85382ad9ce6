"""The parts that all owners share."""

from collections.abc import Callable
from pathlib import Path

from clwatchd.dispatch.catalog import Catalog, Observer
from clwatchd.dispatch.device_health import DeviceHealth
from clwatchd.dispatch.pool import Pool
from clwatchd.dispatch.scheduler import Scheduler
from clwatchd.startup import Bounds


class Services:
    def __init__(
        self, cores: int, scratch: Path, bounds: Callable[[], Bounds], observer: Observer, *, may_fetch: bool
    ) -> None:
        self.scheduler = Scheduler(cores)
        self.pool = Pool(scratch, 2 * cores + 16, bounds, lambda *news: self.catalog.admit(*news))
        self.catalog: Catalog = Catalog(self.pool, observer, may_fetch=may_fetch)
        self.health = DeviceHealth(self.pool)
