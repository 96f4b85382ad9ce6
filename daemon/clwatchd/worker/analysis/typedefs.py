"""The size of what a `local` argument points to, as far as that is known without a device."""

import re
from collections.abc import Callable

from clwatch.languages import cltypes
from clwatch.protocol.report import Kernel
from clwatchd.worker.analysis import llvm_ir

_AS_WRITTEN = re.compile(rb"!kernel_arg_type !\d+ !kernel_arg_base_type")
_VECTOR = re.compile(r" __attribute__\(\(ext_vector_type\((\d+)\)\)\)")


def resolved(ir: bytes) -> dict[str, Kernel]:
    """The kernels of this LLVM IR, with the types that their arguments' typedefs stand for."""
    return llvm_ir.kernels(_AS_WRITTEN.sub(b"!kernel_arg_type", ir))


def local_element_bytes(
    name: str, figures: Kernel, kernels: Callable[[], dict[str, Kernel]]
) -> dict[str, int] | None:
    """For a kernel's `local` arguments whose type is a typedef. `kernels` gives what `resolved` does."""
    wanted = {
        one.name
        for one in figures.arguments or ()
        if one.address_space == "local" and not cltypes.builtin(cltypes.element(one))
    }
    if not wanted or not (kernel := kernels().get(name)):
        return None
    types = {one.name: _VECTOR.sub(r"\1", cltypes.element(one)) for one in kernel.arguments or ()}
    return {
        key: size for key in types if key in wanted and (size := cltypes.builtin_bytes(types[key]))
    } or None
