"""Finds the libraries that Intel's compiler consists of."""

import os
import shutil
from pathlib import Path

_NAMES = ("libocloc", "libigc", "libigdfcl", "libiga64", "libopencl-clang*")


def installed() -> list[str]:
    """Those of a private installation first, and of each the newest first."""
    folders = [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if os.path.isabs(folder)]
    if ocloc := shutil.which("ocloc"):
        folders.append(str(Path(ocloc).resolve().parents[1] / "lib"))
    folders += [
        "/usr/local/lib",
        "/usr/local/lib64",
        f"/usr/lib/{os.uname().machine}-linux-gnu",
        "/usr/lib64",
        "/usr/lib",
    ]
    found = (
        os.path.realpath(path)
        for folder in folders
        for name in _NAMES
        for path in sorted(Path(folder).glob(f"{name}.so*"), reverse=True)
    )
    return list(filter(os.path.isfile, dict.fromkeys(found)))
