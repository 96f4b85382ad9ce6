"""Builds from what a build gave: IR or assembly that someone may have edited, or a saved code object."""

import re

from msgspec.structs import replace

from clwatch.languages.assembly import stated_chip
from clwatch.languages.chips import WAVE64
from clwatch.protocol.report import Kernel
from clwatchd.worker.analysis import amdgcn, llvm_ir
from clwatchd.worker.analysis.listing import Listing
from clwatchd.worker.backends.amd import chips, code_object, ir, source
from clwatchd.worker.backends.amd.elf import CodeObject
from clwatchd.worker.backends.amd.figures import figures
from clwatchd.worker.backends.amd.library import Libraries
from clwatchd.worker.backends.amd.steps import Steps
from clwatchd.worker.backends.interface import Build, Compiled, with_figures
from clwatchd.worker.unit import Unit

_EXPANDS = re.compile(
    r"(?m)^[ \t]*(?:\.(?:macro|rept|irp|if|incl|incbin)|\.(?:set|equ)[ \t]+\w+[ \t]*,|\w+[ \t]*=)"
)
"""Such assembly is not what the machine runs until the assembler has been through it."""
_VECTOR_REGISTER = re.compile(r"\bv(?:\[\d+:|\[)?(\d+)\b")
_NO_IL = "the program was given as machine code"


def from_ir(steps: Steps, unit: Unit, libraries: Libraries) -> Build:
    text = unit.text
    if stated := stated_chip(
        text
    ):  # the code generator refuses a function whose features are not the module's
        steps.processor = _agreed(steps, stated)
    steps.verify(text)
    places = llvm_ir.own_definitions(text, unit.source)
    needed = ir.undefined_functions(text)
    library = libraries.covering(needed, steps.processor, steps.options.front_end) if needed else None
    build = source.finish(steps, text, steps.generate(text, library), places)
    _check_waves(steps, unit, build)
    return build


def from_assembly(steps: Steps, unit: Unit) -> Build:
    assembly = unit.text
    if stated := stated_chip(assembly):
        _agreed(steps, stated)
        steps.processor = stated  # the assembler wants exactly this
    code, text = CodeObject(steps.assemble(assembly)), assembly.decode(errors="replace")
    program = amdgcn.functions(text)
    if _EXPANDS.search(text) or any(kernel.function not in program for kernel in code.kernels):
        build = code_object.inspect(code)
    else:
        listings = {k: amdgcn.listing(k.function, program, code.chip.processor) for k in code.kernels}
        build = Build("ok", "", {k.name: Compiled(figures(code, k), one) for k, one in listings.items()})
    places = {}
    for kernel in code.kernels:
        line = program[kernel.function].line if kernel.function in program else None
        places[kernel.name] = Kernel(file=unit.source, line=line)
        if (used := _vector_registers(build.kernels[kernel.name].listing)) > kernel.vgpr_count:
            steps.log += (
                f"{unit.source}:{line or 1}: warning: {kernel.name} uses v{used - 1}, but declares "
                f"{kernel.vgpr_count} vector registers: "
                f"set .amdhsa_next_free_vgpr and .vgpr_count to {used}\n"
            )
    _check_waves(steps, unit, build)
    files = {"program.s": assembly, "program.bin": code.data}
    return replace(with_figures(build, places), files=files, missing={**build.missing, "il": _NO_IL})


def from_binary(steps: Steps, unit: Unit) -> Build:
    code = CodeObject(unit.text)
    _agreed(steps, code.target_id)
    build = code_object.inspect(code)
    _check_waves(steps, unit, build)
    no_assembly = "a disassembly does not assemble again: build the source to get assembly that does"
    return replace(build, missing={**build.missing, "il": _NO_IL, "assembly": no_assembly})


def _agreed(steps: Steps, stated: str) -> str:
    """The target ID with the features of both the file and the target, which must not contradict each other."""
    processor, *own = stated.split(":")
    features = sorted({*own, *steps.processor.split(":")[1:]})
    if chips.chip(stated) != steps.chip or len({feature[:-1] for feature in features}) < len(features):
        raise steps.error(f"this file is for {stated}, not {steps.processor}: build it with -t {stated}")
    return ":".join((processor, *features))


def _check_waves(steps: Steps, unit: Unit, build: Build) -> None:
    """A file says its own wave size, which a target's name can only confirm."""
    sizes = {compiled.figures.wave_size for compiled in build.kernels.values()}
    if unit.target.name.endswith(WAVE64) and 32 in sizes:
        raise steps.error(f"this file is for waves of 32: build it with -t {steps.chip.processor}")


def _vector_registers(listing: Listing | None) -> int:
    instructions = listing.instructions if listing else ()
    operands = (
        one.operands for one in instructions if "@" not in one.operands and "branch" not in one.opcode
    )
    return max((int(number) + 1 for number in _VECTOR_REGISTER.findall(" ".join(operands))), default=0)
