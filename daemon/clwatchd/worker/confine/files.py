"""Which files a worker may open, enforced by Landlock.

Landlock can only allow, and allows a folder with all that is in it. So a folder that holds more than a
toolchain is never allowed itself, only parts of it.
"""

import contextlib
import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from landlock import FSAccess, LandlockError, Ruleset, landlock_abi_version

import clwatch.protocol
import clwatchd
from clwatchd.toolchains import embedded
from clwatchd.toolchains.toolchain import Toolchain

_SYSTEM = (
    *("/usr/lib", "/usr/lib64", "/usr/libexec", "/usr/bin", "/lib", "/lib64", "/bin"),
    *("/usr/local/lib", "/usr/local/lib64", "/nix/store", "/etc/ld.so.cache"),
    *("/usr/share/pocl", "/usr/share/clc", "/usr/local/share/pocl", "/usr/local/share/clc"),
)
_FACTS = (
    *("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu", "/sys/devices/system/node"),
    *("/sys/kernel/mm/hugepages", "/sys/fs/cgroup/cgroup.controllers", "/dev/urandom", "/dev/zero"),
)
_PROGRAMS = ("ld", "objdump", "llvm-objdump", "llvm-dis", "spirv-dis")  # which back ends look for on the PATH
_PREFIX_PARTS = ("lib", "lib64", "llvm", "amdgcn", "*.so", "*.so.*")
_MIXED = ("/etc", "/opt", "/srv", "/tmp", "/var/lib", "/usr/share", "/usr/local/share", "~/.local/share")
"""A folder that is or contains one of these, as a home does, holds more than a toolchain."""
_RENAME_ABI = 2  # before it, Landlock refuses every rename between folders, which compilers rely on


def restrict(toolchain: Toolchain, scratch: Path, hidden: tuple[str, ...]) -> str | None:
    """Says why, if it cannot."""
    try:
        if landlock_abi_version() < _RENAME_ABI:
            return "this kernel's Landlock is too old; it takes Linux 5.19 or later"
        rules = Ruleset()
    except LandlockError as error:
        return (
            f"the kernel refuses Landlock ({error.args[1]}); it takes Linux 5.19 or later "
            "with `landlock` in its `lsm=` list, and no container policy against it"
        )
    read = FSAccess.READ_FILE | FSAccess.READ_DIR
    device = FSAccess.all_file() & ~FSAccess.EXECUTE

    def allow(paths: Iterable[str | Path], access: FSAccess) -> None:
        for path in paths:
            with contextlib.suppress(OSError):  # absent, or closed to this user anyway
                rules.allow(path, rules=access if os.path.isdir(path) else access & FSAccess.all_file())

    withheld = [_real(path) for path in hidden]
    mixed = [_real(os.path.expanduser(path)) for path in _MIXED]
    for path in dict.fromkeys(map(_real, filter(os.path.isabs, _needed(toolchain)))):
        for part in _toolchain_parts(path, mixed):
            allow(_without(part, withheld), read | FSAccess.EXECUTE)
    allow((*clwatch.__path__, *clwatchd.__path__), read)
    # /proc makes a new inode, which no rule would know, for an entry that nobody holds open.
    for own in ("/proc/self", "/proc/self/task"):
        os.open(own, os.O_PATH)
    allow(("/proc/self", *_FACTS, *_cpuset()), read)
    allow(["/dev/null"], device)
    allow(_matches(toolchain.devices.facts), read)
    allow(toolchain.devices.listed, FSAccess.READ_DIR)
    allow(_matches(toolchain.devices.files), device)
    never = FSAccess.EXECUTE | FSAccess.MAKE_CHAR | FSAccess.MAKE_BLOCK | FSAccess.MAKE_SOCK
    rules.allow(scratch, rules=FSAccess.all() & ~never)
    rules.apply()
    return None


def _needed(toolchain: Toolchain) -> Iterator[str]:
    yield from (*_SYSTEM, toolchain.location, *toolchain.readable, str(embedded.prefix()))
    yield from (*sys.path, f"{sys.base_prefix}/lib", f"{sys.base_prefix}/lib64")
    yield from (sys.executable, f"{sys.prefix}/pyvenv.cfg")
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        yield from os.environ.get(name, "").split(":")
    for file in ("/etc/ld.so.conf", *glob.glob("/etc/ld.so.conf.d/*.conf")):
        with contextlib.suppress(OSError):
            yield from os.fsdecode(Path(file).read_bytes()).splitlines()
    for program in filter(None, map(shutil.which, _PROGRAMS)):
        yield from (program, f"{_real(program).parent.parent}/lib")


def _toolchain_parts(path: Path, mixed: list[Path]) -> Iterable[Path]:
    if path.parent != Path("/home") and not any(folder.is_relative_to(path) for folder in mixed):
        return [path]
    parts = (part for pattern in _PREFIX_PARTS for part in path.glob(pattern))
    return [real for real in map(_real, parts) if not any(folder.is_relative_to(real) for folder in mixed)]


def _without(path: Path, withheld: list[Path]) -> Iterator[Path]:
    """Paths that together cover all of `path` but the withheld folders in it."""
    if not any(folder.is_relative_to(path) for folder in withheld):
        yield path
    elif path not in withheld:
        with contextlib.suppress(OSError):
            for entry in path.iterdir():
                if not entry.is_symlink():
                    yield from _without(entry, withheld)


def _cpuset() -> list[str]:
    """The files from which PoCL learns how many of the cores are this service's or container's."""
    try:
        group = glob.escape(Path("/proc/self/cpuset").read_text().strip())
    except OSError:
        return []
    return _matches(f"/sys/fs/cgroup{hierarchy}{group}/cpuset.*" for hierarchy in ("", "/cpuset"))


def _matches(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in glob.glob(pattern)]


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))
