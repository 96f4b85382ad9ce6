"""Builds OpenCL source. Each step reads the text that is published, so that text builds the same again."""

from contextlib import suppress

from msgspec.structs import replace

from clwatch.protocol.analysis import Occupancy
from clwatchd.occupancy.chips import chip as occupancy_model
from clwatchd.worker.analysis import amdgcn, llvm_ir
from clwatchd.worker.backends.amd import ir
from clwatchd.worker.backends.amd.declarations import Declarations
from clwatchd.worker.backends.amd.elf import CodeObject
from clwatchd.worker.backends.amd.figures import figures
from clwatchd.worker.backends.amd.library import Libraries
from clwatchd.worker.backends.amd.steps import Refused, Steps
from clwatchd.worker.backends.clang import NO_OVERLOAD_FITS
from clwatchd.worker.backends.interface import Build, Compiled


def build(steps: Steps, declarations: Declarations, libraries: Libraries | None) -> Build:
    """With the whole device library, as the driver does it, unless `libraries` can give the same sooner."""
    if libraries and (built := _with_pruned_library(steps, declarations, libraries)):
        return built
    steps.log = ""
    text = _front_end(steps, declarations, with_library=True)
    return finish(steps, text, steps.generate(text, None), llvm_ir.definitions(text))


def _with_pruned_library(steps: Steps, declarations: Declarations, libraries: Libraries) -> Build | None:
    """None where only the whole library can tell the result."""
    text = _front_end(steps, declarations, with_library=False)
    library = libraries.covering(ir.undefined_functions(text), steps.processor, steps.options.front_end)
    if not library:
        return None
    assembly = steps.generate(text, library)
    if ir.functions_from_outside(text, assembly) > 1:  # not inlined, and in another order than the driver's
        return None
    try:
        return finish(steps, text, assembly, llvm_ir.definitions(text))
    except Refused:
        if "error: undefined symbol" in steps.log:  # which may be one of the library's variables
            return None
        raise


def finish(steps: Steps, text: bytes, assembly: bytes, places: dict[str, llvm_ir.Definition]) -> Build:
    binary = steps.assemble(assembly)
    code, program = CodeObject(binary), amdgcn.functions(assembly.decode(errors="replace"))
    model = occupancy_model(code.chip.processor, None)
    kernels = {}
    for kernel in code.kernels:
        known = figures(code, kernel)
        if model and (waves := program[kernel.function].occupancy):
            known = replace(known, occupancy=Occupancy(waves, model.max_waves))
        if place := places.get(kernel.function):
            known = replace(known, file=place.file, line=place.line)
        kernels[kernel.name] = Compiled(known, amdgcn.listing(kernel.function, program, code.chip.processor))
    return Build("ok", "", kernels, {"program.ll": text, "program.s": assembly, "program.bin": binary})


def _front_end(steps: Steps, declarations: Declarations, *, with_library: bool) -> bytes:
    text = _declared_as_needed(steps, declarations, with_library)
    if not steps.chip.has_images:  # else the assembler would list every image instruction, with no reason
        refused = {name: place for name, place in llvm_ir.definitions(text).items() if place.takes_images}
        for name, place in refused.items():
            reason = f"the kernel {name} takes an image, and {steps.processor} has no image support"
            steps.error(reason, place.file, place.line)
        if refused:
            raise Refused
    return text


def _declared_as_needed(steps: Steps, declarations: Declarations, with_library: bool) -> bytes:
    """Pays for every declaration only where the program may overload a built-in."""
    text = None
    with suppress(Refused):
        text = steps.front_end(declarations.on_first_use, with_library)
    if declarations.built_ins & ir.function_names(text) if text else NO_OVERLOAD_FITS.search(steps.log):
        first_log, steps.log = steps.log, ""
        with suppress(Refused):
            return steps.front_end(declarations.in_full, with_library)
        steps.log = first_log
    if text is None:
        raise Refused
    return text
