"""The real CPU drivers that CI installs out of the other tests' sight."""

from pathlib import Path

import platformdirs
import pytest

RUSTICL = {"OCL_ICD_VENDORS": "/opt/rusticl/rusticl.icd", "RUSTICL_ENABLE": "llvmpipe", "LP_CL": "1"}


def intel():
    library = platformdirs.user_cache_path("clwatch-tests") / "intel-cpu/lib/intel-ocl-cpu/libintelocl.so"
    if not library.exists():
        pytest.skip("needs Intel's CPU runtime: run .ci/install-intel-cpu")
    return str(library)


def rusticl():
    """The variables that add it."""
    if not Path(RUSTICL["OCL_ICD_VENDORS"]).exists():
        pytest.skip("needs rusticl: .ci/run unpacks it")
    return RUSTICL
