"""One compiler or driver of this machine."""

from typing import Literal

from clwatch.protocol.record import Record


class Toolchain(Record):
    """One installed compiler or driver, found without loading it. Each gets its own workers."""

    backend: str
    """The module under `clwatchd.worker.backends` that drives it."""
    location: str
    """Its library or program."""
    origin: Literal["system", "embedded"]
    readable: tuple[str, ...] = ()
    """What a confined worker must read for it, beyond the system's folders and the embedded toolchain."""
