"""The `cypress` target: AMD's Evergreen (Radeon HD 5870), through LLVM's R600 code generator and libclc."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from clwatch.protocol.target import Target
from clwatchd.toolchains import libclc
from clwatchd.toolchains.cypress import LIBRARY
from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.analysis import r600
from clwatchd.worker.analysis.listing import Listing
from clwatchd.worker.backends import clang
from clwatchd.worker.backends.interface import Build, Compiled, Compiler, beyond_local_memory, file_identity
from clwatchd.worker.unit import Unit

_WAVE = 64
_LOCAL_BYTES = 32 * 1024
_ATOMICS = ("add", "sub", "xchg", "inc", "dec", "cmpxchg", "min", "max", "and", "or", "xor")
_FRONT_END = (
    "-D__OPENCL_VERSION__=120",
    # LLVM has no code for an atomic on global memory whose result is used. The others keep their names.
    *("-Ucl_khr_global_int32_base_atomics", "-Ucl_khr_global_int32_extended_atomics"),
    *(f"-Datom_{name}=atomic_{name}" for name in _ATOMICS),
)
_ASSEMBLY = re.compile(rb'(?m)^  [^"\n]*\bcall [^"\n]* asm [a-z ]*"[^"]')
_NO_ASSEMBLER = "LLVM has no assembler for R600"
_ATTRIBUTES = re.compile(rb"(?m)^attributes #.*")
_NOTE = "A register holds four 32-bit values. A * marks the last instruction of a group that issues together."
_MISSING = {
    "assembly": _NO_ASSEMBLER,
    "binary": "no current OpenCL driver loads code for this chip",
    "scalar_registers": "the chip has none",
    **dict.fromkeys(("spill_bytes", "scratch_bytes"), "LLVM keeps all private data in registers on R600"),
}


class Evergreen(Compiler):
    def __init__(self, toolchain: Toolchain, scratch: Path) -> None:
        program, library = toolchain.location, libclc.library(LIBRARY) or LIBRARY
        self._clang = program
        arguments = ("-target", "r600--", "-mcpu=cypress")
        self._machine = clang.Machine(arguments, _FRONT_END, ("-S", "-emit-llvm"), (library,), _without_calls)
        compiler = f"clang {clang.version(program)} with libclc (not AMD's compiler)"
        description = "AMD Evergreen (Radeon HD 5870)"
        self._target = Target(
            "cypress", "offline", "amd", description, compiler, file_identity(program, library)
        )
        clang.check(program, self._machine, self._target)

    def targets(self) -> list[Target]:
        return [self._target]

    def build(self, unit: Unit) -> Iterator[Build]:
        yield self._built(unit)

    def _built(self, unit: Unit) -> Build:
        made = clang.translate(self._clang, self._machine, unit)
        if made.build.status == "error":
            return made.build
        if _ASSEMBLY.search(made.code):  # which would be listed unread, as if it were this chip's
            log = f"{made.build.log}error: inline assembly: {_NO_ASSEMBLER}\n"
            return replace(made.build, status="error", log=log, kernels={})
        generated = clang.generate(self._clang, self._machine, made.code, unit)
        log = made.build.log + generated.log
        if not generated.ok:
            return replace(made.build, status="error", log=log + _absent_builtins(log), kernels={})
        functions = r600.functions(generated.output.decode(errors="replace"))
        kernels = {}
        for name, kernel in made.build.kernels.items():
            function = functions[name]
            figures = replace(
                kernel.figures,
                vector_registers=function.registers,
                local_bytes=function.local_bytes,
                code_bytes=function.code_bytes,
                wave_size=_WAVE,
            )
            kernels[name] = Compiled(figures, Listing("r600", function.instructions, "cypress", _NOTE))
        files = {"program.ll": made.code}
        log += beyond_local_memory(kernels, _LOCAL_BYTES)
        return replace(made.build, status="ok", log=log, kernels=kernels, files=files, missing=_MISSING)


def _absent_builtins(log: str) -> str:
    """A line for the log, where the name of a function that the compiler missed would puzzle the user."""
    if re.search(r"__translate_sampler|\d(?:read|write|get)_image", log):
        return "note: this target lacks that image function\n"
    if re.search(r"Cannot select: .* Atomic", log):
        return "note: this target lacks atomic_inc, atomic_dec and any atomic whose result is used, on global memory\n"
    absent = re.search(r"function '?(?:_Z\d+)?(printf|get_work_dim|get_global_offset)", log)
    return f"note: libclc has no {absent[1]} for this target\n" if absent else ""


def _without_calls(ir: bytes) -> bytes:
    """The chip has none. The code generator inlines every function that does not forbid it."""
    return _ATTRIBUTES.sub(lambda group: clang.inlinable(group[0]), ir)
