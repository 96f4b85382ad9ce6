"""All that `analysis.json` says of one kernel, but for its findings."""

from collections import Counter
from collections.abc import Iterable, Sequence

from clwatch.protocol.analysis import KINDS, Block, KernelAnalysis, Line, Live, Loop, Mix
from clwatch.protocol.report import Kernel
from clwatchd.occupancy.model import curve
from clwatchd.worker.analysis import amd_liveness
from clwatchd.worker.analysis.flow import Flow, flow
from clwatchd.worker.analysis.kinds import kinds
from clwatchd.worker.analysis.listing import Listing
from clwatchd.worker.analysis.loops import find_loops


def summarize(listing: Listing, figures: Kernel, listing_line: Sequence[int]) -> KernelAnalysis:
    places: dict[tuple[str, int], int] = {}
    source = [
        places.setdefault((each.file, each.line), len(places)) if each.file and each.line else None
        for each in listing.instructions
    ]
    kind = kinds(listing)
    graph = flow(listing)
    blocks, loops = _structure(listing, graph, kind, source) if graph else ((), ())
    vector, scalar = _live_counts(listing, graph)

    members: list[list[int]] = [[] for _ in places]
    for index, place in enumerate(source):
        if place is not None:
            members[place].append(index)
    lines = tuple(
        Line(
            file, line, len(own), _mix(kind[n] for n in own), max(vector[n] for n in own) if vector else None
        )
        for (file, line), own in zip(places, members, strict=True)
    )
    allocated = figures.vector_registers
    if allocated and listing.processor.startswith("gfx908"):  # where accumulation registers have a file apart
        allocated += figures.accumulation_registers or 0
    return KernelAnalysis(
        isa=listing.isa,
        processor=listing.processor,
        listing=figures.listing or "",
        listing_line=tuple(listing_line),
        source=tuple(source),
        kind=tuple(kind),
        mix=_mix(kind),
        lines=lines,
        blocks=blocks,
        loops=loops,
        live_vector=_live(vector, source, allocated),
        live_scalar=_live(scalar, source, figures.scalar_registers),
        occupancy=figures.occupancy,
        curve=curve(listing.processor, figures),
        findings=(),
    )


def _mix(kind: Iterable[int] | Counter[int]) -> Mix:
    return {KINDS[index]: count for index, count in sorted(Counter(kind).items())}


def _live_counts(listing: Listing, graph: Flow | None) -> tuple[list[int], list[int]]:
    if listing.isa == "amdgcn" and graph:
        return amd_liveness.live_registers(listing, graph) or ([], [])
    stated = [each.live_registers for each in listing.instructions if each.live_registers is not None]
    return stated if len(stated) == len(listing.instructions) else [], []


def _live(counts: list[int], source: list[int | None], allocated: int | None) -> Live | None:
    if not counts:
        return None
    peak = max(counts)
    at_peak = [index for index, count in enumerate(counts) if count == peak]
    placed = next((index for index in at_peak if source[index] is not None), at_peak[0])
    return Live(tuple(counts), peak, placed, allocated)


def _structure(
    listing: Listing, graph: Flow, kind: list[int], source: list[int | None]
) -> tuple[tuple[Block, ...], tuple[Loop, ...]]:
    nest = find_loops(graph.successors)
    depths: dict[int | None, int] = {None: 0}
    for header, parent in nest.parent.items():
        depths[header] = depths[parent] + 1
    number: dict[int | None, int] = {header: index for index, header in enumerate(nest.parent)}
    block_at = {block.start: index for index, block in enumerate(graph.blocks)}

    blocks = []
    counts: dict[int | None, Counter[int]] = {header: Counter() for header in depths}
    for block, successors, loop in zip(graph.blocks, graph.successors, nest.innermost, strict=True):
        steps = (graph.transfers[index] for index in block if index in graph.transfers)
        calls = tuple(dict.fromkeys(block_at[entry] for step in steps for entry in step.callees or ()))
        label = next(iter(listing.instructions[block.start].labels), None)
        blocks.append(Block(block.start, block.stop, label, successors, calls, number.get(loop)))
        if loop is not None:
            counts[loop].update(kind[block.start : block.stop])
    for header, parent in reversed(nest.parent.items()):
        counts[parent].update(counts[header])

    loops = []
    for header, parent in nest.parent.items():
        nearest = (*reversed(graph.blocks[nest.latch[header]]), *graph.blocks[header])
        place = next((source[index] for index in nearest if source[index] is not None), None)
        own = counts[header]
        loops.append(Loop(header, number.get(parent), depths[header], own.total(), _mix(own), place))
    return tuple(blocks), tuple(loops)
