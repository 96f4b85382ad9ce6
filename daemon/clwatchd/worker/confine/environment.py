"""The variables that a worker inherits. Removing one later is too late: it stays on the first stack."""

import os
import re

from clwatch.system.variables import driver_variables, is_secret

_FOR_PYTHON = re.compile(r"(PATH|HOME|LANG|XDG_DATA_HOME)\Z|LC_|PYTHON")


def inherited() -> dict[str, str]:
    """Those of Python and the drivers."""
    kept = {name: os.environ[name] for name in os.environ if _FOR_PYTHON.match(name) and not is_secret(name)}
    # Or numpy starts a thread, with its buffers, for each core.
    return kept | driver_variables() | {"OPENBLAS_NUM_THREADS": "1"}
