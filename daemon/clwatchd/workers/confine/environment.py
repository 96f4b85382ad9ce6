"""The variables that a worker inherits. Removing one later is too late: it stays on the first stack."""

import os
import re

_NEEDED = re.compile(
    r"(PATH|HOME|LANG|LD_LIBRARY_PATH|LD_PRELOAD|XDG_DATA_HOME|OverrideDefaultFP64Settings|DRI_PRIME)\Z"
    r"|LC_|PYTHON|OCL_|CL_CONFIG_|POCL_|HWLOC_|CUDA_|__NV_|AMD_|GPU_|HSA_|ROC[MR]?_|IGC_|NEO(_|Read)|ZE_|RUSTICL_"
)
_SECRET = re.compile(r"KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTH")


def inherited() -> dict[str, str]:
    """Those of Python, the dynamic linker and the drivers."""
    kept = {
        name: value for name, value in os.environ.items() if _NEEDED.match(name) and not _SECRET.search(name)
    }
    return kept | {"OPENBLAS_NUM_THREADS": "1"}  # or numpy starts a thread, with its buffers, for each core
