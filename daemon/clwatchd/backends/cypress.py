"""The `cypress` target: AMD's Evergreen (Radeon HD 5870), through LLVM's R600 code generator and libclc."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from clwatch.protocol.target import Target
from clwatchd.analysis import r600
from clwatchd.analysis.listing import Listing
from clwatchd.backends import clang
from clwatchd.backends.interface import Build, Compiled, Compiler, Toolchain, Unit, file_identity

INSTALL = clang.INSTALL
EMBEDDED = False

_LIBRARY = "cypress-r600--.bc"
_WAVE = 64
_NOTE = "A register holds four 32-bit values. A * marks the last instruction of a group that issues together."
_MISSING = {
    "assembly": "LLVM has no assembler for R600",
    "binary": "no current OpenCL driver loads code for this chip",
    "scalar_registers": "the chip has none",
    **dict.fromkeys(("spill_bytes", "scratch_bytes"), "LLVM keeps all private data in registers on R600"),
}


def claims(name: str) -> bool:
    return name == "cypress"


def locate() -> list[Toolchain]:
    programs = clang.programs()[:1] if clang.libclc(_LIBRARY) else []
    return [Toolchain("cypress", program, "system", clang.readable(program)) for program in programs]


def load(toolchain: Toolchain, scratch: Path) -> Compiler:
    return _Evergreen(toolchain.location, clang.libclc(_LIBRARY) or _LIBRARY)


class _Evergreen:
    def __init__(self, program: str, library: str) -> None:
        self._clang = program
        arguments, defines = ("-target", "r600--", "-mcpu=cypress"), ("-D__OPENCL_VERSION__=120",)
        self._machine = clang.Machine(arguments, defines, (library,), ("-S", "-emit-llvm"))
        compiler = f"clang {clang.version(program)} with libclc (not AMD's compiler)"
        description = "AMD Evergreen (Radeon HD 5870)"
        self._target = Target(
            "cypress", "offline", "amd", description, compiler, file_identity(program, library)
        )
        clang.check(program, self._machine, self._target)

    def targets(self) -> list[Target]:
        return [self._target]

    def warm(self) -> None:
        """Loading has done it."""

    def build(self, unit: Unit) -> Iterator[Build]:
        yield self._built(unit) if unit.language in ("opencl", "clcpp") else clang.refusal(unit, "OpenCL C")

    def _built(self, unit: Unit) -> Build:
        made = clang.translate(self._clang, self._machine, unit)
        if made.build.status == "error":
            return made.build
        generated = clang.generate(self._clang, self._machine, made.code, unit)
        log = made.build.log + generated.log
        if not generated.ok:
            return replace(made.build, status="error", log=log + clang.absent_builtins(log), kernels={})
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
        return replace(made.build, status="ok", log=log, kernels=kernels, files=files, missing=_MISSING)
