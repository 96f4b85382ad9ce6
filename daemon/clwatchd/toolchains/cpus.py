"""Names a CPU after its driver, since all drivers share the one processor."""

import re

CPU = "cpu"
"""The name that one of a machine's CPU drivers has for good. Its own name is then an alias."""
EMBEDDED = "cpu-embedded"
POCL = "pocl"
"""An alias of each PoCL, for what only a PoCL can read."""
NEEDS = {
    "cpu-pocl": "a PoCL of the host's; `cpu-embedded` needs nothing",
    "cpu-intel": "Intel's CPU runtime (`intel-opencl-rt`), named in an .icd file or in OCL_ICD_FILENAMES",
    "cpu-rusticl": "Mesa's rusticl, with RUSTICL_ENABLE=llvmpipe",
}

POCL_PLATFORM = "Portable Computing Language"
_PLATFORMS = {POCL_PLATFORM: "cpu-pocl", "Intel(R) OpenCL": "cpu-intel"}


def own_name(compiler: str) -> str:
    """From `Target.compiler`, which starts with the platform's name, and which the history has too."""
    if compiler.endswith("(embedded)"):
        return EMBEDDED
    if known := next((name for platform, name in _PLATFORMS.items() if compiler.startswith(platform)), None):
        return known
    words = re.findall(r"[a-z]+", re.split(r"\(r\)|\d", compiler.lower())[0])
    return "-".join((CPU, *(words[:3] or ["other"])))
