"""How many waves fit on each AMD and NVIDIA chip."""

import re

from msgspec.structs import replace

from clwatch.protocol.record import Record

_KIB = 1024


class Demand(Record):
    """What a kernel asks of a chip. The fields are named as `Resource` names them."""

    work_group: int
    vector_registers: int = 0
    scalar_registers: int = 0
    local_bytes: int = 0


def _ceiling(amount: int, unit: int) -> int:
    return -(-amount // unit)


def _rounded(amount: int, unit: int) -> int:
    return _ceiling(max(amount, 1), unit) * unit


class Amd(Record):
    """The compiler's model of one compute unit, or from gfx10 on, of the pair that a group may use."""

    max_waves: int
    register_file: int
    """Vector registers per SIMD, counted in waves of `wave_size`."""
    granule: int
    local_bytes: int = 64 * _KIB
    scalar_steps: tuple[int, ...] = ()
    """Each that a kernel's scalar registers exceed costs one of ten waves."""
    barriers: int = 16
    wave_size: int = 64
    max_registers: int = 256
    """Above 256 where accumulation registers come out of the same file, and on gfx1250."""
    simds: int = 4
    group_local_bytes: int = 64 * _KIB
    """The most that one group may have."""
    is_pair: bool = False
    """Whether these figures are of two compute units, of which a kernel in CU mode has one."""

    def waves(self, demand: Demand) -> int:
        per_group = _ceiling(demand.work_group, self.wave_size)
        groups = min(self.max_waves * self.simds // per_group, self.local_bytes // max(demand.local_bytes, 1))
        if per_group > 1:  # a group of one wave needs no barrier
            groups = min(groups, self.barriers)
        lost = sum(demand.scalar_registers > step for step in self.scalar_steps)
        return min(
            self.max_waves,
            _ceiling(groups * per_group, self.simds),
            self.register_file // _rounded(demand.vector_registers, self.granule),
            10 - lost if lost else self.max_waves,
        )


class Nvidia(Record):
    """One multiprocessor, with as much shared memory as it can be given."""

    max_waves: int
    max_groups: int
    local_bytes: int
    local_granule: int = 128
    local_reserved: int = _KIB
    """What the driver takes for each group."""
    partitions: int = 4
    group_registers: int = 64 * _KIB
    granule: int = 8
    max_registers: int = 255
    group_local_bytes: int = 48 * _KIB
    """The most that one group may have. Only CUDA lets a kernel ask for more."""

    def waves(self, demand: Demand) -> int:
        per_group = _ceiling(demand.work_group, 32)
        per_warp = _rounded(demand.vector_registers, self.granule) * 32
        if per_warp * _rounded(per_group, 4) > self.group_registers:
            return 0
        local = demand.local_bytes + self.local_reserved
        return per_group * min(
            self.max_groups,
            self.max_waves // per_group,
            64 * _KIB // self.partitions // per_warp * self.partitions // per_group,
            self.local_bytes // _rounded(local, self.local_granule),
        )


Chip = Amd | Nvidia

# From LLVM's AMDGPU back end: IsaInfo in Utils/AMDGPUBaseInfo.cpp, and getOccupancyWithLocalMemSize
# in AMDGPUSubtarget.cpp. The first pattern that matches counts.
_GCN1 = Amd(10, 256, 4, scalar_steps=(48, 56, 64, 72, 80))
_GCN3 = Amd(10, 256, 4, scalar_steps=(80, 88, 100))
_CDNA2 = replace(_GCN3, max_waves=8, register_file=512, granule=8, max_registers=512)
_RDNA1 = Amd(20, 1024, 8, 128 * _KIB, barriers=32, wave_size=32, is_pair=True)
_RDNA2 = replace(_RDNA1, max_waves=16, granule=16)
_AMD = {
    "gfx60.": replace(_GCN1, local_bytes=32 * _KIB, group_local_bytes=32 * _KIB),
    "gfx70.": _GCN1,
    "gfx90a|gfx94.": _CDNA2,
    "gfx950": replace(_CDNA2, local_bytes=160 * _KIB, group_local_bytes=160 * _KIB),
    "gfx8..|gfx90.": _GCN3,
    "gfx101.": _RDNA1,
    "gfx110[01]|gfx1151|gfx120[01]": replace(_RDNA2, register_file=1536, granule=24),
    "gfx103.|gfx110[23]|gfx115[023]": _RDNA2,
    "gfx125[01]": Amd(
        16, 1024, 16, 320 * _KIB, wave_size=32, max_registers=1024, group_local_bytes=320 * _KIB
    ),
}

# Sizes from libcu++'s arch_traits.h; rules, granules and partitions from CUDA's cuda_occupancy.h.
_NVIDIA = {
    60: Nvidia(64, 32, 64 * _KIB, 256, 0, partitions=2),
    61: Nvidia(64, 32, 96 * _KIB, 256, 0),
    62: Nvidia(64, 32, 64 * _KIB, 256, 0, group_registers=32 * _KIB),
    70: Nvidia(64, 32, 96 * _KIB, 256, 0),
    75: Nvidia(32, 16, 64 * _KIB, 256, 0),
    80: Nvidia(64, 32, 164 * _KIB),
    86: Nvidia(48, 16, 100 * _KIB),
    87: Nvidia(48, 16, 164 * _KIB),
    88: Nvidia(48, 16, 100 * _KIB),
    89: Nvidia(48, 24, 100 * _KIB),
    90: Nvidia(64, 32, 228 * _KIB),
    100: Nvidia(64, 32, 228 * _KIB),
    103: Nvidia(64, 32, 228 * _KIB),
    110: Nvidia(48, 24, 228 * _KIB),
    120: Nvidia(48, 24, 100 * _KIB),
    121: Nvidia(48, 24, 100 * _KIB),
}


def chip(processor: str, wave_size: int | None, *, cu_mode: bool = False) -> Chip | None:
    """None if it is not in the tables. Suffixes, as in `sm_90a` or `gfx90a:xnack-`, do not count."""
    if match := re.match(r"sm_(\d+)", processor):
        return _NVIDIA.get(int(match[1]))
    found = next((amd for names, amd in _AMD.items() if re.match(rf"(?:{names})\b", processor)), None)
    if not found or found.wave_size == 64:
        return found
    if cu_mode and found.is_pair:
        found = replace(found, simds=2, local_bytes=found.local_bytes // 2, barriers=found.barriers // 2)
    if wave_size == 64:
        return replace(
            found, wave_size=64, register_file=found.register_file // 2, granule=found.granule // 2
        )
    return found
