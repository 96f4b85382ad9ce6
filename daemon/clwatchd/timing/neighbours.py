"""Whether others keep a GPU busy, and whether it throttles. NVIDIA's NVML alone tells us either."""

import statistics
import time
from typing import Any

from clwatch.protocol.target import Target
from clwatchd.timing.bench import Bench
from clwatchd.timing.problems import Work

WAIT_SECONDS = 2.0
_RESIGNED_SECONDS = 30.0  # after waiting in vain: the other variants of this save need not each wait too
_BUSY_PERCENT = 10
_DELAYED_SECONDS = 400e-6  # a free GPU answers in some 20 us; a shared one after the other's time slice
# nvmlClocksThrottleReason: SwPowerCap, HwSlowdown, SwThermalSlowdown, HwThermalSlowdown, HwPowerBrakeSlowdown
_THROTTLES = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


class Neighbours:
    def __init__(self, bench: Bench, target: Target) -> None:
        self._bench = bench
        self._resigned_until = 0.0
        self._nvml: Any = None
        self._handle = None
        if target.vendor == "nvidia" and (target.device or "").startswith("pci:"):
            import pynvml

            self._nvml = pynvml
            self._ask("nvmlInit")
            self._handle = self._ask("nvmlDeviceGetHandleByPciBusId", str(target.device).removeprefix("pci:"))

    def wait(self) -> Work[bool]:
        """Waits a bounded time for the GPU to be free. True if it is still busy."""
        deadline = time.monotonic() + WAIT_SECONDS
        while self.busy():
            if (now := time.monotonic()) < self._resigned_until:
                return True
            if now > deadline:
                self._resigned_until = now + _RESIGNED_SECONDS
                return True
            time.sleep(0.02)
            yield None
        return False

    def busy(self) -> bool:
        # NVML's load includes our own last second, and in a container its process ids are not ours.
        # A delay alone may be the host's. Together they mean someone else.
        if self._handle is None or statistics.median(self._delay() for _ in range(5)) < _DELAYED_SECONDS:
            return False
        load = self._ask("nvmlDeviceGetUtilizationRates", self._handle)
        return load is not None and load.gpu >= _BUSY_PERCENT

    def throttled(self) -> bool:
        if self._handle is None:
            return False
        return bool((self._ask("nvmlDeviceGetCurrentClocksThrottleReasons", self._handle) or 0) & _THROTTLES)

    def _delay(self) -> float:
        started = time.perf_counter()
        self._bench.idle(1).wait()
        return time.perf_counter() - started

    def _ask(self, function: str, *arguments: object) -> Any:
        try:
            return getattr(self._nvml, function)(*arguments)
        except self._nvml.NVMLError:  # no library in this container, or a card that does not say
            return None
