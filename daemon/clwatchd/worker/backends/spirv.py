"""The `spirv` target: portable SPIR-V for `clCreateProgramWithIL`, made by the embedded toolchain."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from clwatch.languages.binaries import SPIRV
from clwatch.protocol.record import digest
from clwatch.protocol.report import Kernel
from clwatch.protocol.target import Target
from clwatchd.toolchains import embedded
from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.analysis import spirv
from clwatchd.worker.backends import clang, tool
from clwatchd.worker.backends.interface import REGISTER_FIGURES, Build, Compiled, Compiler, file_identity
from clwatchd.worker.unit import Unit

_TOOLS = (f"clang{embedded.LLVM_SUFFIX}", f"llvm-spirv{embedded.LLVM_SUFFIX}", "spirv-val", "spirv-dis")
# clang claims every extension that it knows. One vendor's are no part of a portable module, and spirv-val
# refuses a write to a mipmap's level.
_WITHDRAWN = (
    *("cl_amd_media_ops", "cl_amd_media_ops2", "cl_intel_device_side_avc_motion_estimation"),
    *("cl_intel_subgroups", "cl_intel_subgroups_short", "cl_khr_mipmap_image_writes"),
)
_FRONT_END = (
    *("-D__OPENCL_VERSION__=300", "-Xclang", "-cl-ext=-" + ",-".join(_WITHDRAWN)),
    "-D__opencl_subgroup_builtins=1",  # Khronos's, which OpenCL C 1.2 would lose with Intel's
)
_OPTIMISED = clang.Machine(
    # The vectorizers make types and intrinsics that SPIR-V lacks, for a machine that is not known yet.
    ("-target", "spir64", "-fno-vectorize", "-fno-slp-vectorize"),
    _FRONT_END,
    output=("-c", "-emit-llvm"),
)
_PLAIN = replace(_OPTIMISED, output=(*_OPTIMISED.output, "-Xclang", "-disable-llvm-passes"))
_UNOPTIMISED = "note: the optimised code did not translate to SPIR-V, so this is not optimised\n"
_TRANSLATION = (
    "--spirv-max-version=1.3",  # from 1.4 on, llvm-spirv leaves variables out of a kernel's interface
    "--preserve-ocl-kernel-arg-type-metadata-through-string",  # for clGetKernelArgInfo
)
_EXTENSIONS = (
    *("SPV_EXT_shader_atomic_float_add", "SPV_EXT_shader_atomic_float16_add"),
    *("SPV_EXT_shader_atomic_float_min_max", "SPV_KHR_bit_instructions", "SPV_KHR_integer_dot_product"),
    *("SPV_KHR_shader_clock", "SPV_KHR_subgroup_rotate"),
)
"""Those that some built-in needs. Once allowed they are used for other code too, which fewer drivers load."""
_FIGURES = (*REGISTER_FIGURES, "local_bytes", "code_bytes")
_MISSING = dict.fromkeys(_FIGURES, "SPIR-V is not machine code: the driver that loads it decides")


class Translator(Compiler):
    def __init__(self, toolchain: Toolchain, scratch: Path) -> None:
        self._tools = [str(Path(toolchain.location).with_name(name)) for name in _TOOLS]
        self._clang, self._llvm_spirv, self._val, self._dis = self._tools

    def targets(self) -> list[Target]:
        compiler = f"clang {clang.version(self._clang)} with llvm-spirv (embedded)"
        identity = file_identity(*self._tools)
        return [Target("spirv", "offline", "other", "Portable SPIR-V", compiler, identity, ("spir-v",))]

    def build(self, unit: Unit) -> Iterator[Build]:
        if unit.is_source:
            yield self._from_source(unit)
        elif unit.text.startswith(SPIRV):
            yield self._described(Build("ok", ""), unit.text)
        else:
            yield Build("error", f"error: spirv takes OpenCL C and SPIR-V binaries, not {unit.source}\n")

    def _from_source(self, unit: Unit) -> Build:
        """LLVM's optimiser can make what SPIR-V has no words for, such as a 4-bit integer."""
        for machine in (_OPTIMISED, _PLAIN):
            made = clang.translate(self._clang, machine, unit)
            if made.build.status == "error":
                return made.build
            if (build := self._translated(made.build, made.code)).status == "ok":
                return replace(build, log=build.log + _UNOPTIMISED * (machine is _PLAIN))
        return build

    def _translated(self, start: Build, bitcode: bytes) -> Build:
        command = (self._llvm_spirv, *_TRANSLATION, "-", "-o", "-")
        translated = tool.run(*command, stdin=bitcode)
        if not translated.ok and any(name in translated.log for name in _EXTENSIONS):
            translated = tool.run(*command, "--spirv-ext=+" + ",+".join(_EXTENSIONS), stdin=bitcode)
        if not translated.ok:
            return _failed(start, f"llvm-spirv: {translated.log}")
        build = self._described(start, spirv.mended(translated.output))
        if names := spirv.undefined(build.files.get("program.spvasm", b"").decode(errors="replace")):
            return _failed(start, f"undefined symbol: {', '.join(names)}")
        return build

    def _described(self, start: Build, module: bytes) -> Build:
        for program in (self._val, self._dis):
            if not (outcome := tool.run(program, "-", stdin=module)).ok:
                return _failed(start, f"{Path(program).name}: {outcome.log.removeprefix('error: ')}")
        text = outcome.output.decode(errors="replace")
        code = digest(re.sub(r"(?m)^ *Op(?:No)?Line\b.*\n", "", text))
        kernels = {}
        for name, entry in spirv.entries(text).items():
            figures = start.kernels[name].figures if name in start.kernels else Kernel()
            figures = replace(figures, required_work_group=entry.required_work_group, code_sha256=code)
            kernels[name] = Compiled(figures, entry.listing)
        files = {"program.spvasm": outcome.output, "program.bin": module}
        return replace(start, status="ok", kernels=kernels, files=files, missing=_MISSING)


def _failed(start: Build, reason: str) -> Build:
    head, _, rest = reason.replace(":\n", ": ", 1).strip().partition("\n")
    return Build("error", f"{start.log}error: {head}\n{rest}", added_options=start.added_options)
