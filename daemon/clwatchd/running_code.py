"""The code that this daemon started with. Once other code is on disk, its new workers would run that."""

import time
from functools import cache

from clwatch.system import installed, places

REPLACED = "clwatch was upgraded or edited while its daemon ran"
_LOOK_SECONDS = 2.0
_QUIET_SECONDS = 1.0
_seen: set[str] = set()


@cache
def identity() -> str:
    """`serve` asks for it before it imports the rest."""
    return _on_disk()


def is_replaced() -> bool:
    """For good, as a worker may have loaded code that has been put back since."""
    _seen.add(_on_disk())
    return was_found_replaced()


def was_found_replaced() -> bool:
    return bool(_seen - {identity()})


async def replacement() -> None:
    import asyncio

    while not is_replaced():
        await asyncio.sleep(_LOOK_SECONDS)


def await_whole_install() -> None:
    """An upgrade removes and writes files for a while."""
    before = None
    while before != (before := _on_disk()):
        time.sleep(_QUIET_SECONDS)


def _on_disk() -> str:
    return installed.code_identity(places.runtime_path())
