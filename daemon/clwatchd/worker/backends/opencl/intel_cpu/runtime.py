"""Says which of a kernel's versions a launch ran on Intel's CPU runtime."""

from clwatch.protocol.target import Target
from clwatchd.worker.analysis.listing import Listing
from clwatchd.worker.analysis.vector_share import PartlyRun, vectorization
from clwatchd.worker.backends.interface import UnreadableError
from clwatchd.worker.backends.opencl.intel_cpu.driver import IntelCpu
from clwatchd.worker.backends.opencl.runtime import OpenClDevice
from clwatchd.worker.device import Size
from clwatchd.worker.unit import Unit

_NARROW = "Groups this narrow run only the scalar loop, unless the runtime has joined them."


class IntelCpuDevice(OpenClDevice):
    def __init__(self, driver: IntelCpu, target: Target) -> None:
        super().__init__(driver, target)
        self._intel, self.specialises = driver, True

    def launched(
        self, binary: bytes, kernel: str, global_size: Size, local_size: Size | None, source: Unit | None
    ) -> tuple[Size, str, Listing | None] | None:
        try:
            program = self._intel.read(binary)
            versions = program.versions(kernel)
            if versions.wide and not local_size:
                return None
            side = (local_size or global_size)[0]
            sides = (side, global_size[0] % side or side)  # the last group may be narrower
            entries = list(dict.fromkeys(map(versions.for_side, sides)))
            code = program.code(*entries)
        except UnreadableError:
            return local_size or (), "", None
        listing = Listing("x86", code.instructions, note=f"The code that was timed: {' and '.join(entries)}.")
        if source:
            listing = self._intel.with_lines(source, binary, listing, *entries)
        if not versions.wide and side < (vectorization(listing).vector_width or 0):
            listing = PartlyRun("x86", listing.instructions, note=f"{listing.note}\n{_NARROW}")
        return local_size or (), code.sha256, listing
