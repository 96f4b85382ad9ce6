"""Things that are certainly true of a kernel's code, and that its author would want to know."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from clwatch.protocol.analysis import KINDS, Code, Finding, KernelAnalysis
from clwatch.protocol.report import Kernel
from clwatchd.analysis.kinds import text
from clwatchd.analysis.listing import Listing, SourceLine
from clwatchd.analysis.scalar_loops import scalar_loops

_SCRATCH, _DOUBLE = KINDS.index("scratch"), KINDS.index("double")
_SPILL = re.compile(r"(?i);.*(?:spill|reload|\bfill)")
_INDEXED = re.compile(r"^[va][\d\[][^,]*, [va][\d\[]")
_CONVERTS = re.compile(r"v_cvt_|F2[FI]|I2F|cvt|vcvt|f?cvt|[su]cvtf|mov ")
_WIDENS = re.compile(
    r"v_cvt_f64_f32|F2F(?:\.\w+)*\.F64\.F32|cvt(?:\.\w+)*\.f64\.f32|v?cvt[sp]s2[sp]d"
    r"|fcvt d\d+, s|fcvtl2? v\d+\.2d|mov .*:df .*:f\b"
)

ConstantsOn = Callable[[str, int], list[str]]
"""The unsuffixed constants of a source line, where nothing else there can be a double."""


def findings(
    name: str,
    listing: Listing,
    figures: Kernel,
    analysis: KernelAnalysis,
    source_line: SourceLine,
    constants_on: ConstantsOn,
) -> tuple[Finding, ...]:
    if listing.isa in ("x86", "aarch64"):
        particular = scalar_loops(name, listing, figures, analysis, source_line)
    else:
        particular = _scratch(name, listing, figures, analysis)
    return tuple(dict.fromkeys((*particular, *_doubles(listing, analysis, constants_on))))


def _at(
    code: Code, message: str, places: Iterable[int | None], figures: Kernel, analysis: KernelAnalysis
) -> Finding:
    """At the commonest of `places`, or else where the kernel is defined."""
    for place, _ in Counter(place for place in places if place is not None).most_common(1):
        return Finding(code, analysis.lines[place].file, analysis.lines[place].line, message)
    return Finding(code, figures.file, figures.line, message)


def _scratch(name: str, listing: Listing, figures: Kernel, analysis: KernelAnalysis) -> Iterator[Finding]:
    accesses = [index for index, kind in enumerate(analysis.kind) if kind == _SCRATCH]
    spills = {index for index in accesses if _SPILL.search(text(listing.instructions[index]))}
    if figures.spill_bytes:
        cheap = figures.scratch_bytes == 0 and figures.accumulation_registers
        store = "accumulation registers" if cheap else "scratch memory"
        message = f"{name} spills {figures.spill_bytes} bytes of registers to {store}"
        places = [analysis.source[index] for index in sorted(spills) if analysis.source[index] is not None]
        if places:
            message += "; more of the spill code is for this line than for any other"
        elif live := analysis.live_vector:
            places = [analysis.source[live.peak_at]]
            message += "; the most registers are live here" * (places != [None])
        yield _at("spill", message, places, figures, analysis)
    if listing.isa == "amdgcn" and (spills or figures.spill_bytes):
        # Spills within a clause go unmarked, but no spill has its address in a vector register.
        accesses = [index for index in accesses if _INDEXED.search(listing.instructions[index].operands)]
    elif not spills:  # none are marked, so any access may be a spill, or a function saving registers
        called = (analysis.blocks[entry].start for block in analysis.blocks for entry in block.calls)
        own = min(called, default=len(analysis.kind)) if figures.spill_bytes == 0 else 0
        accesses = [index for index in accesses if index < own]
    others = [analysis.source[index] for index in accesses if index not in spills]
    # On NVIDIA's chips, printf is a call to the driver that takes its arguments in scratch memory.
    if (
        figures.scratch_bytes
        and others
        and not any(each.opcode.startswith("CALL.ABS") for each in listing.instructions)
    ):
        message = (
            f"{name} keeps a private array or variable in scratch memory, not in registers "
            f"({figures.scratch_bytes} bytes of scratch for each work-item)"
        )
        yield _at("scratch", message, others, figures, analysis)


def _doubles(listing: Listing, analysis: KernelAnalysis, constants_on: ConstantsOn) -> Iterator[Finding]:
    """A constant is to blame where its line both widens a float and computes with doubles."""
    widens, computes = set(), set()
    for instruction, kind, place in zip(listing.instructions, analysis.kind, analysis.source, strict=True):
        if kind == _DOUBLE and place is not None:
            if _WIDENS.match(text(instruction)):
                widens.add(place)
            elif not _CONVERTS.match(text(instruction)):
                computes.add(place)
    for line in (analysis.lines[place] for place in sorted(widens & computes)):
        if constants := constants_on(line.file, line.line):
            subject = f"{', '.join(constants)} {'are doubles' if constants[1:] else 'is a double'}"
            message = f"{subject}, so this line computes in double precision; write {_single(constants[0])}"
            yield Finding("double", line.file, line.line, message)


def _single(constant: str) -> str:
    if constant.startswith("M_"):
        return f"{constant}_F"
    return f"(float){constant}" if constant.isidentifier() else f"{constant}f"
