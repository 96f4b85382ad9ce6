"""The little that is read from, and changed in, the LLVM IR that clang prints."""

import re
import shlex
from collections.abc import Sequence

from clwatchd.worker.analysis import llvm_ir

_KERNEL_CALL = re.compile(rb"(\n  (?:\w+ )?call amdgpu_kernel [^\n]*\))")
_OPTIONS = b"; clBuildProgram options: "
_MAIN_FILE = re.compile(rb'\nsource_filename = ("[^"]*")')


def renamed(text: bytes, source: str) -> bytes:
    """Names the user's file where clang named comgr's temporary one, which differs from build to build."""
    main = _MAIN_FILE.search(text)
    if not main:
        return text
    name = llvm_ir.quoted(source)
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


def function_names(text: bytes) -> set[bytes]:
    """As the source has them, of all that the program defines and uses, inlined or not."""
    return set(re.findall(rb'distinct !DISubprogram\(name: "(\w+)', text))


def undefined_functions(text: bytes) -> set[str]:
    return {name.decode() for name in llvm_ir.declared(text) if not name.startswith((b"llvm.", b'"'))}


def functions_from_outside(text: bytes, assembly: bytes) -> int:
    """How many of the assembly's functions the IR does not define."""
    emitted = re.findall(rb"\n\t\.type\t([^\n]+),@function", assembly)
    return len(set(emitted).difference(llvm_ir.defined(text)))
