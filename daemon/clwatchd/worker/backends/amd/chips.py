"""What differs between AMD's chips. The facts are those of LLVM's "User Guide for AMDGPU Backend"."""

import re

from clwatch.protocol.record import Record

_PROCESSOR = re.compile(r"gfx(\d+)(?:([0-9a-f])[0-9a-f]|(?:-(\d))?-generic)")


class Chip(Record):
    processor: str
    major: int
    minor: int

    @property
    def has_wave32(self) -> bool:
        """Such a chip runs waves of 32 unless it is asked for 64."""
        return self.major >= 10

    @property
    def has_images(self) -> bool:
        return (self.major, self.minor) not in ((9, 4), (9, 5), (12, 5))


def chip(name: str) -> Chip | None:
    """The chip of an LLVM target ID, such as `gfx1100` or `gfx906:xnack-`."""
    match = _PROCESSOR.fullmatch(name.partition(":")[0])
    return Chip(match[0], int(match[1]), int(match[2] or match[3] or "0", 16)) if match else None
