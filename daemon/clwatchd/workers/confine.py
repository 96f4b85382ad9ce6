"""Confines a worker to its scratch folder, its toolchain and the devices."""

from pathlib import Path

from clwatchd.backends.interface import Toolchain


def confine(toolchain: Toolchain, scratch: Path) -> None:
    """Called in the worker before it loads anything, while it has one thread."""
