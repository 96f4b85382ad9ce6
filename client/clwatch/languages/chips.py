"""The names of AMD's and NVIDIA's chips, from LLVM's lists of AMDGPU and NVPTX processors."""

import re
from itertools import product

from clwatch.protocol.record import Record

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
    **dict.fromkeys(("gfx1152", "gfx1153", "gfx1154", "gfx1170", "gfx1171", "gfx1172"), ()),
    **dict.fromkeys(("gfx1250", "gfx1251", "gfx1310"), ()),
}
"""Each with the code names that drivers and AMD's own tools print."""
NVIDIA: tuple[int, ...] = (20, 21, 30, 32, 35, 37, 50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90)
NVIDIA += (100, 101, 103, 107, 110, 120, 121)
"""Compute capabilities, as in `sm_90`."""

_FEATURES = {"sramecc": r"gfx9(06|08|0a|4.|50)", "xnack": r"gfx(801|810|9..|101.)"}
"""The modes that code can be compiled for, and the chips that have each. Code that names none runs in both."""
_TWO_WAVE_SIZES = r"gfx(?!125)1\d(\d\d|-)"
_SPELLING = rf"(?:amdgcn-amd-amdhsa--)?([a-z0-9]+)((?::\w+[+-]|-(?:no)?(?:sramecc|xnack)|{WAVE64})*)"


class AmdTarget(Record):
    processor: str
    features: tuple[str, ...] = ()
    """Sorted, and spelt as in a target ID: `sramecc+`, `xnack-`."""
    wave64: bool = False
    """Whether it asks for waves of 64 where they are not the default."""

    @property
    def id(self) -> str:
        """LLVM's target ID, which AMD's driver gives as the device's name: `gfx90a:sramecc+:xnack-`."""
        return ":".join((self.processor, *self.features))

    @property
    def name(self) -> str:
        """Fit to be a folder's name, as a colon is not: `gfx90a-sramecc-noxnack`."""
        features = (f"-{'no' * one.endswith('-')}{one[:-1]}" for one in self.features)
        return self.processor + "".join(features) + WAVE64 * self.wave64


def amd_targets(processor: str) -> list[AmdTarget]:
    """All that there are for a chip, the plain one first."""
    modes = [
        ("", f"{name}+", f"{name}-") for name, chips in _FEATURES.items() if re.fullmatch(chips, processor)
    ]
    waves = (False, True) if re.match(_TWO_WAVE_SIZES, processor) else (False,)
    return [
        AmdTarget(processor, tuple(filter(None, features)), wave64)
        for features in product(*modes)
        for wave64 in waves
    ]


def amd_target(name: str) -> AmdTarget | None:
    """Reads a target's name or a target ID, with a chip or its code name. None if no chip has such a target."""
    if not (match := re.fullmatch(_SPELLING, name)):
        return None
    processor = next((chip for chip, names in AMD.items() if match[1] in names), match[1])
    features = re.findall(r":(\w+[+-])", match[2])
    features += (word + "+-"[bool(no)] for no, word in re.findall(r"-(no)?(sramecc|xnack)", match[2]))
    found = AmdTarget(processor, tuple(sorted(features)), WAVE64 in match[2])
    return found if processor.startswith("gfx") and found in amd_targets(processor) else None


def chip_target(chip: str, has_waves_of_64: bool) -> str:
    """The name of the target for a chip, or for one of AMD's target IDs."""
    name = found.name if (found := amd_target(chip)) else chip
    return name + WAVE64 if has_waves_of_64 and re.match(_TWO_WAVE_SIZES, chip) else name
