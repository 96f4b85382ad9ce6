"""Confines a worker to its scratch folder, its toolchain and the devices."""

from pathlib import Path

from clwatchd.backends.interface import Toolchain


def confine(toolchain: Toolchain, scratch: Path) -> str | None:
    """Called in the worker before it loads anything, while it has one thread. Says why, if it cannot."""
    return "this release does not confine workers"
