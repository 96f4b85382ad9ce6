"""The embedded toolchain: a pinned set of conda-forge packages, installed without root.

The folder counts as installed only once its marker is written, so an interrupted
download leaves nothing that is mistaken for a toolchain.
"""

import fcntl
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

import platformdirs

from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.record import digest

PACKAGES = (
    "pocl-cpu ==7.1",
    "rocm-comgr ==6.3.3",
    "ld_impl_linux-64 ==2.46.1",  # PoCL links every kernel
    "libllvm19 ==19.1.7",
    "clang-19 ==19.1.7",
    "llvm-tools-19 ==19.1.7",
    "llvm-spirv-19 ==19.1.13",
    "spirv-tools ==2024.3",
)
LLVM_SUFFIX = "-19"
_MARKER = "installed"


def prefix() -> Path:
    """Each set of pins has its own folder, so two releases can share a home."""
    return platformdirs.user_data_path("clwatch") / f"toolchain-{digest(PACKAGES, platform.machine())[:8]}"


def installed() -> Path | None:
    folder = prefix()
    return folder if (folder / _MARKER).exists() else None


def find_tool(name: str) -> Path | None:
    """One of the toolchain's programs, such as `llvm-objdump`, or else the host's.

    Ours comes first because it reads whatever an older LLVM wrote; the host's may be older than ours.
    """
    folder = installed()
    ours = [f"{folder}/bin/{name}{suffix}" for suffix in (LLVM_SUFFIX, "")] if folder else []
    found = next(filter(None, (shutil.which(path) for path in [*ours, name])), None)
    return Path(found) if found else None


def install(progress: Callable[[str], None]) -> Path:
    """Fetches the toolchain unless it is there. Safe to call from several processes at once."""
    import asyncio  # which every worker would pay for

    folder = prefix()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not installed():
                shutil.rmtree(folder, ignore_errors=True)
                progress(f"fetching the embedded toolchain from conda-forge into {folder}")
                asyncio.run(_fetch(folder, progress))
                (folder / _MARKER).write_text("\n".join(PACKAGES) + "\n")
    except Exception as error:  # rattler's errors share no base class
        reason = str(error).strip().partition("\n")[0]
        raise UnavailableError(
            f"cannot fetch the embedded toolchain: {reason}. "
            "Check the network and the disk, then run `clwatchd toolchain install`"
        ) from error
    return folder


async def _fetch(folder: Path, progress: Callable[[str], None]) -> None:
    import rattler
    from rattler.install import InstallerReporter

    # The packages are hard-linked into place, so the downloads need not outlive the install.
    downloads = folder.with_suffix(".downloads")
    records = await rattler.solve(
        ["conda-forge"],
        PACKAGES,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    sizes = {record.name.normalized: (record.size or 0) / 1e6 for record in records}

    class Reporter(InstallerReporter):
        def __init__(self) -> None:
            self.started: list[str] = []
            self.done = 0.0

        def on_populate_cache_start(self, operation: int, package_name: str) -> int:
            self.started.append(package_name)
            return len(self.started) - 1

        def on_populate_cache_complete(self, cache_entry: int) -> None:
            size = sizes.get(self.started[cache_entry], 0)
            self.done += size
            if size >= 1:
                progress(f"fetching the embedded toolchain: {self.done:.0f} of {sum(sizes.values()):.0f} MB")

    reporter = Reporter()  # type: ignore[abstract]  # the other callbacks have defaults
    await rattler.install(records, folder, cache_dir=downloads, show_progress=False, reporter=reporter)
    shutil.rmtree(downloads)
