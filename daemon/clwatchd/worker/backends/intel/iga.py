"""Intel's disassembler, called as a library.

`ocloc disasm` wraps the same library, but succeeds without a word where it cannot load it,
and its older releases cannot read a zebin.
"""

import ctypes
import functools
import os
import struct

from clwatchd.toolchains import intel
from clwatchd.worker.backends.interface import UnreadableError

# iga_gen_t, from iga.h.
PLATFORMS = {
    "gen8": 0x80000,
    "gen9": 0x90000,
    "gen11": 0xB0000,
    "xe-lp": 0x1000000,
    "xe-hp": 0x1000001,
    "xe-hpg": 0x1000002,
    "xe-hpc": 0x1000004,
    "xe2": 0x2000000,
    "xe3": 0x3000000,
    "xe3p": 0x3000003,
}
_PRINT_PC = 8
_OUT_OF_MEMORY = 3  # iga_status_t


def disassemble(code: bytes, family: str) -> str:
    if family not in PLATFORMS:
        raise UnreadableError(f"clwatch does not know the instruction set of Intel's {family}")
    iga, context, text = _library(), ctypes.c_void_p(), ctypes.c_char_p()
    settings = struct.pack("NI4x", 16, PLATFORMS[family])
    if _failed(iga.iga_context_create(settings, ctypes.byref(context))):
        raise UnreadableError(f"this libiga64 is too old for {family}; update Intel's graphics compiler")
    try:
        options = struct.pack("6I", 24, _PRINT_PC, 0, 0, 0, 0)
        if _failed(
            iga.iga_context_disassemble(context, options, code, len(code), None, None, ctypes.byref(text))
        ):
            raise UnreadableError(f"libiga64 cannot decode this as code for {family}")
        return (text.value or b"").decode(errors="replace")
    finally:
        iga.iga_context_release(context)


def _failed(status: int) -> bool:
    if status == _OUT_OF_MEMORY:
        raise MemoryError("in libiga64")
    return bool(status)


@functools.cache
def _library() -> ctypes.CDLL:
    paths = [path for path in intel.libraries() if os.path.basename(path).startswith("libiga64")]
    try:
        return ctypes.CDLL(paths[0] if paths else "libiga64.so")
    except OSError as error:
        raise UnreadableError(f"{error}; install Intel's graphics compiler (Debian: libigc1)") from error
