"""What `clwatch doctor` finds on one host."""

from typing import Literal

from clwatch.protocol.record import Record

Area = Literal["daemon", "driver", "device", "toolchain"]


class Check(Record):
    area: Area
    name: str
    state: Literal["ok", "absent", "warning", "broken"]
    """Only `broken` is a fault: few machines need every toolchain."""
    detail: str
    version: str | None = None
    """The compiler, as reports name it."""
    origin: Literal["system", "embedded"] | None = None
    location: str | None = None
    """The library or program, on that host."""
    remedy: str | None = None
    """What to do on that host."""
