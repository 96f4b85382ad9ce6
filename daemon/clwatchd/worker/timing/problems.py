"""Why a launch gave no time, and the type of work that can be interrupted."""

from collections.abc import Generator
from typing import TypeVar

from clwatch.config.cases import LaunchError

T = TypeVar("T")

COMPILING = "\0compiling"
"""Yielded before a compile, which may take far longer than a kernel may. It holds until the next name."""

Interruptible = Generator[str | None, None, T]
"""Yields at every point where it may be abandoned, and at least once for each run of a slow kernel.
A string names the user's code that is about to run."""


class ImpossibleError(LaunchError):
    """The launch makes sense, but not on this device with this variant."""


class OverrunError(LaunchError):
    """The kernel wrote outside a buffer, and so perhaps anywhere in this process."""
