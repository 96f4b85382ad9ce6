"""The names of AMD's and NVIDIA's chips, from LLVM's lists of AMDGPU and NVPTX processors."""

import re

WAVE64 = "-wave64"

AMD: dict[str, tuple[str, ...]] = {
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
    **dict.fromkeys(("gfx702", "gfx705", "gfx940", "gfx941", "gfx1013"), ()),
    **dict.fromkeys(("gfx1152", "gfx1153", "gfx1250", "gfx1251"), ()),
}
"""Each with the code names that drivers and AMD's own tools print."""
NVIDIA: tuple[int, ...] = (20, 21, 30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90)
NVIDIA += (100, 101, 103, 107, 110, 120, 121)
"""Compute capabilities, as in `sm_90`."""


def chip_target(chip: str, has_waves_of_64: bool) -> str:
    """AMD's chips from gfx10 on have a second target, for the wave size that is not their default."""
    return chip + WAVE64 if has_waves_of_64 and re.match(r"gfx1\d(\d\d|-)", chip) else chip
