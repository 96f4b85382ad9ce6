"""A user's `clBuildProgram` options, turned into what AMD's driver would give comgr.

The driver's own additions are in `rocclr/device/devprogram.cpp` and `rocm/rocsettings.cpp` of ROCm's clr.
"""

from collections.abc import Sequence

from clwatch.protocol.record import Record
from clwatchd.worker.backends import clang_options
from clwatchd.worker.backends.amd.chips import Chip
from clwatchd.worker.backends.clang_options import OptionError

_EXTENSIONS = (
    "cl_khr_fp64",
    "cl_khr_global_int32_base_atomics",
    "cl_khr_global_int32_extended_atomics",
    "cl_khr_local_int32_base_atomics",
    "cl_khr_local_int32_extended_atomics",
    "cl_khr_int64_base_atomics",
    "cl_khr_int64_extended_atomics",
    "cl_khr_3d_image_writes",
    "cl_khr_byte_addressable_store",
    "cl_khr_fp16",
    "cl_amd_device_attribute_query",
    "cl_amd_media_ops",
    "cl_amd_media_ops2",
    "cl_khr_image2d_from_buffer",
    "cl_khr_subgroups",
    "cl_amd_copy_buffer_p2p",
    "cl_amd_assembly_program",
)
_VERSIONS = ("CL1.0", "CL1.1", "CL1.2", "CL2.0", "CL3.0", "CLC++", "CLC++1.0", "CLC++2021")


class Options(Record):
    front_end: tuple[str, ...]
    code_generator: tuple[str, ...]
    added: tuple[str, ...]
    """The driver's additions that shape the code."""
    standard: bool
    """If not, they may end the process or leave state in it, and may change what built-ins are made of."""
    optimises: bool


def translate(given: Sequence[str], chip: Chip, *, wave64: bool) -> Options:
    words = clang_options.words(given)
    versions = [word.removeprefix("-cl-std=") for word in words if word.startswith("-cl-std=")]
    if unknown := [version for version in versions if version.upper() not in _VERSIONS]:
        raise OptionError(f"-cl-std={unknown[0]} names no language: use one of {', '.join(_VERSIONS)}")
    version = versions[-1].upper() if versions else "CL1.2"
    level = [] if any(word.startswith("-O") for word in words) else ["-O3"]
    wave = ["-mwavefrontsize64", "-mcumode"] if not chip.has_wave32 else ["-mwavefrontsize64"] * wave64
    shared = [*level, *wave, "-mcode-object-version=5"]
    prelink, internalize = ("-mllvm", "-amdgpu-prelink"), ("-mllvm", "-amdgpu-internalize-symbols")
    return Options(
        front_end=(*shared, *prelink, *_device_features(chip, version), *words),
        code_generator=(*shared, *internalize, *words),
        added=(*shared, *prelink, *internalize),
        standard=clang_options.are_standard(words),
        optimises="-O0" not in words,
    )


def _device_features(chip: Chip, version: str) -> list[str]:
    extensions = _EXTENSIONS if version.startswith("CL1") else (*_EXTENSIONS, "cl_khr_depth_images")
    return [
        "-cl-kernel-arg-info",
        f"-D__OPENCL_VERSION__={200 if chip.major >= 9 else 120}",
        *(["-D__IMAGE_SUPPORT__=1"] if chip.has_images else []),
        "-Xclang",
        "-cl-ext=+" + ",+".join(extensions),
    ]
