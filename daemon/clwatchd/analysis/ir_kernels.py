"""Reads each kernel's signature and place from the LLVM IR that clang prints with `-cl-kernel-arg-info`."""

import posixpath
import re
from typing import Any

from clwatch.protocol.report import Argument, Kernel

_DEFINITION = re.compile(rb'(?m)^define [^@\n]*\b\w+_kernel [^@\n]*@("[^"]*"|[\w.$-]+)(.*)')
_NODE = re.compile(rb"(?m)^!(\d+) = (?:distinct )?(!(?:DISubprogram|DIFile|\{).*)")
_ITEM = re.compile(rb'!"([^"]*)"|i32 (\d+)')
# The metadata numbers address spaces as SPIR does, whatever the target.
_SPACES: dict[str, Any] = {"1": "global", "2": "constant", "3": "local"}
_ACCESS: dict[str, Any] = {name: name for name in ("read_only", "write_only", "read_write")}


def kernels(ir: bytes) -> dict[str, Kernel]:
    nodes = dict(_NODE.findall(ir))
    return {_text(name): _kernel(rest, nodes) for name, rest in _DEFINITION.findall(ir)}


def _kernel(definition: bytes, nodes: dict[bytes, bytes]) -> Kernel:
    def node(key: bytes, text: bytes = definition) -> bytes:
        return nodes.get(_field(key + rb" !(\d+)", text), b"")

    def items(key: bytes) -> list[str]:
        return [_text(string or number) for string, number in _ITEM.findall(node(key))]

    columns = (b"name", b"type", b"addr_space", b"access_qual", b"type_qual")
    arguments = tuple(
        Argument(
            name, type, _SPACES.get(space, "private"), _ACCESS.get(access), "const" in qualifiers.split()
        )
        for name, type, space, access, qualifiers in zip(
            *(items(b"!kernel_arg_" + column) for column in columns), strict=True
        )
    )
    x, y, z = map(int, items(b"!reqd_work_group_size") or "000")
    function = node(b"!dbg")
    file = _text(_field(rb'filename: "([^"]*)"', node(b" file:", function)))
    return Kernel(
        required_work_group=(x, y, z) if x else None,
        arguments=arguments,
        file=posixpath.normpath(file) if file else None,
        line=int(_field(rb" line: (\d+)", function) or 0) or None,
    )


def _field(pattern: bytes, text: bytes) -> bytes:
    return match[1] if (match := re.search(pattern, text)) else b""


def _text(quoted: bytes) -> str:
    escape = re.compile(rb"\\(?:([0-9A-F]{2})|\\)")
    plain = escape.sub(lambda m: bytes.fromhex(m[1].decode()) if m[1] else b"\\", quoted.strip(b'"'))
    return plain.decode(errors="replace")
