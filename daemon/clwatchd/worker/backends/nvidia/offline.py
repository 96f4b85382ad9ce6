"""Builds for an NVIDIA chip without its driver, which alone has NVIDIA's OpenCL compiler: clang stands in."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.record import digest
from clwatch.protocol.target import Target
from clwatchd.toolchains import libclc, nvidia
from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.analysis.ptx import Module
from clwatchd.worker.backends import clang, tool
from clwatchd.worker.backends.interface import Build, UnreadableError, file_identity
from clwatchd.worker.backends.nvidia import cubin, images, lowering, ptxas, supplied
from clwatchd.worker.unit import Unit

_TRIPLE = ("-target", "nvptx64-unknown-nvidiacl")
# What NVIDIA's compiler defines, and the keyword that it takes.
_FRONT_END = (
    *("-D__OPENCL_VERSION__=300", "-D__IMAGE_SUPPORT__=1", "-Dasm=__asm__"),
    *("-Xclang", "-cl-ext=+__opencl_c_images,+__opencl_c_3d_image_writes,+cl_khr_3d_image_writes"),
    *("-Xclang", "-cl-ext=+cl_khr_int64_base_atomics,+cl_khr_int64_extended_atomics"),
)
_FIRST_WITH_LOG2 = 20
_ENTRY = re.compile(rb"\.entry ([\w$]+)\([^)]*\)")
_FAMILIES = {5: "Maxwell", 6: "Pascal", 7: "Volta", 8: "Ampere", 9: "Hopper", 75: "Turing", 89: "Ada"}


class OfflineNvidia:
    def __init__(self, toolchain: Toolchain, scratch: Path) -> None:
        self._assemblers = list(filter(None, map(ptxas.describe, nvidia.programs("ptxas"))))
        if not self._assemblers:
            raise UnavailableError(f"ptxas does not run; {nvidia.REMEDY}")
        self._clang = libclc.clang()
        self._libclc, self._libdevice = libclc.library("nvptx64--nvidiacl.bc"), nvidia.libdevice()
        self._machines: dict[str, clang.Machine] = {}

    def targets(self) -> list[Target]:
        parts = filter(None, (self._clang, self._libclc))
        identity = digest(file_identity(*nvidia.readable()), file_identity(*parts))
        front = ""
        if self._clang and self._libclc:
            front = f"clang {clang.version(self._clang)} with libclc (not NVIDIA's front end), "
        found: dict[str, Target] = {}
        for assembler in self._assemblers:
            for name in assembler.architectures:
                family = _FAMILIES.get(_capability(name)) or _FAMILIES.get(_capability(name) // 10, "")
                description = f"NVIDIA {family}".strip() + f", compute capability {_capability(name) / 10}"
                compiler, aliases = f"{front}ptxas {assembler.release}", (name.replace("_", ""),)
                found.setdefault(
                    name, Target(name, "offline", "nvidia", description, compiler, identity, aliases)
                )
        return sorted(found.values(), key=lambda target: (_capability(target.name), target.name))

    def warm(self) -> None:
        with contextlib.suppress(UnavailableError):  # PTX and cubins need no clang
            self._front_end(self.targets()[0])

    def build(self, unit: Unit) -> Iterator[Build]:
        if unit.is_source:
            program, machine = self._front_end(unit.target)
            # ptxas takes these, later.
            options = tuple(o for o in ptxas.joined(unit.options) if not o.startswith(("-cl-nv-", "-nv-")))
            made = clang.translate(program, machine, replace(unit, options=options))
            if made.build.status == "error":
                yield made.build
            else:
                kernels = {name: kernel.figures for name, kernel in made.build.kernels.items()}
                ptx = images.with_references(_with_required_sizes(made.code, made.build), kernels)
                yield from self._assemble(unit, made.build, ptx)
        elif unit.language == "binary" and cubin.is_cubin(unit.text):
            yield from _of_cubin(unit)
        else:
            yield from self._assemble(unit, Build("partial", ""), lowering.as_ptx(unit.text))

    def _assemble(self, unit: Unit, start: Build, ptx: bytes) -> Iterator[Build]:
        module = Module(ptx)
        first = lowering.with_ptx(unit, start, ptx, module)
        if unit.is_source:
            yield first
        log = ""
        for assembler in self._assemblers:
            if unit.target.name not in assembler.architectures:
                continue
            made = ptxas.assemble(assembler, ptx, unit.target.name, unit.options)
            if made.output:
                origin = ", from clang's PTX: NVIDIA's own OpenCL compiler gives other code"
                note = f"SASS by ptxas {assembler.release}{origin * unit.is_source}."
                yield from lowering.assembled(unit, first, module, made.output, made.log, note)
                return
            log = ptxas.in_clangs_words(made.log, lowering.placer(unit, module))
            if "Unsupported .version" not in log:
                break
        if unit.is_source:
            log += clang.absent_builtins(log)
        yield Build("error", start.log + log, added_options=start.added_options)

    def _front_end(self, target: Target) -> tuple[str, clang.Machine]:
        if not (self._clang and self._libclc):
            raise UnavailableError(f"to build OpenCL source for {target.name}, install {libclc.INSTALL}")
        if not self._libdevice:
            raise UnavailableError(f"{target.name} needs NVIDIA's libdevice.10.bc; {nvidia.REMEDY}")
        if target.name not in self._machines:
            # Asking for no version of PTX gives the oldest that has the chip, whichever CUDA is installed.
            arguments = (*_TRIPLE, f"-march={self._chip(self._clang, target)}", "--cuda-feature=-ptx42")
            machine = clang.Machine(
                arguments, _FRONT_END, (self._libclc, self._libdevice), completed=supplied.with_functions
            )
            if int(clang.version(self._clang).partition(".")[0]) >= _FIRST_WITH_LOG2:
                log2 = ("-mllvm", "-nvptx-approx-log2f32")
                machine = replace(machine, arguments=(*arguments, *log2))
            if not self._machines:
                clang.check(self._clang, machine, target)
            self._machines[target.name] = machine
        return self._clang, self._machines[target.name]

    def _chip(self, program: str, target: Target) -> str:
        """ptxas takes an older chip's PTX for a chip that clang has not heard of."""
        names = [other.name for other in reversed(self.targets()) if other.name[-1].isdigit()]
        for name in (target.name, *(name for name in names if _capability(name) <= _capability(target.name))):
            asked = tool.run(program, *_TRIPLE, f"-march={name}", "-fsyntax-only", "-x", "cl", "-")
            if asked.crashed:  # an older chip would be remembered for every later build
                raise UnavailableError(f"{program} does not run: {asked.log.strip()}")
            if asked.ok:
                return name
        return target.name


def _of_cubin(unit: Unit) -> Iterator[Build]:
    with contextlib.suppress(UnreadableError):  # reported below
        chip = cubin.read(unit.text).processor
        if _capability(chip) != _capability(unit.target.name):
            yield Build(
                "error", f"error: {unit.source} is for {chip}, not {unit.target.name}; use -t {chip}\n"
            )
            return
    yield from lowering.of_cubin(unit, Build("partial", ""))


def _with_required_sizes(ptx: bytes, build: Build) -> bytes:
    """clang drops `reqd_work_group_size`, so ptxas might use more registers than such a group has."""

    def extended(entry: re.Match[bytes]) -> bytes:
        kernel = build.kernels.get(entry[1].decode())
        size = kernel and kernel.figures.required_work_group
        return entry[0] + b"\n.reqntid %d, %d, %d" % size if size else entry[0]

    return ptx if b".reqntid" in ptx else _ENTRY.sub(extended, ptx)


def _capability(name: str) -> int:
    return int(re.sub(r"\D", "", name))
