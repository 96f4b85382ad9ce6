"""The variables under which any program loads the recorder, through a loader that has layers, and finds a device."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from importlib.util import find_spec
from pathlib import Path

from clwatch.protocol.errors import UnavailableError
from clwatchd.toolchains import embedded, opencl, recorder

_LOADER = "libOpenCL.so.1"
_PROBE_SECONDS = 60
# In a process of its own, since a driver may crash. It names the loader, and exits with 1 if there is a device.
_PROBE = """
import ctypes as c, os, sys
cl, platforms, count = c.CDLL(sys.argv[1]), (c.c_void_p * 64)(), c.c_uint()
found = (c.c_char_p * 4)()
c.CDLL(None).dladdr(cl.clGetPlatformIDs, found)
os.write(1, os.path.abspath(found[0]) + bytes(1))
cl.clGetPlatformIDs(64, platforms, None)
every = c.c_uint64(0xFFFFFFFF)
os._exit(0 if all(cl.clGetDeviceIDs(c.c_void_p(p), every, 0, None, c.byref(count)) for p in platforms if p) else 1)
"""


def variables(sources: Path, scratch: Path, progress: Callable[[str], None]) -> dict[str, str]:
    layer = recorder.library(sources, progress)
    usual, has_device = _probe(_LOADER, {})
    loader = _with_layers([usual] if usual else ()) or _with_layers(_spare_loaders())
    loader = loader or f"{embedded.install(progress)}/lib/{_LOADER}"
    # Even the usual one is put first: a program's RUNPATH may lead to CUDA's, which has no layers.
    (scratch / "lib").mkdir()
    for name in (_LOADER, "libOpenCL.so"):
        (scratch / "lib" / name).symlink_to(loader)
    found = {
        name: ":".join(filter(None, (str(first), os.environ.get(name))))
        for name, first in (("OPENCL_LAYERS", layer), ("LD_LIBRARY_PATH", scratch / "lib"))
    }
    if loader == usual and has_device:
        return found
    drivers = [one.location for one in opencl.locate() if one.origin == "system"]
    if not (drivers and _probe(loader, chosen := _vendors(scratch / "vendors", drivers))[1]):
        try:
            libraries = embedded.install(progress) / "lib"
        except UnavailableError as error:  # the program may bring a driver of its own
            progress(f"this machine has no OpenCL device; {error}")
            return found
        chosen = _vendors(scratch / "embedded", [f"{libraries}/libpocl.so.2"])
        # Else a C++ program brings in the host's, which can be too old for this LLVM.
        (scratch / "lib/libstdc++.so.6").symlink_to(libraries / "libstdc++.so.6")
    return found | chosen


def _spare_loaders() -> Iterable[str]:
    if prefix := embedded.installed():
        yield f"{prefix}/lib/{_LOADER}"
    if (wheel := find_spec("pyopencl")) and wheel.origin:
        yield from map(str, Path(wheel.origin).parent.glob(".libs/libOpenCL*"))


def _with_layers(loaders: Iterable[str]) -> str | None:
    return next((one for one in loaders if b"OPENCL_LAYERS" in Path(one).read_bytes()), None)


def _vendors(folder: Path, drivers: list[str]) -> dict[str, str]:
    folder.mkdir()
    for number, driver in enumerate(drivers):
        (folder / f"{number}.icd").write_bytes(os.fsencode(driver) + b"\n")
    return {"OCL_ICD_VENDORS": str(folder)}


def _probe(loader: str, chosen: dict[str, str]) -> tuple[str | None, bool]:
    """The loader's file, and whether it finds a device. A driver that hangs or crashes is left to the program."""
    words = [sys.executable, "-I", "-S", "-c", _PROBE, loader]
    try:
        done = subprocess.run(words, env=os.environ | chosen, capture_output=True, timeout=_PROBE_SECONDS)
        said, has_device = done.stdout, bool(done.returncode)
    except subprocess.TimeoutExpired as late:
        said, has_device = late.stdout or b"", True
    return os.fsdecode(said.partition(b"\0")[0]) or None, has_device
