"""Which family of Intel GPUs a binary is for. The numbers are those of igfxfmid.h in Intel's driver."""

import struct

PATCH_TOKENS = b"CTNI"
"""Starts a binary of the older format."""
DEVICE_SECTION = "Intel(R) OpenCL Device Binary"
"""Holds such a binary inside an ELF file."""
NOTES_SECTION = ".note.intelgt.compat"

TARGETS = {
    "gen8": "intel-bdw",
    "gen9": "intel-skl",
    "gen11": "intel-icllp",
    "xe-lp": "intel-tgllp",
    "xe-hpg": "intel-dg2",
    "xe-hpc": "intel-pvc",
    "xe2": "intel-bmg",
    "xe3": "intel-ptl",
    "xe3p": "intel-cri",
}
"""The chip that stands for each family. Its members have one instruction set."""

_PRODUCT_NOTE, _CORE_NOTE = 1, 2
_CORES = {  # GFXCORE_FAMILY
    11: "gen8",
    12: "gen9",
    15: "gen11",
    16: "gen11",
    17: "xe-lp",
    18: "xe-lp",
    0xC05: "xe-hp",
    0xC07: "xe-hpg",
    0xC08: "xe-hpc",
    0xC09: "xe2",
    0x1E00: "xe3",
    0x2300: "xe3p",
}
_PRODUCTS = {  # PRODUCT_FAMILY
    **dict.fromkeys((16, 17), "gen8"),
    **dict.fromkeys(range(18, 24), "gen9"),
    **dict.fromkeys(range(25, 29), "gen11"),
    **dict.fromkeys((*range(29, 34), 1210), "xe-lp"),
    **dict.fromkeys((1270, 1272, 1273), "xe-hpg"),
    1250: "xe-hp",
    1271: "xe-hpc",
    1274: "xe2",
    1275: "xe2",
    1300: "xe3",
    1340: "xe3",
    1360: "xe3p",
    1380: "xe3p",
}


def family_of_core(core: int) -> str:
    return _CORES.get(core, f"core family {core:#x}")


def family_of_notes(notes: bytes) -> str:
    values, offset = {}, 0
    while offset + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("<3I", notes, offset)
        start = offset + 12 + (name_size + 3 & ~3)
        values[kind], offset = int.from_bytes(notes[start : start + 4], "little"), start + (size + 3 & ~3)
    if core := values.get(_CORE_NOTE):
        return family_of_core(core)
    product = values.get(_PRODUCT_NOTE, 0)
    return _PRODUCTS.get(product, f"product family {product}")
