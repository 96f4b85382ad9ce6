"""The front end's output, as SPIR-V."""

import sys
import tempfile
from pathlib import Path

from clwatchd.toolchains.embedded import find_tool
from clwatchd.worker.backends import tool
from clwatchd.worker.backends.interface import UnreadableError
from clwatchd.worker.backends.opencl.intel_cpu import program

_TRANSLATOR = Path(__file__).with_name("translator.py")
# The embedded spirv-dis knows fewer extensions than the runtime, so they serve only a program that needs them.
_ATTEMPTS = (
    ("--spirv-ext=-all,+SPV_INTEL_inline_assembly",),
    ("--spirv-ext=+all,-SPV_KHR_untyped_pointers",),
    (),  # the runtime of 2024 has no such option
)


def of(binary: bytes, driver: str) -> tuple[dict[str, bytes], dict[str, str]]:
    """The files, and what is missing."""
    try:
        spirv = _translated(program.section(binary, ".ocl.ir"), driver)
    except UnreadableError as error:
        return {}, {"il": str(error)}
    reason = "SPIR-V as text needs spirv-dis; run `clwatchd toolchain install`"
    if disassembler := find_tool("spirv-dis"):
        if (text := tool.run(disassembler, "-", stdin=spirv)).ok:
            return {"program.spvasm": text.output}, {}
        reason = f"spirv-dis cannot read this runtime's SPIR-V: {text.log.strip()[:200]}"
    return {"program.spv": spirv}, {"il": reason}


def _translated(bitcode: bytes, driver: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.bc").write_bytes(bitcode)
        for options in _ATTEMPTS:
            command = (sys.executable, "-I", "-S", str(_TRANSLATOR), driver, "program.bc", *options)
            if (done := tool.run(*command, cwd=Path(folder))).ok:
                return done.output
            reason = done.log.strip().rpartition("\n")[2][:200]
    raise UnreadableError(f"the runtime cannot write this program as SPIR-V: {reason}")
