"""A user's `clBuildProgram` options, turned into what AMD's driver would give comgr.

The driver's own additions are in `rocclr/device/devprogram.cpp` and `rocm/rocsettings.cpp` of ROCm's clr.
"""

import re
from collections.abc import Iterator, Sequence

from clwatch.protocol.record import Record
from clwatchd.backends.amd.chips import Chip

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
_STANDARD = re.compile(
    r"-cl-(single-precision-constant|denorms-are-zero|fp32-correctly-rounded-divide-sqrt|mad-enable"
    r"|no-signed-zeros|unsafe-math-optimizations|finite-math-only|fast-relaxed-math|strict-aliasing"
    r"|uniform-work-group-size|std=.*)|-O[0-3sg]|-w|-W[\w=+-]+|-m(no-)?(cumode|wavefrontsize64)"
)
_CLANGS = re.compile(r"-(?!fplugin|fpass-plugin|fsyntax-only|mcpu|march|mlink)([fmgRU]|cl-|pedantic).*")
"""clang's own options, less those that would change the kind of output, or load code into the compiler."""
_WITHOUT_EFFECT = re.compile(r"-cl-kernel-arg-info|-f(no-)?bin-\w+|-save-temps(=.*)?|-cl-no-subgroup-ifp")
"""Those that ask for what every build here gives, or promise what AMD's compiler makes no use of."""
_SPELLINGS = {"-cl-opt-disable": "-O0", "-O": "-O3", "-O4": "-O3", "-O5": "-Os"}


class OptionError(ValueError):
    """Fails the build for this target only: another vendor's compiler may take the option."""


class Options(Record):
    front_end: tuple[str, ...]
    code_generator: tuple[str, ...]
    added: tuple[str, ...]
    """The driver's additions that shape the code."""
    standard: bool
    """If not, they may end the process or leave state in it, and may change what built-ins are made of."""
    optimises: bool


def translate(given: Sequence[str], chip: Chip, *, wave64: bool, cpp: bool) -> Options:
    groups = list(_groups(given))
    words = [word for group in groups for word in group]
    versions = [word.removeprefix("-cl-std=") for word in words if word.startswith("-cl-std=")]
    if unknown := [version for version in versions if version.upper() not in _VERSIONS]:
        raise OptionError(f"-cl-std={unknown[0]} names no language: use one of {', '.join(_VERSIONS)}")
    version = versions[-1].upper() if versions else "CL1.2"
    language = []
    if cpp and "++" not in version:  # a project's -cl-std is for its OpenCL C files
        version = "CLC++2021" if version == "CL3.0" else "CLC++"
        language = [f"-cl-std={version}"]
    level = [] if any(word.startswith("-O") for word in words) else ["-O3"]
    wave = ["-mwavefrontsize64", "-mcumode"] if not chip.has_wave32 else ["-mwavefrontsize64"] * wave64
    shared = [*level, *wave, "-mcode-object-version=5"]
    prelink, internalize = ("-mllvm", "-amdgpu-prelink"), ("-mllvm", "-amdgpu-internalize-symbols")
    return Options(
        front_end=(*shared, *prelink, *_device_features(chip, version), *words, *language),
        code_generator=(*shared, *internalize, *words),
        added=(*language, *shared, *prelink, *internalize),
        standard=all(len(group) == 1 and _STANDARD.fullmatch(group[0]) for group in groups),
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


def _groups(given: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each option with its value, as clang spells it."""
    words = iter(given)
    for word in words:
        if word in ("-mllvm", "-Xclang"):
            value = next(words, "")
            if not value.startswith("-"):
                raise OptionError(f"{word} must be followed by an option")
            yield (word, value if word == "-mllvm" else _checked(value))
        elif word.startswith("-Wb,"):  # the driver's way to reach the code generator
            yield from (("-mllvm", value) for value in word.split(",")[1:])
        elif word.startswith("-Wf,"):
            yield from ((_checked(value),) for value in word.split(",")[1:])
        elif not _WITHOUT_EFFECT.fullmatch(word):
            yield (_checked(_SPELLINGS.get(word, word)),)


def _checked(word: str) -> str:
    if word.startswith(("-cl-nv-", "-cl-intel-", "-nv-")):
        raise OptionError(
            f"{word} is another vendor's option: move it to that vendor's [target.VENDOR] table"
        )
    if not (_STANDARD.fullmatch(word) or _CLANGS.fullmatch(word)):
        raise OptionError(
            f"AMD targets do not take the option {word!r}. They take those of clBuildProgram, "
            "clang's -f, -m, -g, -O and -W options, and -mllvm OPTION"
        )
    return word
