"""A device of AMD's ROCm driver, with the limits that it has where the standard queries tell others."""

import re

from msgspec.structs import replace

from clwatch.protocol.limits import MIB
from clwatch.protocol.target import Target
from clwatchd.worker.backends.opencl.driver import Driver
from clwatchd.worker.backends.opencl.runtime import OpenClDevice
from clwatchd.worker.device import Limits


class AmdDevice(OpenClDevice):
    def __init__(self, driver: Driver, target: Target) -> None:
        super().__init__(driver, target)
        self.limits = corrected(self.limits)


def corrected(told: Limits) -> Limits:
    # It tells the first level of cache. The last level of the MI300 and MI350 is as large as the usual sweep.
    last_level = 256 * MIB if re.match(r"gfx9[45]", told.processor) else 0
    return replace(told, cache_bytes=max(told.cache_bytes, last_level))
