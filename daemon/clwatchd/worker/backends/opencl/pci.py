"""Finds the PCI domains of AMD's cards, which their driver leaves out of a card's address."""

import contextlib
import os
from pathlib import Path

_NODES = "sys/devices/virtual/kfd/kfd/topology/nodes"
_CHOOSERS = ("ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")


def amd_domains(location: int, count: int, root: Path = Path("/")) -> list[int] | None:
    """For the `count` devices that the driver lists at one bus, slot and function, in its order.

    That is the order of the kernel's nodes, unless a variable has chosen among them. None if in doubt.
    """
    domains = []
    with contextlib.suppress(OSError, ValueError):
        for node in sorted((root / _NODES).iterdir(), key=lambda node: int(node.name)):
            with contextlib.suppress(OSError):  # a container may not read the nodes of others' cards
                facts = dict(line.split() for line in (node / "properties").read_text().splitlines())
                if int(facts.get("simd_count", 0)) and int(facts.get("location_id", -1)) == location:
                    domains.append(int(facts.get("domain", 0)))
    if len(set(domains)) == 1:
        return domains[:1] * count
    return domains if len(domains) == count and not any(map(os.environ.get, _CHOOSERS)) else None
