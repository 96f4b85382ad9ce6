"""What `clwatch doctor` finds on one host."""

import re
from typing import Literal

from msgspec.structs import asdict, replace

from clwatch.protocol.record import Record

Area = Literal["daemon", "driver", "device", "toolchain", "self-test"]


class Check(Record):
    area: Area
    name: str
    state: Literal["ok", "absent", "warning", "broken", "untested"]
    """Only `broken` is a fault: few machines need every toolchain. `untested` is a self-test that did not run."""
    detail: str
    version: str | None = None
    """The compiler, as reports name it."""
    origin: Literal["system", "embedded"] | None = None
    location: str | None = None
    """The library or program, on that host."""
    remedy: str | None = None
    """What to do on that host."""

    def without_home(self, home: str) -> "Check":
        """Fit for a public bug report: `home`, and anybody's folder under /home, is written `~`."""
        folders = "|".join(filter(None, (re.escape(home.rstrip("/")), r"/home/[^/\s:'`]+")))
        pattern = re.compile(rf"(?<![\w.~/-])(?:{folders})(?![\w-])")
        texts = {name: text for name, text in asdict(self).items() if isinstance(text, str)}
        return replace(self, **{name: pattern.sub("~", text) for name, text in texts.items()})
