"""Finds NVIDIA's tools: the host's CUDA first, then NVIDIA's wheels in this Python environment."""

import importlib.util
import os
import re
import shutil
from pathlib import Path

from clwatchd.toolchains import libclc
from clwatchd.toolchains.toolchain import Backend, Toolchain

_WHERE = "the CUDA toolkit, or `pip install nvidia-cuda-nvcc nvidia-cuda-nvdisasm` beside clwatchd"
REMEDY = f"install {_WHERE}"
_SYSTEM_CUDA = "/usr/local/cuda"
_DEBIAN_LIBDEVICE = "/usr/lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc"


def locate() -> list[Toolchain]:
    """One for all of the host's releases of ptxas, since each knows other chips."""
    paths = (*readable(), *(libclc.readable(clang) if (clang := libclc.clang()) else ()))
    return [Toolchain("nvidia", ptxas, "system", paths) for ptxas in programs("ptxas")[:1]]


def programs(name: str) -> list[str]:
    """Every `ptxas` or `nvdisasm`, best first."""
    found = [shutil.which(name), *(shutil.which(root / "bin" / name) for root in _roots())]
    return list(dict.fromkeys(os.path.realpath(path) for path in found if path))


def libdevice() -> str | None:
    """NVIDIA's mathematical functions, as LLVM bitcode."""
    roots = [*(Path(ptxas).parents[1] for ptxas in programs("ptxas")[:1]), *_roots()]
    paths = [*(f"{root}/nvvm/libdevice/libdevice.10.bc" for root in roots), _DEBIAN_LIBDEVICE]
    return next(filter(os.path.isfile, paths), None)


def readable() -> tuple[str, ...]:
    """What a confined worker must read and run."""
    return tuple(filter(None, (*programs("ptxas"), *programs("nvdisasm"), libdevice())))


def _roots() -> list[Path]:
    named = [os.environ.get("CUDA_HOME", ""), os.environ.get("CUDA_PATH", ""), _SYSTEM_CUDA]
    wheels = importlib.util.find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or ()
    # CUDA 13's wheels share the folder `cu13`; CUDA 12's has ptxas in `cuda_nvcc`.
    ours = [Path(folder, part) for folder in folders for part in ("cu13", "cuda_nvcc")]
    return [*(Path(root) for root in named if os.path.isabs(root)), *ours]


BACKEND = Backend(
    name="nvidia",
    compiler="nvidia.offline:OfflineNvidia",
    api="OpenCL",
    outputs=("ptx", "binary"),
    locate=locate,
    install=f"ptxas ({_WHERE}), and for OpenCL source {libclc.INSTALL}",
    claims=re.compile(r"sm_?\d+[a-z]?").fullmatch,
    # Any NVIDIA GPU tries PTX.
    loads_on=lambda written_for, device: written_for.startswith("sm_") and device.vendor == "nvidia",
)
