"""The kernels' arguments, which NVIDIA's compiler describes at the end of its PTX for the driver to read."""

import re
from typing import Any

from clwatch.protocol.report import Argument, Kernel

_START, _END = b"\n.metadata_section {\n", b"\n} // end of .metadata_section\n"
_NODE = re.compile(r'(?m)^\.metadata (\d+) \{\n\t"(\w+)"(.*(?:\n\t.*)*)')
_COLUMNS = ("name", "type", "addr_space", "access_qual", "type_qual")
_SPACES: dict[str, Any] = {name: name for name in ("global", "constant", "local")}
_ACCESS: dict[str, Any] = {name: name for name in ("read_only", "write_only", "read_write")}


def kernels(ptx: bytes) -> dict[str, Kernel]:
    section = ptx.partition(_START)[2].partition(_END)[0].decode(errors="replace")
    nodes = {number: (kind, rest) for number, kind, rest in _NODE.findall(section)}
    found = {}
    for kind, rest in nodes.values():
        if kind == "cl_kernel_arg_info":
            columns = dict(nodes[number] for number in re.findall(r"\.metadata_index (\d+)", rest))
            rows = zip(*(_strings(columns[f"cl_kernel_arg_{name}"]) for name in _COLUMNS), strict=True)
            found[_strings(rest)[0]] = Kernel(arguments=tuple(_argument(*row) for row in rows))
    return found


def removed(ptx: bytes) -> bytes:
    before, found, rest = ptx.partition(_START)
    return before + b"\n" + rest.partition(_END)[2] if found else ptx


def _strings(node: str) -> list[str]:
    return re.findall(r'\t"(.*)"', node)


def _argument(name: str, kind: str, space: str, access: str, qualifiers: str) -> Argument:
    return Argument(
        name, kind, _SPACES.get(space, "private"), _ACCESS.get(access), "const" in qualifiers.split()
    )
