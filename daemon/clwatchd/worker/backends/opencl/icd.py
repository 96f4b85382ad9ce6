"""Chooses the driver that the ICD loader shows."""

import os
from pathlib import Path


def select(library: str, scratch: Path) -> None:
    """Makes this process's loader see that driver alone. Every loader understands a folder."""
    folder = scratch / "vendors"
    folder.mkdir(exist_ok=True)
    (folder / "driver.icd").write_bytes(os.fsencode(library) + b"\n")
    os.environ["OCL_ICD_VENDORS"] = str(folder)
    # pyopencl's own loader adds the drivers under PYOPENCL_HOME.
    for name in ("OCL_ICD_FILENAMES", "PYOPENCL_HOME", "OPENCL_LAYERS"):
        os.environ.pop(name, None)
