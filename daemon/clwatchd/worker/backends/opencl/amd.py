"""AMD's ROCm driver. Its program binary is a code object; IR and assembly come from its temporary files.

Follows `rocclr/device/devprogram.cpp` and `rocclr/compiler/lib/utils/options.cpp` of ROCm's `clr`.
"""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from clwatch.protocol.errors import ClwatchError
from clwatchd.toolchains import amd as offline
from clwatchd.worker.analysis import amdgcn
from clwatchd.worker.backends import tool
from clwatchd.worker.backends.amd import code_object
from clwatchd.worker.backends.amd.elf import CodeObject
from clwatchd.worker.backends.interface import Build, Compiled, UnreadableError, file_identity
from clwatchd.worker.backends.opencl.driver import Driver
from clwatchd.worker.backends.opencl.vendor import RefusedError, Vendor, with_kernels
from clwatchd.worker.unit import Unit

_NO_SOURCE = dict.fromkeys(
    ("il", "assembly"), "a code object holds none; only a build from OpenCL source does"
)


class AmdDriver(Driver):
    device_class = f"{__package__}.amd_device:AmdDevice"

    def _stages(self, unit: Unit) -> Iterator[Build]:
        *_, build = super()._stages(unit)
        if not unit.is_source:
            yield build
            return
        yield replace(build, status="partial")
        # A build of its own: that option generates the code twice, and adds a step that can fail.
        with tempfile.TemporaryDirectory() as folder:
            with suppress(RefusedError):  # whatever it wrote until then is good, and the rest is explained
                self._program(replace(unit, options=(*unit.options, f"-save-temps-all={folder}/t")))
            yield with_temporaries(build, Path(folder))


def identity() -> str:
    """The driver compiles with the comgr of its installation, which is a package of its own."""
    tools = filter(None, (offline.llvm_tool("llvm-dis"), offline.llvm_tool("llvm-objdump")))
    return file_identity(*(found.location for found in offline.locate()), *tools)


def loadable(unit: Unit) -> bytes:
    if unit.language == "binary":
        return unit.text
    if unit.language not in ("amdgcn", "llvm"):
        raise RefusedError(f"error: {unit.target.name} does not take {unit.source}\n")
    # In a process of its own, since the driver has loaded an LLVM into this one.
    done = tool.run(
        sys.executable, "-P", "-m", f"{__package__}.amd_assembler", stdin=msgspec.msgpack.encode(unit)
    )
    if not done.ok:
        raise ClwatchError(f"cannot assemble {unit.source}: {done.log.strip().splitlines()[-1]}")
    build = msgspec.msgpack.decode(done.output, type=Build)
    if "program.bin" not in build.files:
        raise RefusedError(build.log)
    return build.files["program.bin"]


def stages(unit: Unit, base: Build) -> Iterator[Build]:
    try:
        found = code_object.inspect(CodeObject(base.files.get("program.bin", b"")))
    except UnreadableError as error:  # drivers before ROCm wrap their code in other formats
        reason = f"the driver's binary is not a code object that clwatch reads: {error}"
        yield replace(base, missing=base.missing | dict.fromkeys(("il", "isa", "assembly"), reason))
    else:
        yield with_kernels(replace(base, missing=base.missing | _NO_SOURCE | found.missing), found.kernels)


def with_temporaries(build: Build, folder: Path) -> Build:
    """The driver's files are PREFIX_BUILD_CHIP and an ending. It generates code from `_linked.bc`."""
    files, kernels = dict(build.files), dict(build.kernels)
    missing = {name: reason for name, reason in build.missing.items() if name not in ("il", "assembly")}
    if bitcode := next(folder.glob("*_linked.bc"), None) or next(folder.glob("*_optimized.bc"), None):
        disassembler = offline.llvm_tool("llvm-dis")
        done = tool.run(disassembler, "-o", "-", stdin=bitcode.read_bytes()) if disassembler else None
        if done and done.ok:
            files["program.ll"] = done.output
        else:
            missing["il"] = (
                "no llvm-dis here reads the driver's LLVM bitcode; install ROCm's package rocm-llvm"
            )
    else:
        missing["il"] = "the driver wrote no LLVM IR for -save-temps-all"
    if assembly := next(folder.glob("*.s"), None):
        files["program.s"] = assembly.read_bytes()
        if unlisted := [name for name, kernel in kernels.items() if not kernel.listing]:
            text = files["program.s"].decode(errors="replace")
            program = amdgcn.functions(text)
            processor = text.partition("amdhsa--")[2].split('"')[0].split(":")[0]
            for name in filter(program.__contains__, unlisted):
                kernels[name] = Compiled(kernels[name].figures, amdgcn.listing(name, program, processor))
            if all(kernel.listing for kernel in kernels.values()):
                missing.pop("isa", None)
    else:
        missing["assembly"] = "the driver wrote no assembly for -save-temps-all"
    return replace(build, files=files, kernels=kernels, missing=missing)


_NO_CACHE = {"AMD_COMGR_CACHE": "0", "OCL_CODE_CACHE_ENABLE": "0"}  # which would grow with every save
# Even on an in-order queue, the driver lets kernels overlap that share no written buffer, as a timed kernel and
# the cache sweep do. Told to track no buffers, it starts each after the last (`processMemObjects`, rocvirtual.cpp).
_NO_OVERLAP = {"GPU_NUM_MEM_DEPENDENCY": "0"}
VENDOR = Vendor(_NO_CACHE | _NO_OVERLAP, identity=identity, loadable=loadable, stages=stages)
