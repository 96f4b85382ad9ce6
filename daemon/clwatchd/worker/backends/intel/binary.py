"""From the bytes of an Intel program binary, made by ocloc or by the driver, to figures and listings."""

import io
import os
import re
import struct

from elftools.common.exceptions import DWARFError, ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile
from msgspec.structs import replace

from clwatch.languages import intel_chips
from clwatchd.toolchains import embedded
from clwatchd.worker.analysis import xe
from clwatchd.worker.analysis.listing import Listing
from clwatchd.worker.backends import tool
from clwatchd.worker.backends.intel import iga, patch_tokens, zebin
from clwatchd.worker.backends.intel.program import DeviceProgram
from clwatchd.worker.backends.interface import Build, Compiled, UnreadableError

_HOLDER = "Intel_Symbol_Table_Void_Program"  # no kernel: it holds functions and symbols for the others
# Symbols that are the driver's to define, such as __INTEL_PER_THREAD_OFF: see linker.cpp in its source.
_DRIVERS = re.compile(r"INTEL_|^__SubDeviceID$")
# pyelftools checks little of DWARF, and fails on damage in all these ways.
_DAMAGE = (
    *(ELFError, DWARFError, ConstructError, struct.error, LookupError, ValueError, OverflowError),
    *(AssertionError, AttributeError, TypeError, ZeroDivisionError),
)


def describe(data: bytes) -> Build:
    """A good build with an empty log: the kernels, the binary, its SPIR-V, and why anything is absent."""
    program = _program(data)
    found, missing = {}, {}
    for name, function in program.kernels.items():
        if name == _HOLDER:
            continue
        listing = None
        try:
            code = xe.instructions(iga.disassemble(function.code, program.family), function.lines.at)
            note = f"Code for {program.family}. A thread runs {function.figures.wave_size} work-items."
            listing = Listing("xe", code, program.family, note)
        except UnreadableError as error:
            missing["isa"] = str(error)
        if function.figures.spill_bytes is None:
            missing["spill_bytes"] = "this binary does not tell spills from other scratch memory; see the log"
        file, line = function.lines.at(0)
        found[name] = Compiled(replace(function.figures, file=file, line=line), listing)
    if undefined := [name for name in dict.fromkeys(program.undefined) if not _DRIVERS.search(name)]:
        missing["symbols"] = f"undefined symbol: {', '.join(undefined)}"
    il, reason = _il(program.spirv)
    return Build("ok", "", found, {"program.bin": data, **il}, missing | ({"il": reason} if reason else {}))


def _program(data: bytes) -> DeviceProgram:
    if data.startswith(b"!<arch>\n"):
        raise UnreadableError("this is an archive of binaries for several chips; take one out with `ar x`")
    try:
        if data.startswith(intel_chips.PATCH_TOKENS):
            return patch_tokens.read(data)
        if data.startswith(b"\x7fELF"):
            elf = ELFFile(io.BytesIO(data))
            sections = {
                s.name: data[s["sh_offset"] : s["sh_offset"] + s["sh_size"]] for s in elf.iter_sections()
            }
            if ".ze_info" in sections:
                return zebin.read(data, elf, sections)
            if device := sections.get(intel_chips.DEVICE_SECTION):
                debug = sections.get("Intel(R) OpenCL Device Debug", b"")
                return patch_tokens.read(device, debug, sections.get("SPIRV Object", b""))
    except _DAMAGE as error:
        raise UnreadableError(f"the binary is damaged or cut short ({error})") from error
    raise UnreadableError("this is not a program binary for an Intel GPU")


def _il(spirv: bytes) -> tuple[dict[str, bytes], str]:
    if not spirv:
        return {}, "the binary holds no SPIR-V"
    if not (program := embedded.find_tool("spirv-dis")):
        return {"program.spv": spirv}, "SPIR-V as text needs spirv-dis; run `clwatchd toolchain install`"
    if not (outcome := tool.run(program, "-", stdin=spirv)).ok:
        return {"program.spv": spirv}, f"spirv-dis cannot read Intel's SPIR-V: {outcome.log.strip()[:200]}"
    return {"program.spvasm": outcome.output.replace(b'"' + os.getcwdb() + b"/", b'"')}, ""
