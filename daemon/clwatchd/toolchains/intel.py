"""Finds ocloc, the compiler of the `intel-*` targets, and the libraries that it consists of."""

import os
import shutil
from pathlib import Path

from clwatchd.toolchains import loader
from clwatchd.toolchains.toolchain import Backend, Toolchain

_NAMES = ("libocloc", "libigc", "libigdfcl", "libiga64", "libopencl-clang*")
_FOLDERS = ("local/lib", "local/lib64", f"lib/{os.uname().machine}-linux-gnu", "lib64", "lib")  # in /usr


def locate() -> list[Toolchain]:
    if not (found := shutil.which("ocloc")):
        return []
    program = os.path.realpath(found)
    return [Toolchain("intel", program, "system", (program, *libraries()))]


def libraries() -> list[str]:
    """Those of a private installation first, and of each the newest first."""
    folders = loader.library_path()
    if ocloc := shutil.which("ocloc"):
        folders.append(str(Path(ocloc).resolve().parents[1] / "lib"))
    folders += (f"/usr/{folder}" for folder in _FOLDERS)
    found = (
        os.path.realpath(path)
        for folder in folders
        for name in _NAMES
        for path in sorted(Path(folder).glob(f"{name}.so*"), reverse=True)
    )
    return list(filter(os.path.isfile, dict.fromkeys(found)))


BACKEND = Backend(
    name="intel",
    compiler="intel.ocloc:Ocloc",
    api="OpenCL",
    outputs=("binary",),
    locate=locate,
    install="Intel's ocloc (Debian 12: `apt-get install intel-opencl-icd`; elsewhere the package `intel-ocloc`)",
    claims=lambda name: name.startswith("intel-"),
)
