"""LLVM IR as text: its names, its functions, and each kernel's signature and place.

The capitals are parts for patterns. A pattern that starts with a line break is sought much faster than
one that starts with `^`.
"""

import posixpath
import re
from typing import Any

from clwatch.protocol.record import Record
from clwatch.protocol.report import Argument, Kernel

NAME = rb'(?:[-\w.$]+|"[^"]*")'
DEFINE, DECLARE = rb"define [^@\n]*", rb"declare [^@\n]*"
"""All that stands before the `@` of a function's name."""
BODY = rb".*\n(?>(?:(?!\}).*\n)*)\}"
"""All that follows the name in a definition."""

_DEFINED = re.compile(rb"\n%b@(%b)" % (DEFINE, NAME))
_DECLARED = re.compile(rb"\n%b@(%b)\(.*" % (DECLARE, NAME))
_KERNEL = re.compile(rb"\n%b\b\w+_kernel [^@\n]*@(%b)(.*)" % (DEFINE, NAME))
_HELPER = re.compile(
    rb"\ndefine (?>(?:dso_local |hidden |protected |available_externally )*)"
    rb"(?![^@\n]*_kernel |internal |private |linkonce|weak)"
)
_NODE = re.compile(rb"\n!(\d+) = (?:distinct )?(!(?:DISubprogram|DIFile|\{).*)")
_ITEM = re.compile(rb'!"([^"]*)"|i32 (\d+)')
# The metadata numbers address spaces as SPIR does, whatever the target.
_SPACES: dict[str, Any] = {"1": "global", "2": "constant", "3": "local"}
_ACCESS: dict[str, Any] = {name: name for name in ("read_only", "write_only", "read_write")}


class Definition(Record):
    file: str | None
    line: int | None
    takes_images: bool = False


def kernels(ir: bytes) -> dict[str, Kernel]:
    nodes = dict(_NODE.findall(ir))
    return {unquoted(name): _kernel(rest, nodes) for name, rest in _KERNEL.findall(ir)}


def definitions(ir: bytes) -> dict[str, Definition]:
    """Where each kernel is in its source, by the debug information."""
    nodes = dict(_NODE.findall(ir))
    return {unquoted(name): _definition(rest, nodes) for name, rest in _KERNEL.findall(ir)}


def own_definitions(ir: bytes, file: str) -> dict[str, Definition]:
    """Where each function is in this very text."""
    matches = enumerate((_DEFINED.match(b"\n" + row.lstrip()) for row in ir.split(b"\n")), 1)
    return {unquoted(match[1]): Definition(file, number) for number, match in matches if match}


def defined(ir: bytes) -> list[bytes]:
    """The functions' names, as they are written."""
    return _DEFINED.findall(ir)


def declared(ir: bytes) -> list[bytes]:
    return _DECLARED.findall(ir)


def internalized(ir: bytes) -> bytes:
    """Only kernels can then be called from outside."""
    return _HELPER.sub(b"\ndefine internal ", ir)


def _definition(definition: bytes, nodes: dict[bytes, bytes]) -> Definition:
    function = _node(b"!dbg", definition, nodes)
    file = unquoted(_field(rb'filename: "([^"]*)"', _node(b" file:", function, nodes)))
    return Definition(
        posixpath.normpath(file) if file else None,
        int(_field(rb" line: (\d+)", function) or 0) or None,
        bool(re.search(rb'"image[123]d\w*_t"', _node(b"!kernel_arg_base_type", definition, nodes))),
    )


def _kernel(definition: bytes, nodes: dict[bytes, bytes]) -> Kernel:
    def items(key: bytes) -> list[str]:
        return [unquoted(string or number) for string, number in _ITEM.findall(_node(key, definition, nodes))]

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
    place = _definition(definition, nodes)
    return Kernel(
        required_work_group=(x, y, z) if x else None, arguments=arguments, file=place.file, line=place.line
    )


def _node(key: bytes, text: bytes, nodes: dict[bytes, bytes]) -> bytes:
    return nodes.get(_field(key + rb" !(\d+)", text), b"")


def _field(pattern: bytes, text: bytes) -> bytes:
    return match[1] if (match := re.search(pattern, text)) else b""


def quoted(name: str) -> bytes:
    return b'"%b"' % re.sub(rb"[^ !#-\[\]-~]", lambda m: b"\\%02X" % m[0][0], name.encode())


def unquoted(text: bytes) -> str:
    """A name or string of LLVM's, with or without its quotes."""
    escape = re.compile(rb"\\(?:([0-9A-F]{2})|\\)")
    plain = escape.sub(lambda m: bytes.fromhex(m[1].decode()) if m[1] else b"\\", text.strip(b'"'))
    return plain.decode(errors="replace")
