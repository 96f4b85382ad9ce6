"""Something to compile for."""

from typing import Literal

from clwatch.protocol.record import Record

GROUPS = {"devices": ("cpu", "gpu", "accelerator"), "gpu": ("gpu",)}
"""The names that stand for every live target of these kinds."""


class Target(Record):
    name: str
    """Lower case, and fit to be a folder's name: `gfx1100`, `cpu`, `nvidia-h100-80gb-hbm3`."""
    kind: Literal["cpu", "gpu", "accelerator", "offline"]
    vendor: str
    """What `[target.VENDOR]` matches: amd, nvidia, intel, cpu (any maker's) or other."""
    description: str
    compiler: str
    """For people. Says so when the compiler is not the vendor's own."""
    identity: str
    """For the cache key: changes whenever the toolchain's output could."""
    aliases: tuple[str, ...] = ()
    device: str | None = None
    """For a live target, names the hardware alike in every process on the machine."""

    @property
    def live(self) -> bool:
        return self.kind != "offline"
