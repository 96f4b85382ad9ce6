"""Finds a `reqd_work_group_size` that no launch can have. Compilers leave it to the launch to fail."""

import math

from clwatch.protocol.report import Kernel
from clwatchd.worker.analysis.listing import Isa, Listing

_ON_ANY_GPU = 1024
_BY_ISA: dict[Isa, int] = {
    "r600": 256,
    **dict.fromkeys(("amdgcn", "sass", "ptx", "xe", "spirv"), _ON_ANY_GPU),
}
# The most that Intel's driver reports for any chip of the family.
_BY_PROCESSOR = {"gen8": 256, "gen9": 256, "gen11": 256, "xe-lp": 512}
_NVIDIA_DEPTH = 64


def impossible_size(name: str, figures: Kernel, listing: Listing | None) -> str | None:
    if not (size := figures.required_work_group):
        return None
    isa = listing.isa if listing else None
    of_chip = _BY_PROCESSOR.get(listing.processor, _BY_ISA.get(listing.isa)) if listing else None
    limit = min(filter(None, (figures.max_work_group, of_chip)), default=None)
    stated = f"{name} requires work-groups of {' x '.join(map(str, size))}"
    if limit and math.prod(size) > limit:
        if isa == "spirv":
            return f"{stated}, and no GPU of AMD, Intel or NVIDIA allows more than {limit} work-items"
        return f"{stated}, and this target allows it {limit} work-items, so it cannot be launched"
    if isa in ("sass", "ptx") and size[2] > _NVIDIA_DEPTH:
        return f"{stated}, and this target allows {_NVIDIA_DEPTH} in the third dimension, so it cannot be launched"
    return None
