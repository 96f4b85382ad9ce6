"""The little that is read from, and changed in, the LLVM IR that clang prints."""

import posixpath
import re
import shlex
from collections.abc import Sequence

from clwatch.protocol.record import Record

_NAME = rb'@("[^"]*"|[\w.$-]+)'
_KERNEL = re.compile(rb"\ndefine [^@\n]*amdgpu_kernel [^@\n]*" + _NAME + rb"([^\n]*)")
_KERNEL_CALL = re.compile(rb"(\n  (?:\w+ )?call amdgpu_kernel [^\n]*\))")
_DEFINED = re.compile(rb"\ndefine [^@\n]*" + _NAME)
_DECLARED = re.compile(rb"\ndeclare [^@\n]*@(?!llvm\.)([\w.$]+)\(")
_OPTIONS = b"; clBuildProgram options: "
_MAIN_FILE = re.compile(rb'\nsource_filename = ("[^"]*")')


class Definition(Record):
    file: str | None
    line: int | None
    takes_images: bool = False


def renamed(text: bytes, source: str) -> bytes:
    """Names the user's file where clang named comgr's temporary one, which differs from build to build."""
    main = _MAIN_FILE.search(text)
    if not main:
        return text
    name = b'"%b"' % re.sub(rb"[^ !#-\[\]-~]", lambda m: b"\\%02X" % m[0][0], source.encode())
    # The checksum is of the joined text, and the assembler wants one for every file or for none.
    file = re.compile(rb"!DIFile\(filename: %b[^\n]*" % re.escape(main[1]))
    body = file.sub(lambda _: b'!DIFile(filename: %b, directory: ".")' % name, text[main.end() :])
    return b"source_filename = " + name + body


def with_kernel_calls_inlined(text: bytes) -> bytes:
    """OpenCL lets a kernel call a kernel. Up to LLVM 20, the code generator aborts on a call that is left."""
    return _KERNEL_CALL.sub(rb"\1 alwaysinline", text) if b"call amdgpu_kernel " in text else text


def with_options(text: bytes, options: Sequence[str]) -> bytes:
    """They choose the device library and steer the code generator, so the IR needs them to build alike."""
    return _OPTIONS + shlex.join(options).encode() + b"\n" + text if options else text


def stated_options(text: bytes) -> list[str]:
    stated = text.partition(_OPTIONS)[2].partition(b"\n")[0]
    return shlex.split(stated.decode(errors="replace"))


def is_wave64(text: bytes) -> bool:
    return b"+wavefrontsize64" in text


def function_names(text: bytes) -> set[bytes]:
    """As the source has them, of all that the program defines and uses, inlined or not."""
    return set(re.findall(rb'distinct !DISubprogram\(name: "(\w+)', text))


def undefined_functions(text: bytes) -> set[str]:
    return {name.decode() for name in _DECLARED.findall(text)}


def functions_from_outside(text: bytes, assembly: bytes) -> int:
    """How many of the assembly's functions the IR does not define."""
    emitted = re.findall(rb"\n\t\.type\t([^\n]+),@function", assembly)
    return len(set(emitted).difference(_DEFINED.findall(text)))


def kernel_lines(text: bytes) -> dict[str, int]:
    """Where each kernel is in this very text."""
    rows = enumerate(text.split(b"\n"), 1)
    return {_unquoted(match[1]): number for number, row in rows if (match := _KERNEL.match(b"\n" + row))}


def definitions(text: bytes) -> dict[str, Definition]:
    """Where each kernel is, by its debug information."""
    nodes = dict(re.findall(rb"\n!(\d+) = (?:distinct )?(!(?:DISubprogram|DIFile|\{!\")[^\n]*)", text))

    def field(pattern: bytes, node: bytes) -> bytes:
        return match[1] if (match := re.search(pattern, node)) else b""

    found = {}
    for name, rest in _KERNEL.findall(text):
        function = nodes.get(field(rb"!dbg !(\d+)", rest), b"")
        file = field(rb'filename: ("[^"]*")', nodes.get(field(rb" file: !(\d+)", function), b""))
        types = nodes.get(field(rb"!kernel_arg_base_type !(\d+)", rest), b"")
        found[_unquoted(name)] = Definition(
            posixpath.normpath(_unquoted(file)) if file else None,
            int(field(rb" line: (\d+)", function) or 0) or None,
            bool(re.search(rb'"image[123]d\w*_t"', types)),
        )
    return found


def _unquoted(name: bytes) -> str:
    plain = re.sub(
        rb"\\([0-9A-F]{2}|\\)", lambda m: m[1] if m[1] == b"\\" else bytes([int(m[1], 16)]), name.strip(b'"')
    )
    return plain.decode(errors="replace")
