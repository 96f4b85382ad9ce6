"""The back ends. To add one, write a module that satisfies `interface.Backend` and name it here."""

import importlib
from typing import cast

from clwatchd.worker.backends.interface import Backend

LIVE = "opencl"
OFFLINE = ("amd", "nvidia", "intel", "spirv", "cypress")


def backend(name: str) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{name}"))
