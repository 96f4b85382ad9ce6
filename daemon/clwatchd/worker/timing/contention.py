"""Whether others keep a device busy, and whether it throttles. Of GPUs, only NVIDIA's are asked."""

import statistics
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from clwatch.protocol.target import Target
from clwatchd.worker.timing.harness import Harness
from clwatchd.worker.timing.problems import Interruptible

WAIT_SECONDS = 2.0
_RESIGNED_SECONDS = 30.0  # after waiting in vain: the other variants of this save need not each wait too
_BUSY_PERCENT = 10
_QUEUED_SHARE = 0.25
_DELAYED_SECONDS = 400e-6  # a free GPU answers in some 20 us; a shared one after the other's time slice
# nvmlClocksThrottleReason: SwPowerCap, HwSlowdown, SwThermalSlowdown, HwThermalSlowdown, HwPowerBrakeSlowdown
_THROTTLES = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


class Contention:
    def __init__(self, harness: Harness, target: Target) -> None:
        self._harness = harness
        self._resigned_until = 0.0
        self._was_busy = False
        self._scheduled = (0, 0)
        self._nvml: Any = None
        self._handle = None
        if target.vendor == "nvidia" and (target.device or "").startswith("pci:"):
            import pynvml

            self._nvml = pynvml
            self._ask("nvmlInit")
            self._handle = self._ask("nvmlDeviceGetHandleByPciBusId", str(target.device).removeprefix("pci:"))

    def wait(self) -> Interruptible[None]:
        """Waits a bounded time for a GPU to be free, before a measurement."""
        deadline = time.monotonic() + WAIT_SECONDS
        self._was_busy = self._busy()
        while self._was_busy and (now := time.monotonic()) > self._resigned_until:
            if now > deadline:
                self._resigned_until = now + _RESIGNED_SECONDS
            time.sleep(0.02)
            yield None
            self._was_busy = self._busy()
        self._scheduled = _scheduled() if self._harness.limits.is_cpu else (0, 0)

    def intruded(self) -> bool:
        """Whether others used the device during the measurement that has just ended."""
        if not self._harness.limits.is_cpu:
            return self._was_busy or self._busy()
        ran, queued = (after - before for after, before in zip(_scheduled(), self._scheduled, strict=True))
        return queued > ran * _QUEUED_SHARE

    def _busy(self) -> bool:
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
        self._harness.idle(1)
        self._harness.device.finish()
        return time.perf_counter() - started

    def _ask(self, function: str, *arguments: object) -> Any:
        try:
            return getattr(self._nvml, function)(*arguments)
        except self._nvml.NVMLError:  # no library in this container, or a card that does not say
            return None


def _scheduled() -> tuple[int, int]:
    """How long this process's threads have run, and have stood in line for a core."""
    ran = queued = 0
    with suppress(OSError):  # not every kernel keeps these figures
        for thread in Path("/proc/self/task").iterdir():
            figures = (thread / "schedstat").read_text().split()
            ran, queued = ran + int(figures[0]), queued + int(figures[1])
    return ran, queued
