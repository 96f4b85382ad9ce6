"""LLVM IR that a user has edited, made fit for PoCL, with errors at that file's own lines."""

import re

from clwatch.protocol.report import Kernel
from clwatchd.worker.analysis import llvm_ir
from clwatchd.worker.backends.interface import Build, with_figures
from clwatchd.worker.backends.opencl.pocl.ir import Module
from clwatchd.worker.backends.opencl.pocl.llvm import InvalidIrError, Llvm
from clwatchd.worker.backends.opencl.vendor import RefusedError
from clwatchd.worker.unit import Unit

_ATTACHMENTS = re.compile(r" #\d+|, ![\w.]+ !\d+|\s*;.*")
_DEBUG_VERSION = b'!"Debug Info Version"'


def checked(unit: Unit, llvm: Llvm) -> bytes:
    # LLVM's parser aborts on IR that does not verify, if that says it has debug information.
    text = unit.text.replace(_DEBUG_VERSION, b'!"Debug Info Unused!"')
    try:
        _, printed = llvm.texts(llvm.bitcode(text, unit.source))
    except InvalidIrError as error:
        raise RefusedError(_placed(unit, str(error))) from error
    module = Module(printed)
    if called := module.undefined(functions=True):
        raise RefusedError(
            "".join(f"error: undefined symbol {name}\n" for name in called)
            + "note: only the built-ins that the OpenCL source called are in its program.ll\n"
        )
    return module.whole()


def foreign(unit: Unit) -> RefusedError:
    match = re.search(rb'(?m)^target triple = "(.*)"', unit.text)
    line = unit.text.count(b"\n", 0, match.start()) + 1 if match else 1
    triple = match[1].decode(errors="replace") if match else "no target"
    return RefusedError(
        f"{unit.source}:{line}:1: error: this IR is for {triple}, which {unit.target.compiler} does not "
        f"take; start from its own program.ll for {unit.target.name}\n"
    )


def with_definitions(unit: Unit, base: Build) -> Build:
    lines = {name: place.line for name, place in llvm_ir.own_definitions(unit.text, unit.source).items()}
    return with_figures(base, {name: Kernel(file=unit.source, line=lines.get(name)) for name in base.kernels})


def _placed(unit: Unit, message: str) -> str:
    """The parser names the line. The verifier only quotes instructions, the one at fault last."""
    if message.startswith(f"{unit.source}:"):
        return message
    reason, *rest = message.splitlines()
    quoted = []
    for line in rest:
        if not line.startswith(" "):
            break
        quoted.append(_ATTACHMENTS.sub("", line).split())
    lines = [_ATTACHMENTS.sub("", line).split() for line in unit.text.decode(errors="replace").split("\n")]
    numbers = [number for number, words in enumerate(lines, 1) if words in quoted[-1:]]
    place = f"{unit.source}:{numbers[0]}:1: " if len(numbers) == 1 else ""
    return "\n".join((f"{place}error: {reason}", *rest, ""))
