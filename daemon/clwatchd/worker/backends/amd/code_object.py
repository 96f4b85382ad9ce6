"""Figures and listings for a code object alone, such as the program binary of AMD's driver.

Loads no compiler, so a worker that holds a live driver may call it.
"""

from msgspec.structs import replace

from clwatchd.worker.analysis import amdgcn
from clwatchd.worker.backends.amd import disassembly
from clwatchd.worker.backends.amd.elf import CodeObject
from clwatchd.worker.backends.amd.figures import figures
from clwatchd.worker.backends.interface import Build, Compiled

_IMAGE_ADDRESSES = "This chip encodes only the first register of an image instruction's address."


def inspect(code: CodeObject) -> Build:
    found = {kernel.name: Compiled(figures(code, kernel), None) for kernel in code.kernels}
    missing = {}
    try:
        for wave_size in {kernel.wavefront_size for kernel in code.kernels}:
            program = disassembly.functions(code, wave_size)
            for kernel in code.kernels:
                if kernel.wavefront_size == wave_size:
                    listing = amdgcn.listing(kernel.function, program, code.chip.processor)
                    if code.chip.major < 10 and any("image_" in one.opcode for one in listing.instructions):
                        listing = replace(listing, note=_IMAGE_ADDRESSES)
                    found[kernel.name] = Compiled(found[kernel.name].figures, listing)
    except disassembly.NoDisassembler as reason:
        missing["isa"] = str(reason)
    return Build("ok", "", found, {"program.bin": code.data}, missing)
