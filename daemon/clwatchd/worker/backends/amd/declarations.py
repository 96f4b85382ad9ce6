"""The header that declares OpenCL's types, macros and built-in functions to every program.

Parsing clang's `opencl-c.h` takes longer than the rest of a small build. clang can declare the standard
functions on first use instead, which leaves only its short base header and AMD's own extensions.
"""

import re
from functools import cached_property
from pathlib import Path

from clwatch.protocol.errors import UnavailableError
from clwatchd.toolchains import embedded

_BASE = "include/opencl-c-base.h"
_CLANG_HOMES = ("llvm/lib", "lib/llvm/lib", "lib", "lib64", "lib/llvm-*/lib")

_THREE = "{0}$ {1}({0}$, {0}$, {0}$)"
_MEDIA_OPS = (
    *(_THREE.format("uint", f"amd_{name}") for name in ("bitalign", "bytealign", "lerp", "sad", "sadhi")),
    *(f"float$ amd_unpack{byte}(uint$)" for byte in range(4)),
    "uint amd_pack(float4)",
    "uint amd_sad4(uint4, uint4, uint)",
    *(_THREE.format("uint", f"amd_{name}") for name in ("bfe", "msad", "sadd", "sadw")),
    *(
        _THREE.format(scalar, f"amd_{name}")
        for name in ("max3", "median3", "min3")
        for scalar in ("float", "int", "uint")
    ),
    "int$ amd_bfe(int$, uint$, uint$)",
    "uint$ amd_bfm(uint$, uint$)",
    "ulong$ amd_mqsad(ulong$, uint$, ulong$)",
    "ulong$ amd_qsad(ulong$, uint$, ulong$)",
)
"""cl_amd_media_ops and cl_amd_media_ops2. `$` stands for each vector width."""
_WIDTHS = ("", "2", "3", "4", "8", "16")


class Declarations:
    def __init__(self, library: Path, clang_major: int, scratch: Path) -> None:
        self.base = _base_header(library, clang_major)
        self._all = self.base.with_name("opencl-c.h")
        header = scratch / "opencl-declarations.h"
        header.write_bytes(_header(self.base))
        self.on_first_use: tuple[str, ...] = ("-include", str(header), "-Xclang", "-fdeclare-opencl-builtins")
        """Quick, but a program's own overload of a built-in hides all the standard ones."""
        self.in_full = ("-include", str(header), "-include", str(self._all))

    @cached_property
    def built_ins(self) -> frozenset[bytes]:
        return frozenset(re.findall(rb"__ovld (?:__\w+ )?(\w+)\(", self._all.read_bytes()))


def _base_header(library: Path, clang_major: int) -> Path:
    """That of the clang which this comgr was built from if it is installed, else the embedded one."""
    root = library.resolve().parent.parent
    roots = (root, root.parent) if root.name == "lib" else (root,)  # Debian's is in /usr/lib/TRIPLE
    places = [(folder, f"{home}/clang/{clang_major}*/{_BASE}") for folder in roots for home in _CLANG_HOMES]
    if prefix := embedded.installed():
        places.append((prefix, f"lib/clang/*/{_BASE}"))
    for folder, pattern in places:
        if found := sorted(folder.glob(pattern)):
            return found[0]
    raise UnavailableError(
        f"{library} needs clang {clang_major}'s opencl-c-base.h, which is not under {root}. "
        "Install ROCm's package rocm-llvm, or run `clwatchd toolchain install`"
    )


def _header(base: Path) -> bytes:
    """Named in angle brackets, so that no message takes it for a file of the user's."""
    functions = dict.fromkeys(form.replace("$", width) for form in _MEDIA_OPS for width in _WIDTHS)
    extensions = "".join(f"__attribute__((overloadable)) {function};\n" for function in functions)
    return b'#line 1 "<built-in>"\n#pragma clang system_header\n%b\n%b' % (
        base.read_bytes(),
        extensions.encode(),
    )
