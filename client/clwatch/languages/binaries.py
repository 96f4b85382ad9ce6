"""What kind of compiled program a file is, and for which target. The back ends read the rest of it."""

import re
import struct

from clwatch.languages import assembly, chips, intel_chips
from clwatch.protocol.errors import UsageError
from clwatch.protocol.record import Record

POCL = b"poclbin\0"
ELF = b"\x7fELF"
EM_CUDA, EM_AMDGPU = 190, 224

SPIRV = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
_SPIRV_HEADER = 20
_KNOWN = "an AMD code object, PTX, a cubin, an Intel program binary, SPIR-V or a PoCL binary"
_BUNDLE = "a bundle of code objects; take one out with `clang-offload-bundler --unbundle`"
_OTHERS = {
    b"!<arch>\n": "an archive; take one binary out with `ar x`",
    b"__CLANG_OFFLOAD_BUNDLE__": _BUNDLE,
    b"CCOB": _BUNDLE,
    b"\x50\xed\x55\xba": "a CUDA fat binary; take a cubin out with `cuobjdump -xelf all`",
    b"BC\xc0\xde": "LLVM bitcode; make text of it with `llvm-dis`, and give that to `clwatch build`",
}
# By class, 32 or 64 bits: the file's header from e_machine on, and a section's name, type, offset and size.
_LAYOUTS = {
    b"\1": (struct.Struct("<18xH8x3I2x5H"), struct.Struct("<2I8x2I")),
    b"\2": (struct.Struct("<18xH12x2QI2x5H"), struct.Struct("<2I16x2Q")),
}
_SHT_NOBITS = 8
_LONGEST_NAME = 64  # of the sections that are looked for
_AMD_CHIP = re.compile(rb"amdgcn-amd-amdhsa--(gfx[0-9a-z]+(?:-\d)?(?:-generic)?)")
_AMD_WAVE64 = b"\xaf.wavefront_size\x40"  # in the metadata's msgpack


class Binary(Record):
    kind: str
    """With its article: `a cubin`."""
    target: str


def identify(content: bytes) -> Binary:
    """Raises UsageError, whose message completes "FILE is ..."."""
    if content.startswith(ELF):
        return _of_elf(content)
    if content.startswith(POCL):
        return Binary("a PoCL binary", "pocl")
    if content.startswith(SPIRV):
        _check_instructions(content)
        return Binary("SPIR-V", "spirv")
    if content.startswith(intel_chips.PATCH_TOKENS):
        return _intel(intel_chips.family_of_core(_core(content)))
    if other := next((what for magic, what in _OTHERS.items() if content.startswith(magic)), None):
        raise UsageError(other)
    if text := assembly.assembly(content):
        if text.target.startswith("sm_"):
            return Binary("PTX", text.target)
        raise UsageError("assembly or LLVM IR; name it *.s or *.ll, and give it to `clwatch build`")
    if not content:
        raise UsageError("empty; a driver gives a binary only after clBuildProgram has succeeded")
    raise UsageError(f"not {_KNOWN}; for OpenCL source, use `clwatch build`")


def cubin_capability(content: bytes) -> int:
    """90 for sm_90. It is in e_flags, and moved up a byte with version 8 of the ABI."""
    flags = 48 if content[4] == 2 else 36
    return content[flags + (content[8] >= 8)]


def _of_elf(content: bytes) -> Binary:
    machine, sections = _read(content)
    if machine == EM_CUDA:
        return Binary("a cubin", f"sm_{cubin_capability(content)}")
    if machine == EM_AMDGPU:
        notes = bytes(sections.get(".note", b""))
        if not (chip := _AMD_CHIP.search(notes)):
            raise UsageError("an AMD code object that names no chip; clwatch reads version 4 and later")
        return Binary("an AMD code object", chips.chip_target(chip[1].decode(), _AMD_WAVE64 in notes))
    if ".ze_info" in sections:
        return _intel(intel_chips.family_of_notes(bytes(sections.get(intel_chips.NOTES_SECTION, b""))))
    if device := sections.get(intel_chips.DEVICE_SECTION):
        return _intel(intel_chips.family_of_core(_core(bytes(device))))
    if ".ocl.obj" in sections:
        return Binary("a binary of Intel's CPU runtime", "cpu-intel")
    if sections.keys() & {".amdil", ".llvmir"}:
        raise UsageError(
            "from an AMD driver before ROCm; build its source instead, with `-t tahiti` or your chip"
        )
    raise UsageError(
        f"an ELF file, but not {_KNOWN}; save what clGetProgramInfo gives for CL_PROGRAM_BINARIES"
    )


def _check_instructions(spirv: bytes) -> None:
    """After the header, each starts with its length in words, in the high half of its first word."""
    first, offset = struct.Struct("<2xH" if spirv.startswith(SPIRV[0]) else ">H2x"), _SPIRV_HEADER
    _part(spirv, 0, offset)
    while offset < len(spirv):
        (words,) = first.unpack(_part(spirv, offset, first.size))
        offset += len(_part(spirv, offset, 4 * max(words, 1)))


def _core(patch_tokens: bytes) -> int:
    return int.from_bytes(_part(patch_tokens, 8, 4), "little")


def _intel(family: str) -> Binary:
    if family not in intel_chips.TARGETS:
        raise UsageError(f"for Intel's {family}, which clwatch has no target for")
    return Binary(f"an Intel binary of the {family} family", intel_chips.TARGETS[family])


def _read(content: bytes) -> tuple[int, dict[str, memoryview]]:
    """The machine and the sections. All must be there, as a vendor's tools may list half a file."""
    header, section = _LAYOUTS.get(content[4:5], _LAYOUTS[b"\2"])
    machine, segments_at, table_at, _, segment_size, segments, size, count, names_index = header.unpack(
        _part(content, 0, header.size)
    )
    _part(content, segments_at, segments * segment_size)
    rows = [section.unpack(_part(content, table_at + index * size, section.size)) for index in range(count)]
    _part(content, table_at, count * size)
    # A cubin has further types that, like SHT_NOBITS, take no room in the file.
    is_whole = machine != EM_CUDA
    bodies = [_part(content, at, length * (is_whole and kind != _SHT_NOBITS)) for _, kind, at, length in rows]
    names = bodies[names_index] if names_index < count else memoryview(b"")
    return machine, {
        bytes(names[name : name + _LONGEST_NAME]).partition(b"\0")[0].decode(errors="replace"): body
        for (name, *_), body in zip(rows, bodies, strict=True)
    }


def _part(content: bytes, offset: int, size: int) -> memoryview:
    if size and offset + size > len(content):
        raise UsageError(
            f"cut short or damaged: it has {len(content)} bytes, and its headers reach at least {offset + size}; "
            "write it in binary mode, with the length from CL_PROGRAM_BINARY_SIZES"
        )
    return memoryview(content)[offset : offset + size]
