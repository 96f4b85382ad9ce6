"""Which files are programs, in what language, and for assembly and IL, for which target."""

import posixpath
import re

import msgspec

from clwatch.protocol.errors import UsageError
from clwatch.protocol.record import Record
from clwatch.protocol.settings import TargetTable
from clwatch.protocol.snapshot import Language
from clwatch.sources.config import check_flags

SOURCES: dict[str, Language] = {".cl": "opencl", ".opencl": "opencl", ".clcpp": "clcpp"}
ASSEMBLY: dict[str, Language] = {".s": "amdgcn", ".ptx": "ptx", ".ll": "llvm"}
HEADERS = frozenset((".h", ".hh", ".hpp", ".clh", ".hcl", ".inc", ".inl", ".def"))

ORIGIN_MARK = "clwatch-original:"

_TARGETS = (
    (re.compile(rb'(?m)^\s*\.amdgcn_target\s+"amdgcn-amd-amdhsa--(gfx[\w-]+)'), None),
    (re.compile(rb"(?m)^\s*\.target\s+(sm_\w+)"), None),
    (re.compile(rb'"target-cpu"="(gfx[\w-]+)"'), None),
    (re.compile(rb"(?m)^define .*\bspir_kernel\b|!kernel_arg_addr_space\b"), "cpu"),
)
_WAVE64 = re.compile(rb'\.wavefront_size:\s*64\b|"target-features"="[^"]*\+wavefrontsize64')


class Origin(Record):
    """What `clwatch edit` copied a file from. It stands in a comment there, as JSON after ORIGIN_MARK."""

    program: str
    flags: TargetTable = TargetTable()
    """The variant's defines, and whatever the command line added."""


class Assembly(Record):
    target: str
    origin: Origin | None


def suffix(path: str) -> str:
    return posixpath.splitext(path)[1].lower()


def is_code(path: str) -> bool:
    return (ending := suffix(path)) in SOURCES or ending in ASSEMBLY or ending in HEADERS


def assembly(content: bytes) -> Assembly | None:
    """None for what is not a kernel's assembly or IL, such as the host program's own `.s` files."""
    for pattern, fixed in _TARGETS:
        if match := pattern.search(content):
            name = fixed or match[1].decode()
            is_wide = re.match(r"gfx1\d(\d\d|-)", name) and _WAVE64.search(content)
            return Assembly(f"{name}-wave64" if is_wide else name, _origin(content))
    return None


def _origin(content: bytes) -> Origin | None:
    line = content.partition(ORIGIN_MARK.encode())[2].partition(b"\n")[0]
    try:
        origin = msgspec.json.decode(line, type=Origin)
        check_flags(origin.flags)
    except (ValueError, UsageError):
        return None
    return origin
