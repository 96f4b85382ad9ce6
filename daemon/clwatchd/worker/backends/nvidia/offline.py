"""Builds for an NVIDIA chip without its GPU: the driver's compiler makes the PTX, and ptxas the cubin."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from clwatch.languages import LANGUAGES
from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.record import digest
from clwatch.protocol.target import Target
from clwatchd.toolchains import nvidia
from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.backends.interface import Build, UnreadableError, file_identity, with_figures
from clwatchd.worker.backends.nvidia import cubin, lowering, metadata, ptxas
from clwatchd.worker.backends.nvidia.nvvm import Nvvm
from clwatchd.worker.unit import Unit

_FAMILIES = {5: "Maxwell", 6: "Pascal", 7: "Volta", 8: "Ampere", 9: "Hopper", 75: "Turing", 89: "Ada"}
_IN_MOST_RELEASES = 75


class OfflineNvidia:
    def __init__(self, toolchain: Toolchain, scratch: Path) -> None:
        self._assemblers = list(filter(None, map(ptxas.describe, nvidia.programs("ptxas"))))
        if not self._assemblers:
            raise UnavailableError(f"ptxas does not run; {nvidia.REMEDY}")
        self._compiler: Nvvm | UnavailableError
        try:
            self._compiler = Nvvm()
        except UnavailableError as error:  # PTX and cubins build without it
            self._compiler = error

    def targets(self) -> list[Target]:
        parts, front = nvidia.readable(), ""
        if isinstance(self._compiler, Nvvm):
            parts, front = (*parts, self._compiler.path), f"{self._compiler.name}, "
        identity = digest(file_identity(*parts))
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
        """Fails without the compiler, so that no spare worker is left to miss its installation."""
        best_known = min(self.targets(), key=lambda target: abs(_capability(target.name) - _IN_MOST_RELEASES))
        self._translated(Unit(best_known, "opencl", "warm.cl", LANGUAGES["opencl"].sample, (), ()))

    def build(self, unit: Unit) -> Iterator[Build]:
        if unit.language == "binary" and cubin.is_cubin(unit.text):
            yield from _of_cubin(unit)
        elif (base := self._translated(unit) if unit.is_source else Build("partial", "")).status == "error":
            yield replace(base, log=lowering.compilers_log(unit, base.log))
        else:
            yield from self._assembled(unit, base)

    def _translated(self, unit: Unit) -> Build:
        if not isinstance(self._compiler, Nvvm):
            raise self._compiler
        made = self._compiler.translate(unit)
        kernels = metadata.kernels(ptx := made.files.get("program.bin", b""))
        if any(kernel.arguments == () for kernel in kernels.values()):  # ptxas cannot parse an empty list
            made = replace(made, files={"program.bin": metadata.removed(ptx)})
        return with_figures(made, kernels)

    def _assembled(self, unit: Unit, base: Build) -> Iterator[Build]:
        first, module = lowering.first_stage(unit, base)
        if unit.is_source:
            yield first
        fitting = [one for one in self._assemblers if unit.target.name in one.architectures]
        assembler, made = ptxas.assemble_any_version(
            fitting, first.files["program.ptx"], unit.target.name, unit.options
        )
        if made.output:
            note = f"SASS by ptxas {assembler.release}."
            yield from lowering.assembled(unit, first, module, made.output, made.log, note)
        else:
            log = ptxas.in_clangs_words(made.log, lowering.placer(unit, module))
            yield Build("error", first.log + log, added_options=first.added_options)


def _of_cubin(unit: Unit) -> Iterator[Build]:
    with contextlib.suppress(UnreadableError):  # reported below
        chip = cubin.read(unit.text).processor
        if _capability(chip) != _capability(unit.target.name):
            yield Build(
                "error", f"error: {unit.source} is for {chip}, not {unit.target.name}; use -t {chip}\n"
            )
            return
    yield from lowering.of_cubin(unit, Build("partial", ""))


def _capability(name: str) -> int:
    return int(re.sub(r"\D", "", name))
