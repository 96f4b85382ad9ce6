"""Finds comgr, the compiler of the `gfx*` targets, and ROCm's LLVM tools."""

import os
import shutil
from pathlib import Path

from clwatch.languages import chips
from clwatch.protocol.target import Target
from clwatchd.toolchains import embedded, loader
from clwatchd.toolchains.toolchain import Backend, Toolchain

INSTALL = "the embedded toolchain (`clwatchd toolchain install`), or ROCm 6.0 or later (comgr and rocm-llvm)"
_LIBRARIES = ("libamd_comgr.so.3", "libamd_comgr.so.2")


def locate() -> list[Toolchain]:
    folders = [root / lib for root in _rocm_roots() for lib in ("lib", "lib64")]
    candidates = [folder / name for folder in folders for name in _LIBRARIES]
    candidates += (Path(path) for name in _LIBRARIES for path in loader.known_paths(name))
    libraries = dict.fromkeys(path.resolve() for path in candidates if path.is_file())
    found = [Toolchain("amd", str(path), "system", _readable(path)) for path in libraries]
    if prefix := embedded.installed():
        found.append(Toolchain("amd", str(prefix / "lib" / "libamd_comgr.so"), "embedded"))
    return found


def llvm_tool(name: str) -> Path | None:
    """ROCm's own first: it knows every chip that the host's driver does, and reads whatever that writes."""
    hosts = (shutil.which(root / "llvm" / "bin" / name) for root in _rocm_roots())
    return next((Path(path) for path in hosts if path), None) or embedded.find_tool(name)


def _rocm_roots() -> list[Path]:
    return [Path(root) for root in (os.environ.get("ROCM_PATH"), "/opt/rocm") if root]


def _readable(library: Path) -> tuple[str, ...]:
    """Its own folder, and those with ROCm's LLVM. Never their parent, which may be someone's home."""
    folders = (library.parent, *(library.parent.parent / name for name in ("lib", "llvm")))
    return tuple(dict.fromkeys(str(folder) for folder in folders if folder.is_dir()))


def _claims(name: str) -> bool:
    stem = name.removesuffix(chips.WAVE64)
    return stem.startswith("gfx") or any(stem in names for names in chips.AMD.values())


def _loads_on(written_for: str, device: Target) -> bool:
    return device.vendor == "amd" and written_for.removesuffix(chips.WAVE64) in device.description


BACKEND = Backend(
    name="amd",
    compiler="amd.compiler:AmdCompiler",
    api="OpenCL",
    outputs=("amdgcn", "llvm", "binary"),
    locate=locate,
    install=INSTALL,
    claims=_claims,
    embedded=True,
    loads_on=_loads_on,
)
