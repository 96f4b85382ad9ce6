"""How many waves of a kernel can be resident, what limits them, and what would give more."""

from bisect import bisect_left

from msgspec.structs import replace

from clwatch.protocol.analysis import Curve, Occupancy, Resource
from clwatch.protocol.report import Kernel
from clwatchd.analysis.chips import Amd, Chip, Demand, chip

_USUAL_GROUP = 256  # also the most that AMD's compiler allows a kernel that states no size
_GROUP_SIZES = (32, 64, 128, 256, 512, 1024)
_UNITS: dict[Resource, str] = {
    "vector_registers": "vector register{s}",
    "scalar_registers": "scalar register{s}",
    "local_bytes": "byte{s} of local memory",
}


def occupancy(
    processor: str, figures: Kernel, work_group: int | None = None, local_arguments: int = 0
) -> Occupancy | None:
    """For a launch's size of group and bytes of `local` arguments, or else as the kernel requires or allows.

    Where the model does not apply, this is the compiler's own figure, if any, with no explanation.
    """
    if not (model := _model(processor, figures)):
        return None if work_group else figures.occupancy
    hardware, usual = model
    demand = replace(
        usual, work_group=work_group or usual.work_group, local_bytes=usual.local_bytes + local_arguments
    )
    waves, most, bare = hardware.waves(demand), hardware.max_waves, Demand(demand.work_group)
    if waves == most:
        return Occupancy(waves, most, demand.work_group)
    if waves == hardware.waves(bare):
        return Occupancy(waves, most, demand.work_group, ("work_group",), _other_group(hardware, demand))

    cuts = {name: cut for name in _UNITS if (cut := _cut(hardware, demand, name, waves))}
    better = hardware.waves(replace(demand, **{name: getattr(demand, name) - cuts[name] for name in cuts}))
    changes = (f"{cut} fewer {_UNITS[name].format(s='s' * (cut > 1))}" for name, cut in cuts.items())
    advice = f"{' and '.join(changes)}: {_gain(hardware, better, waves)}"
    return Occupancy(waves, most, demand.work_group, tuple(cuts), advice)


def curve(processor: str, figures: Kernel) -> Curve | None:
    if not (model := _model(processor, figures)):
        return None
    hardware, demand = model
    counts = (*range(hardware.granule, hardware.max_registers, hardware.granule), hardware.max_registers)
    steps = {hardware.waves(replace(demand, vector_registers=count)): count for count in counts}
    return Curve(tuple(steps.values()), tuple(steps), demand.vector_registers)


def _model(processor: str, figures: Kernel) -> tuple[Chip, Demand] | None:
    hardware = chip(processor, figures.wave_size)
    if hardware is None or figures.vector_registers is None or figures.local_bytes is None:
        return None
    if figures.required_work_group:
        x, y, z = figures.required_work_group
        assumed = x * y * z
    elif isinstance(hardware, Amd):
        assumed = figures.max_work_group or _USUAL_GROUP
    else:
        assumed = min(figures.max_work_group or _USUAL_GROUP, _USUAL_GROUP)
    # AMD's count of vector registers has the accumulation registers in it, as far as they share a file.
    demand = Demand(assumed, figures.vector_registers, figures.scalar_registers or 0, figures.local_bytes)
    # The compiler knows of things that the figures do not show, such as amdgpu_waves_per_eu and -mcumode.
    if figures.occupancy and figures.occupancy.waves != hardware.waves(demand):
        return None
    return hardware, demand


def _cut(hardware: Chip, demand: Demand, name: Resource, waves: int) -> int:
    """How much of one resource must go before that resource, taken alone, allows more than `waves`."""
    amount, bare = getattr(demand, name), Demand(demand.work_group)
    return bisect_left(
        range(amount), True, key=lambda cut: hardware.waves(replace(bare, **{name: amount - cut})) > waves
    )


def _other_group(hardware: Chip, demand: Demand) -> str | None:
    waves = hardware.waves(demand)
    for size in sorted(_GROUP_SIZES, key=lambda size: abs(size - demand.work_group)):
        if (better := hardware.waves(replace(demand, work_group=size))) > waves:
            return f"work-groups of {size}: {_gain(hardware, better, waves)}"
    return None


def _gain(hardware: Chip, better: int, waves: int) -> str:
    return f"{better} {'wave' if isinstance(hardware, Amd) else 'warp'}{'s' * (better > 1)}, not {waves}"
