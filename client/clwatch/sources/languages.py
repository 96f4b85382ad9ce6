"""Which files are programs, in what language, and for assembly and IL, for which target."""

import posixpath
import re

from clwatch.protocol.snapshot import Language

SOURCES: dict[str, Language] = {".cl": "opencl", ".opencl": "opencl", ".clcpp": "clcpp"}
ASSEMBLY: dict[str, Language] = {".s": "amdgcn", ".ptx": "ptx", ".ll": "llvm"}
HEADERS = frozenset((".h", ".hh", ".hpp", ".clh", ".hcl", ".inc", ".inl", ".def"))

_TARGETS = (
    (re.compile(rb'(?m)^\s*\.amdgcn_target\s+"amdgcn-amd-amdhsa--(gfx[\w-]+)'), None),
    (re.compile(rb"(?m)^\s*\.target\s+(sm_\w+)"), None),
    (re.compile(rb'"target-cpu"="(gfx[\w-]+)"'), None),
    (re.compile(rb"(?m)^define .*\bspir_kernel\b|!kernel_arg_addr_space\b"), "cpu"),
)
_WAVE64 = re.compile(rb'\.wavefront_size:\s*64\b|"target-features"="[^"]*\+wavefrontsize64')


def suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def is_code(path: str) -> bool:
    return (ending := suffix(path)) in SOURCES or ending in ASSEMBLY or ending in HEADERS


def assembly_target(content: bytes) -> str | None:
    """None for what is not a kernel's assembly or IL, such as the host program's own `.s` files."""
    for pattern, fixed in _TARGETS:
        if match := pattern.search(content):
            name = fixed or match[1].decode()
            return f"{name}-wave64" if re.match(r"gfx1\d(\d\d|-)", name) and _WAVE64.search(content) else name
    return None
