"""A program of its own: `translator.py DRIVER BITCODE OPTION...` writes the bitcode as SPIR-V.

The runtime's bitcode is newer than the LLVM that clwatch has, so the runtime's own front end translates it.
That is opencl-clang, whose interface is in `opencl_clang.h`. It ends the process on IR that SPIR-V cannot express.
"""

import ctypes
import os
import sys
from ctypes import POINTER, c_char_p, c_size_t, c_void_p
from typing import Any

_SIZE, _CONTENT, _LOG = 0, 1, 4  # the methods of an IOCLFEBinaryResult


def main(driver: str, bitcode: str, *options: str) -> int:
    result = c_void_p()
    more = " ".join(("-emit-spirv", "-mlink-bitcode-file", bitcode, *options)).encode()
    # A symbol is also sought in the libraries that the driver needs, and the front end is one.
    failed = ctypes.CDLL(driver).Compile(
        b"", None, 0, None, None, c_size_t(0), b"", more, b"300", ctypes.byref(result)
    )
    if not result:
        return 1
    methods = ctypes.cast(result, POINTER(POINTER(c_void_p)))[0]

    def ask(method: int, answer: Any) -> Any:
        return ctypes.CFUNCTYPE(answer, c_void_p)(methods[method])(result)

    if failed:
        os.write(2, ask(_LOG, c_char_p) or b"")
        return 1
    sys.stdout.buffer.write(ctypes.string_at(ask(_CONTENT, c_void_p), ask(_SIZE, c_size_t)))
    sys.stdout.flush()
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
