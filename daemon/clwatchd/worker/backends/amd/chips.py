"""What differs between AMD's chips. The facts are those of LLVM's "User Guide for AMDGPU Backend"."""

import re

from clwatch.protocol.record import Record

WAVE64 = "-wave64"

NAMES = {
    "gfx600": ("tahiti",),
    "gfx601": ("pitcairn", "verde", "capeverde"),
    "gfx602": ("hainan", "oland"),
    "gfx700": ("kaveri",),
    "gfx701": ("hawaii",),
    "gfx703": ("kabini", "mullins"),
    "gfx704": ("bonaire",),
    "gfx801": ("carrizo",),
    "gfx802": ("iceland", "tonga"),
    "gfx803": ("fiji", "polaris10", "polaris11", "polaris12", "ellesmere", "baffin"),
    "gfx805": ("tongapro",),
    "gfx810": ("stoney",),
    "gfx900": ("vega10",),
    "gfx902": ("raven",),
    "gfx904": ("vega12",),
    "gfx906": ("vega20",),
    "gfx908": ("arcturus", "mi100"),
    "gfx909": ("raven2",),
    "gfx90a": ("aldebaran", "mi200"),
    "gfx90c": ("renoir",),
    "gfx942": ("mi300",),
    "gfx950": ("mi350",),
    "gfx1010": ("navi10",),
    "gfx1011": ("navi12",),
    "gfx1012": ("navi14",),
    "gfx1030": ("navi21",),
    "gfx1031": ("navi22",),
    "gfx1032": ("navi23",),
    "gfx1033": ("vangogh",),
    "gfx1034": ("navi24",),
    "gfx1035": ("rembrandt",),
    "gfx1036": ("raphael",),
    "gfx1100": ("navi31",),
    "gfx1101": ("navi32",),
    "gfx1102": ("navi33",),
    "gfx1103": ("phoenix",),
    "gfx1150": ("strixpoint",),
    "gfx1151": ("strixhalo",),
    "gfx1200": ("navi44",),
    "gfx1201": ("navi48",),
}
"""The code names that drivers and AMD's own tools print."""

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
    """The chip of a target such as `gfx1100-wave64`, or of an LLVM target ID such as `gfx906:xnack-`."""
    match = _PROCESSOR.fullmatch(name.removesuffix(WAVE64).partition(":")[0])
    return Chip(match[0], int(match[1]), int(match[2] or match[3] or "0", 16)) if match else None
