"""The variables that the command runs with."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import platformdirs

from clwatch.protocol.errors import UnavailableError

# A library that finds its binary in a cache never shows the source.
_CACHES_OFF = {"PYOPENCL_NO_CACHE": "1", "OPENCV_OPENCL_CACHE_ENABLE": "0", "SYCL_CACHE_PERSISTENT": "0"}
_CACHE_PATHS = ("VIENNACL_CACHE_PATH", "CLFFT_CACHE_PATH")
_CACHING_PROGRAMS = ("darktable", "hashcat")  # they have no switch, and keep binaries under XDG_CACHE_HOME


def environment(command: Sequence[str], scratch: Path, address: str) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name not in _CACHE_PATHS}
    variables |= _CACHES_OFF | _recorder_variables(scratch) | {"CLWATCH_CAPTURE": address}
    if any(os.path.basename(word).startswith(_CACHING_PROGRAMS) for word in command):
        variables.setdefault("POCL_CACHE_DIR", f"{platformdirs.user_cache_dir('pocl')}/kcache")
        variables["XDG_CACHE_HOME"] = str(scratch)
    return variables


def _recorder_variables(scratch: Path) -> dict[str, str]:
    """The toolchain and the drivers are the daemon's business, and the client may not import it."""
    words = ["recorder", str(Path(__file__).with_name("recorder")), str(scratch)]
    done = subprocess.run(
        [sys.executable, "-P", "-m", "clwatchd", *words],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
    )
    if done.returncode:
        raise UnavailableError("the recorder could not be set up, so the command was not run")
    return dict(json.loads(done.stdout))
