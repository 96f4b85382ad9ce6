"""Which options AMD's driver refuses, although its compiler takes them and so do the `gfx*` targets.

The driver knows only the options in `OPTIONS.def` of ROCm's clr, and the languages in `getCOMGRLanguage`.
It answers alike with no GPU, for the devices of `cl_amd_offline_devices`.
"""

import re

from clwatchd.worker.unit import Unit

_KNOWN = re.compile(
    r"-cl-(single-precision-constant|denorms-are-zero|opt-disable|strict-aliasing|mad-enable|no-signed-zeros"
    r"|unsafe-math-optimizations|finite-math-only|fast-relaxed-math|fp32-correctly-rounded-divide-sqrt"
    r"|kernel-arg-info|uniform-work-group-size|std=.*)"
    r"|-w|-Werror|-g|-O.?|-W[fb],.*|-save-temps(=.*)?|-m32|-m64|-fsanitize=.*|-f(no-)?bin-\w+"
)
_UNIFORM = "-cl-uniform-work-group-size"


def driver_refusals(unit: Unit) -> str:
    """A warning for the log, or nothing."""
    refused, words, version = [], iter(unit.options), "CL1.2"
    for word in words:
        if word.startswith("-cl-std="):
            version = word.removeprefix("-cl-std=")
        elif word in ("-mllvm", "-Xclang"):
            refused.append(f"{word} {next(words, '')}")
        elif not _KNOWN.fullmatch(word):
            refused.append(word)
    if version.upper() not in ("CL1.0", "CL1.1", "CL1.2", "CL2.0"):
        refused.append(f"-cl-std={version}")
    elif version == "CL1.2" and _UNIFORM in unit.options:
        refused.append(f"{_UNIFORM} in OpenCL C 1.2")
    if not refused:
        return ""
    return (
        f"warning: AMD's OpenCL driver refuses {', '.join(dict.fromkeys(refused))}, "
        "so clBuildProgram would fail on the card, although this target's compiler does not\n"
    )
