"""Runs ocloc."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from clwatch.languages.binaries import SPIRV
from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.target import Target
from clwatchd.toolchains import embedded, intel
from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.backends import crashes, tool
from clwatchd.worker.backends.intel import binary
from clwatchd.worker.backends.interface import (
    Build,
    Compiler,
    UnreadableError,
    beyond_local_memory,
    file_identity,
)
from clwatchd.worker.unit import Unit

_OPTIONS = ("-gline-tables-only", "-cl-kernel-arg-info")
_FAMILY = re.compile(r"gen\d.*|xe.*")  # stands for several chips, and gives an archive of binaries
_CHATTER = re.compile(
    r"(?m)^(?:Build succeeded|Build failed with error code|Command was:|Compilation from IR).*\n?"
)
_CRASHED = b"error code: -5152"  # OCLOC_COMPILATION_CRASH, after a signal that it has caught
_WITH_64_KIB = ("gen8", "gen9", "gen11", "xe-lp", "xe-hp", "xe-hpg")  # of local memory; later chips differ


class Ocloc(Compiler):
    def __init__(self, toolchain: Toolchain, scratch: Path) -> None:
        self._program = toolchain.location

    def targets(self) -> list[Target]:
        usage = tool.run(self._program, "compile", "--help").output.decode(errors="replace")
        lists = re.findall(r"<device_type> can be: (.*)", usage)
        words = (word.strip() for text in lists for word in text.split(","))
        chips = [
            word for word in words if re.fullmatch(r"[a-z][a-z0-9-]+", word) and not _FAMILY.fullmatch(word)
        ]
        if not chips:
            raise UnavailableError(f"{self._program} names no chips; reinstall it")
        disassembler = embedded.find_tool("spirv-dis")
        identity = file_identity(self._program, *intel.libraries(), *filter(None, [disassembler]))
        compiler = f"Intel ocloc {self._version()}".strip()
        return [
            Target(f"intel-{chip}", "offline", "intel", f"Intel {chip.upper()}", compiler, identity)
            for chip in dict.fromkeys(chips)
        ]

    def build(self, unit: Unit) -> Iterator[Build]:
        try:
            needs_compiling = unit.is_source or unit.text.startswith(SPIRV)
            yield self._compiled(unit) if needs_compiling else binary.describe(unit.text)
        except UnreadableError as error:
            yield Build("error", f"error: {unit.source}: {error}\n")

    def _compiled(self, unit: Unit) -> Build:
        options = [*unit.options]
        from_spirv = unit.text.startswith(SPIRV)
        if not from_spirv:
            options += [*_OPTIONS, *(f"-I{folder}" for folder in unit.include_dirs)]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "input.cl").write_bytes(unit.text)
            outcome = tool.run(
                *(self._program, "compile", "-file", f"{folder}/input.cl", *["-spirv_input"] * from_spirv),
                *("-device", unit.target.name.removeprefix("intel-"), "-options", " ".join(options)),
                *("-out_dir", folder, "-output", "program", "-output_no_suffix"),
            )
            log = _CHATTER.sub("", outcome.output.decode(errors="replace") + outcome.log).strip()
            log = log and log + "\n"
            # Releases differ in whether "no suffix" leaves `.bin`.
            made = [path for path in (Path(folder, "program"), Path(folder, "program.bin")) if path.exists()]
            if not (outcome.ok and made):
                if outcome.ok or _CRASHED in outcome.output:
                    crashes.record("ocloc crashed or could not write its binary")
                return Build("error", log)
            build = binary.describe(made[0].read_bytes())
        if "symbols" in build.missing:
            return Build("error", f"{log}error: {build.missing['symbols']}\n")
        if any(k.listing and k.listing.processor in _WITH_64_KIB for k in build.kernels.values()):
            log += beyond_local_memory(build.kernels, 64 * 1024)
        return replace(build, log=log)

    def _version(self) -> str:
        # The answer comes as a file, or in newer releases as text.
        with tempfile.TemporaryDirectory() as name:
            outcome = tool.run(self._program, "query", "OCL_DRIVER_VERSION", cwd=Path(name))
            answer = b"".join(path.read_bytes() for path in Path(name).iterdir()) or outcome.output
        match = re.search(rb"\d+\.[\d.]+", answer)
        return match[0].decode() if match else ""
