"""A kernel's figures, as its code object states them."""

from typing import Any

from clwatch.protocol.report import Argument, Kernel
from clwatchd.worker.backends.amd.chips import Chip
from clwatchd.worker.backends.amd.elf import CodeObject, KernelNote, Parameter

_REGISTER_BYTES = 4
# COMPUTE_PGM_RSRC1 of a kernel's descriptor, which the hardware obeys whatever the metadata says.
_RESOURCES, _VECTOR_BLOCKS, _WGP_MODE = slice(48, 52), 0x3F, 1 << 29
_SPACES: dict[str, Any] = {name: name for name in ("global", "constant", "local")}


def figures(code: CodeObject, kernel: KernelNote) -> Kernel:
    parameters = [parameter for parameter in kernel.args if not parameter.value_kind.startswith("hidden_")]
    named = all(parameter.name and parameter.type_name for parameter in parameters)
    resources = int.from_bytes(code.symbols[kernel.symbol].content[_RESOURCES], "little")
    return Kernel(
        processor=code.chip.processor,
        cu_mode=not resources & _WGP_MODE if code.chip.has_wave32 else None,
        reserved_registers=((resources & _VECTOR_BLOCKS) + 1) * _register_block(code.chip, kernel),
        vector_registers=kernel.vgpr_count,
        scalar_registers=kernel.sgpr_count,
        accumulation_registers=kernel.agpr_count,
        # Scalar registers spill into the lanes of a vector register, which is counted above.
        spill_bytes=None if kernel.vgpr_spill_count is None else _REGISTER_BYTES * kernel.vgpr_spill_count,
        scalar_spills=kernel.sgpr_spill_count,
        scratch_bytes=kernel.private_segment_fixed_size,
        local_bytes=kernel.group_segment_fixed_size,
        code_bytes=sum(len(symbol.content) for symbol in code.reached(kernel) if symbol.is_code),
        wave_size=kernel.wavefront_size,
        required_work_group=kernel.reqd_workgroup_size,
        max_work_group=kernel.max_flat_workgroup_size,
        arguments=tuple(map(_argument, parameters)) if named else None,
        code_sha256=code.fingerprint(kernel),
    )


def _register_block(chip: Chip, kernel: KernelNote) -> int:
    """The unit in which a descriptor counts vector registers."""
    if (chip.major, chip.minor) == (12, 5):  # where a wave can have 1,024
        return 16
    shares_file = chip.processor == "gfx90a" or (chip.major == 9 and chip.minor >= 4)
    return 8 if shares_file or kernel.wavefront_size == 32 else 4


def _argument(parameter: Parameter) -> Argument:
    """As `clGetKernelArgInfo` gives it, for which images and pipes are global."""
    is_object = parameter.value_kind in ("image", "pipe")
    space: Any = "global" if is_object else _SPACES.get(parameter.address_space) or "private"
    return Argument(parameter.name, parameter.type_name, space, parameter.access, parameter.is_const)
