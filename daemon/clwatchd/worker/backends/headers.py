"""Follows a unit's includes through the worker's copy of its files."""

import os
from collections.abc import Iterator
from pathlib import Path

from clwatch.languages import includes, lexer
from clwatchd.worker.unit import Unit


class ComputedInclude(Exception):
    """The program may read files that its text does not name."""


def texts(unit: Unit) -> Iterator[bytes]:
    """The program, then every header that it may include, once. Raises ComputedInclude."""
    sources, seen = [(Path(), unit.text)], set()
    for folder, text in sources:  # which grows as headers are met
        yield text
        for name in _included(text):
            for base in (folder, *map(Path, unit.include_dirs)):
                path = base / os.fsdecode(name)
                if os.path.isfile(path) and os.access(path, os.R_OK) and (real := _place(path)) not in seen:
                    seen.add(real)
                    sources.append((real.parent, real.read_bytes()))


def _included(text: bytes) -> Iterator[bytes]:
    for directive, rest, _, _ in lexer.directives(lexer.without_comments(text)):
        for operand in includes.operands(directive, rest) if directive in includes.INCLUDING else ():
            if operand.name is None:
                raise ComputedInclude
            yield operand.name


def _place(path: Path) -> Path:
    """A link to a file has its own neighbours."""
    return path.parent.resolve() / path.name
