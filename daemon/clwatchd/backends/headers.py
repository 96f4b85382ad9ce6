"""Follows a unit's includes through the worker's copy of its files."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from clwatchd.backends.interface import Unit

_CONTINUATION = re.compile(rb"\\[ \t\r]*\n")
_INCLUDE = re.compile(rb'#(?:\s|/\*.*?\*/)*(?:include|import)\w*[ \t]*(?:["<]([^">\n\0]+))?')


class ComputedInclude(Exception):
    """The program may read files that its text does not name."""


def spliced(text: bytes) -> bytes:
    return _CONTINUATION.sub(b"", text)


def texts(unit: Unit) -> Iterator[bytes]:
    """The program, then every header that it may include, once. Raises ComputedInclude."""
    sources, seen = [(Path(), unit.text)], set()
    for folder, text in sources:  # which grows as headers are met
        yield text
        for name in _INCLUDE.findall(spliced(text)):
            if not name:
                raise ComputedInclude
            for base in (folder, *map(Path, unit.include_dirs)):
                path = base / os.fsdecode(name)
                if os.path.isfile(path) and os.access(path, os.R_OK) and (real := path.resolve()) not in seen:
                    seen.add(real)
                    sources.append((real.parent, real.read_bytes()))
