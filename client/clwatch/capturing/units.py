"""What one call of a driver's compiler was given, with the headers as they were at that moment."""

import posixpath
import re
import shlex
import struct
from pathlib import Path
from typing import Literal

from clwatch.config.merge import split_options
from clwatch.protocol.record import Record
from clwatch.sources.computed import ComputedIncludes
from clwatch.sources.files import Disk
from clwatch.sources.reach import Reach, source_content

EMBEDDED = "/<embedded>/embedded"
"""Stands for the folder of the headers that `clCompileProgram` takes from memory."""
_DECORATE, _SPEC_ID, _SPEC_TRUE, _SPEC_FALSE, _SPEC_CONSTANT = 71, 1, 48, 49, 50


class Unit(Record):
    suffix: Literal[".cl", ".spv", ".bin"]
    content: bytes
    options: tuple[str, ...] = ()
    """Without -D and -I."""
    defines: dict[str, str] = {}
    folders: tuple[str, ...] = ()
    """The -I folders, absolute."""
    working_folder: str = ""
    headers: dict[str, bytes] = {}
    """By the folder that each was found in and the name that it was included by, which may hold `..`."""
    included: tuple[str, ...] = ()
    """Those names, where no macro makes them."""


def source_unit(
    text: bytes, options: str, working_folder: str, embedded: dict[str, bytes], driver: str
) -> Unit:
    plain, defines, named = split(options, driver)
    # No table can hold a define that runs on to another line, and one such would spoil the whole project.
    defines = tuple((name, re.sub(r"[\r\n]", " ", value).rstrip("\\ \t")) for name, value in defines)
    folders = (
        *[EMBEDDED] * bool(embedded),
        *(posixpath.normpath(f"{working_folder}/{one}" if one[0] != "/" else one) for one in named),
    )
    folders = tuple(dict.fromkeys(folders))
    main = posixpath.join(working_folder or "/", "<program>.cl")  # drivers also look in the working folder
    texts = {main: text} | {f"{EMBEDDED}/{name}": content for name, content in embedded.items()}
    files, search = Disk(Path("/"), None, texts), (*folders, posixpath.dirname(main))
    reach = Reach(Path("/"), files, {})
    reach.look(main)
    reached = reach.closure([main], search).values()
    if any(reach.found(path).mentions.computed for path in reached):
        computed = ComputedIncludes(reach, exclude=("*",))  # only what macros can name, and not whole folders
        computed.add(reached, search, [f"{name} {value}".encode() for name, value in defines])
        computed.follow()
    found = (path for path, seen in reach.seen.items() if seen and path != main and not path.endswith("/"))
    headers = {path: source_content(files, path) for path in found}
    included = sorted({name for path in (main, *headers) for name in reach.found(path).mentions.includes})
    return Unit(
        ".cl", text, plain, dict(defines), folders, search[-1] if headers else "", headers, tuple(included)
    )


def split(
    options: str, driver: str = ""
) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...], tuple[str, ...]]:
    """Unlike a shell, drivers take a lone quote, and a backslash as itself. `driver` is a device's version."""
    reader = shlex.shlex(options, posix=True)
    reader.whitespace_split, reader.commenters, reader.escape = True, "", ""
    if "pocl" in driver.lower():  # where -DC='a' is a character; NVIDIA's drops those quotes too
        reader.quotes = '"'
    try:
        words = list(reader)
    except ValueError:
        words = options.split()
    return split_options(shlex.join(words[:-1] if words and words[-1] in ("-D", "-I", "-U") else words))


def specialized(spirv: bytes, values: dict[int, bytes]) -> bytes:
    """With the host's values as the defaults of its specialization constants."""
    module, at, by_result = bytearray(spirv), 20, {}
    while values and at + 4 <= len(module):
        (first,) = struct.unpack_from("=I", module, at)
        opcode, end = first & 0xFFFF, at + 4 * max(first >> 16, 1)
        operands = struct.unpack_from("=3I", module[at + 4 : end].ljust(12, b"\0"))
        if opcode == _DECORATE and operands[1] == _SPEC_ID and operands[2] in values:
            by_result[operands[0]] = values[operands[2]]
        elif opcode == _SPEC_CONSTANT and operands[1] in by_result:
            module[at + 12 : end] = by_result[operands[1]].ljust(end - at - 12, b"\0")
        elif opcode in (_SPEC_TRUE, _SPEC_FALSE) and operands[1] in by_result:
            opcode = _SPEC_TRUE if any(by_result[operands[1]]) else _SPEC_FALSE
            struct.pack_into("=I", module, at, first & ~0xFFFF | opcode)
        at = end
    return bytes(module)
