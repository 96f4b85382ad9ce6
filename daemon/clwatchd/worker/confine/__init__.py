"""Confines a worker to its scratch folder, its toolchain and the devices. docs/security.md has the whole picture."""

from pathlib import Path

from clwatch.protocol.record import Record
from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.backends import LIVE


class Bounds(Record):
    """What the daemon's configuration adds. A worker keeps those that it was born with."""

    memory_mib: int | None = None
    hidden: tuple[str, ...] = ()
    """Folders to withhold even where they lie inside one that the toolchain needs."""


def confine(toolchain: Toolchain, scratch: Path, bounds: Bounds) -> str | None:
    """Called in the worker before it loads anything, while it has one thread. Says why, if it cannot."""
    from clwatchd.worker.confine import bytecode, files, resources, syscalls

    # The embedded driver has only the CPU, and a kernel there has no business with a GPU.
    gpus = toolchain.backend == LIVE and toolchain.origin == "system"
    nvidia = gpus and Path(toolchain.location).name.startswith("libnvidia")
    if nvidia:
        files.make_nvidia_devices()
    bytecode.fill_cache()
    resources.limit(bounds.memory_mib)
    reason = syscalls.unavailable()  # first, as finding libseccomp runs ldconfig
    reason = files.restrict(toolchain, scratch, bounds.hidden, gpus=gpus) or reason
    if not reason:
        syscalls.restrict(gpus=gpus, nvidia=nvidia)
    return reason
