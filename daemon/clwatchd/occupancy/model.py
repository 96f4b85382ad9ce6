"""How many waves of a kernel can be resident, what limits them, and what would give more."""

import math
from bisect import bisect_left

from msgspec.structs import replace

from clwatch.protocol.analysis import Assumption, Curve, Occupancy, Resource
from clwatch.protocol.report import Kernel
from clwatchd.occupancy.chips import Amd, Chip, Demand, chip

_USUAL_GROUP = 256  # also the most that AMD's compiler allows a kernel that states no size
_GROUP_SIZES = (32, 64, 128, 256, 512, 1024)
_UNITS: dict[Resource, str] = {
    "vector_registers": "vector register{s}",
    "scalar_registers": "scalar register{s}",
    "local_bytes": "byte{s} of local memory",
}


def occupancy(
    processor: str, figures: Kernel, work_group: int | None = None, local_arguments: int | None = None
) -> Occupancy | None:
    """For a launch's size of group and bytes of `local` arguments. What is None is assumed, and said to be.

    Where the model does not apply, this is the compiler's own figure, if any, with no explanation.
    """
    if not (model := _model(processor, figures, work_group, local_arguments or 0)):
        if work_group or not figures.occupancy:
            return None
        return replace(figures.occupancy, assumed=_assumed(figures, None, None))
    hardware, demand = model
    found = _misfit(hardware, demand, figures) or _explained(hardware, demand, figures)
    if (allowed := _allowed(hardware, demand, figures)) < found.waves:
        found = Occupancy(allowed, found.max_waves, found.work_group)
    return replace(found, assumed=_assumed(figures, work_group, local_arguments))


def curve(
    processor: str, figures: Kernel, work_group: int | None = None, local_arguments: int = 0
) -> Curve | None:
    """None where the registers in use do not decide it."""
    if not (model := _model(processor, figures, work_group, local_arguments)):
        return None
    hardware, demand = model
    if _misfit(hardware, demand, figures) or _allowed(hardware, demand, figures) < hardware.waves(demand):
        return None
    counts = (*range(hardware.granule, hardware.max_registers, hardware.granule), hardware.max_registers)
    steps = {hardware.waves(replace(demand, vector_registers=count)): count for count in counts}
    return Curve(tuple(steps.values()), tuple(steps), demand.vector_registers)


def _model(
    processor: str, figures: Kernel, work_group: int | None, local_arguments: int
) -> tuple[Chip, Demand] | None:
    hardware = chip(processor, figures.wave_size, cu_mode=bool(figures.cu_mode))
    if hardware is None or figures.vector_registers is None or figures.local_bytes is None:
        return None
    if figures.required_work_group:
        size = math.prod(figures.required_work_group)
    elif isinstance(hardware, Amd):
        size = figures.max_work_group or _USUAL_GROUP
    else:
        size = min(figures.max_work_group or _USUAL_GROUP, _USUAL_GROUP)
    # AMD's count of vector registers has the accumulation registers in it, as far as they share a file.
    usual = Demand(size, figures.vector_registers, figures.scalar_registers or 0, figures.local_bytes)
    # Only a compiler's figure has no size of group. Where it differs, it knows something that the model lacks.
    stated = figures.occupancy
    if stated and not stated.work_group and stated.waves != _allowed(hardware, usual, figures):
        return None
    local_bytes = usual.local_bytes + local_arguments
    return hardware, replace(usual, work_group=work_group or size, local_bytes=local_bytes)


def _assumed(figures: Kernel, work_group: int | None, local_arguments: int | None) -> tuple[Assumption, ...]:
    assumed: list[Assumption] = []
    if not (work_group or figures.required_work_group):
        assumed.append("work_group")
    takes_local = figures.arguments is None or any(one.address_space == "local" for one in figures.arguments)
    if takes_local and local_arguments is None:
        assumed.append("local_arguments")
    return tuple(assumed)


def _allowed(hardware: Chip, demand: Demand, figures: Kernel) -> int:
    """The waves, once the registers count that are reserved and not used."""
    registers = max(demand.vector_registers, figures.reserved_registers or 0)
    return hardware.waves(replace(demand, vector_registers=registers))


def _largest_group(figures: Kernel) -> int:
    return min(figures.max_work_group or _GROUP_SIZES[-1], _GROUP_SIZES[-1])


def _misfit(hardware: Chip, demand: Demand, figures: Kernel) -> Occupancy | None:
    """For a launch that the driver would refuse."""
    size, needed, most = demand.work_group, demand.local_bytes, hardware.group_local_bytes
    if size > (largest := _largest_group(figures)):
        reason = f"a group has {size} work-items, and this kernel allows {largest}"
        return Occupancy(0, hardware.max_waves, size, ("work_group",), reason)
    if needed > most:
        reason = f"a group needs {needed} bytes of local memory, and this chip allows {most}"
        return Occupancy(0, hardware.max_waves, size, ("local_bytes",), reason)
    return None


def _explained(hardware: Chip, demand: Demand, figures: Kernel) -> Occupancy:
    waves, most, bare = hardware.waves(demand), hardware.max_waves, Demand(demand.work_group)
    if waves == most:
        return Occupancy(waves, most, demand.work_group)
    if waves == hardware.waves(bare):
        # A kernel that requires a size is compiled anew for another.
        largest = _GROUP_SIZES[-1] if figures.required_work_group else _largest_group(figures)
        other = _other_group(hardware, demand, largest)
        return Occupancy(waves, most, demand.work_group, ("work_group",), other)

    cuts = {name: cut for name in _UNITS if (cut := _cut(hardware, demand, name, waves))}
    better = hardware.waves(replace(demand, **{name: getattr(demand, name) - cuts[name] for name in cuts}))
    changes = (f"{cut} fewer {_UNITS[name].format(s='s' * (cut > 1))}" for name, cut in cuts.items())
    advice = f"{' and '.join(changes)}: {_gain(hardware, better, waves)}"
    return Occupancy(waves, most, demand.work_group, tuple(cuts), advice)


def _cut(hardware: Chip, demand: Demand, name: Resource, waves: int) -> int:
    """How much of one resource must go before that resource, taken alone, allows more than `waves`."""
    amount, bare = getattr(demand, name), Demand(demand.work_group)
    return bisect_left(
        range(amount), True, key=lambda cut: hardware.waves(replace(bare, **{name: amount - cut})) > waves
    )


def _other_group(hardware: Chip, demand: Demand, largest: int) -> str | None:
    waves = hardware.waves(demand)
    for size in sorted(_GROUP_SIZES, key=lambda size: abs(size - demand.work_group)):
        if size <= largest and (better := hardware.waves(replace(demand, work_group=size))) > waves:
            return f"work-groups of {size}: {_gain(hardware, better, waves)}"
    return None


def _gain(hardware: Chip, better: int, waves: int) -> str:
    return f"{better} {'wave' if isinstance(hardware, Amd) else 'warp'}{'s' * (better > 1)}, not {waves}"
