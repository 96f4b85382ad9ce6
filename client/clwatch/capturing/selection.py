"""Which launches are kept."""

from fnmatch import fnmatchcase

from clwatch.capturing.tallies import NUMBERS, SHAPES
from clwatch.protocol import limits
from clwatch.protocol.errors import UsageError
from clwatch.protocol.limits import MIB
from clwatch.protocol.record import Record


class Selection(Record):
    kernels: tuple[str, ...] = ()
    """Names or globs. With none, every kernel."""
    launches: tuple[int, ...] = ()
    """With none, the first launch of each shape."""
    shapes: int = 3
    max_mib: int = 1024

    def __post_init__(self) -> None:
        if len(self.launches) > NUMBERS or not all(0 < number < 2**63 for number in self.launches):
            raise UsageError(f"--launch counts a kernel's launches from 1, and may be given {NUMBERS} times")
        if not 0 <= self.shapes <= SHAPES:
            raise UsageError(f"--shapes takes a number from 0 to {SHAPES}")
        if self.max_mib < 0:
            raise UsageError("--max-mib cannot be negative")

    def covers(self, kernel: str) -> bool:
        return not self.kernels or any(fnmatchcase(kernel, glob) for glob in self.kernels)

    def wants_shape(self, kept: int) -> bool:
        return not self.launches and kept < self.shapes

    def room(self, kept: int) -> int:
        """The bytes that the capture may fill for a kernel's next launch. Half stays for kernels still to come."""
        return self.max_mib * MIB // (2 if kept and not self.launches else 1)

    def too_large(self, sizes: list[int], kept: int) -> str | None:
        if max(sizes, default=0) >= limits.DATA_BYTES:
            return f"a buffer has {max(sizes) // MIB} MiB, and a data file must be under {limits.DATA_BYTES // MIB}"
        return self.no_room if sum(sizes) > self.room(kept) else None

    @property
    def no_room(self) -> str:
        return f"its data does not fit in {self.max_mib} MiB; raise --max-mib, or narrow with --kernel"
