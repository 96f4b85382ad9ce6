"""Source to IR, to assembly, to a linked code object.

Each step reads the very text that is published, so `program.ll` and `program.s` build to `program.bin` again.
"""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from clwatch.protocol.analysis import Occupancy
from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.target import Target
from clwatchd.analysis import amdgcn
from clwatchd.backends.amd import chips, declarations, ir
from clwatchd.backends.amd.comgr import Action, Comgr
from clwatchd.backends.amd.elf import CodeObject
from clwatchd.backends.amd.figures import figures
from clwatchd.backends.amd.isolation import isolated
from clwatchd.backends.amd.options import OptionError, Options, translate
from clwatchd.backends.interface import Build, Compiled, Toolchain, Unit, file_identity

_INPUT = ".clwatch"  # no #include of the user's can mean this file
_TEMPORARY = re.compile(r"/[^\s:(]*?/comgr-[\w-]+/(?:input|output)/\.clwatch([\w.]*)")
_UNDEFINED = re.compile(
    r".*: error: undefined (?:\w+ )?symbol: (.*)\n>>> referenced by .*? \((.*:\d+)\)\n(?:>>>.*\n)*"
)
_WARM_UP = b"kernel void k(global float *x) { x[get_global_id(0)] *= 3; }"


class _Refused(Exception):
    """A step failed, and the log says why."""


class AmdCompiler:
    def __init__(self, toolchain: Toolchain, scratch: Path) -> None:
        # These would add options, keep files or a cache, or send the log elsewhere.
        for name in [name for name in os.environ if name.startswith("AMD_COMGR_")]:
            del os.environ[name]
        os.environ["AMD_COMGR_CACHE"] = "0"
        self._scratch = scratch
        self._comgr = Comgr(toolchain.location)
        # A generic processor is a family, which no driver compiles source for.
        names = [name for name in self._comgr.processors() if not name.endswith("-generic")]
        self._chips = [chip for name in names if (chip := chips.chip(name))]
        probe = self._comgr.run(Action.COMPILE, "gfx900", "probe.cl", b"", ["-S"])
        clang = re.search(rb"clang version ((\d+)[\w.]*)", probe.output or b"")
        if not clang:
            raise UnavailableError(f"{toolchain.location} cannot compile an empty program: {probe.log}")
        base = declarations.base_header(Path(toolchain.location), int(clang[2]))
        self._header = scratch / "opencl-declarations.h"
        self._header.write_bytes(declarations.header(base))
        origin = "conda-forge's build" if toolchain.origin == "embedded" else toolchain.location
        major, minor = self._comgr.version
        self._name = f"AMD comgr {major}.{minor} with clang {clang[1].decode()} ({origin})"
        self._identity = f"{self._name} {file_identity(toolchain.location, base)}"

    def targets(self) -> list[Target]:
        return [
            self._target(chip, suffix)
            for chip in self._chips
            for suffix in (("", chips.WAVE64) if chip.has_wave32 else ("",))
        ]

    def warm(self) -> None:
        target = self._target(self._chips[-1], "")
        list(self.build(Unit(target, "opencl", "warm.cl", _WARM_UP, (), ())))

    def build(self, unit: Unit) -> Iterator[Build]:
        chip = chips.chip(unit.target.name)
        assert chip, "the target is one of ours"
        wave64 = unit.target.name.endswith(chips.WAVE64)
        try:
            options = translate(unit.options, chip, wave64=wave64, cpp=unit.language == "clcpp")
        except OptionError as error:
            yield Build("error", f"error: {error}\n")
            return
        job = _Job(self._comgr, self._header, unit, chip, options)
        yield job.run() if options.standard else isolated(job.run, self._scratch)

    def _target(self, chip: chips.Chip, suffix: str) -> Target:
        names = chips.NAMES.get(chip.processor, ())
        wave = 32 if chip.has_wave32 and not suffix else 64
        description = ", ".join((f"AMD {chip.processor}", *names[:1], f"waves of {wave}"))
        aliases = tuple(name + suffix for name in names)
        return Target(
            chip.processor + suffix, "offline", "amd", description, self._name, self._identity, aliases
        )


class _Job:
    def __init__(self, comgr: Comgr, header: Path, unit: Unit, chip: chips.Chip, options: Options) -> None:
        self._comgr, self._header, self._unit, self._chip, self._options = comgr, header, unit, chip, options
        self._log = ""

    def run(self) -> Build:
        try:
            build = self._from_source()
        except _Refused:
            build = Build("error", "")
        return replace(build, log=self._log, added_options=self._options.added)

    def _from_source(self) -> Build:
        options = [
            *self._options.front_end,
            *("-S", "-gline-tables-only", "-fdebug-compilation-dir=.", "-fno-color-diagnostics"),
            *("-Xclang", "-fdeclare-opencl-builtins", "-include", str(self._header)),
            *(f"-I{folder}" for folder in self._unit.include_dirs),
        ]
        text = ir.renamed(
            self._step(Action.COMPILE_WITH_LIBRARY, ".cl", self._unit.text, options), self._unit.source
        )
        text = ir.with_kernel_calls_inlined(text)
        places = ir.definitions(text)
        if not self._chip.has_images and (refused := {n: p for n, p in places.items() if p.takes_images}):
            for name, place in refused.items():
                reason = f"the kernel {name} takes an image, and {self._chip.processor} has no image support"
                self._log += f"{place.file}:{place.line}: error: {reason}\n"
            raise _Refused
        assembly = self._step(
            Action.GENERATE_ASSEMBLY, ".ll", text, [*self._options.code_generator, "-Qunused-arguments"]
        )
        wave64 = ["-mwavefrontsize64"] if b".amdhsa_wavefront_size32 0" in assembly else []
        linked = self._step(Action.ASSEMBLE, ".s", assembly, [*wave64, "-Qunused-arguments"])
        binary = self._step(Action.LINK, ".o", linked, [])
        code, program = CodeObject(binary), amdgcn.functions(assembly.decode(errors="replace"))
        kernels = {}
        for kernel in code.kernels:
            waves, place = program[kernel.function].occupancy, places[kernel.function]
            occupancy = Occupancy(waves, self._chip.max_waves) if waves else None
            known = replace(figures(code, kernel), occupancy=occupancy, file=place.file, line=place.line)
            kernels[kernel.name] = Compiled(
                known, amdgcn.listing(kernel.function, program, self._chip.processor)
            )
        return Build("ok", "", kernels, {"program.ll": text, "program.s": assembly, "program.bin": binary})

    def _step(self, action: Action, suffix: str, data: bytes, options: Sequence[str]) -> bytes:
        outcome = self._comgr.run(action, self._chip.processor, _INPUT + suffix, data, options)
        log = _TEMPORARY.sub(r"<program\1>", outcome.log)
        self._log += _UNDEFINED.sub(r"\2: error: undefined symbol: \1\n", log)
        if outcome.output is None:
            raise _Refused
        return outcome.output
