"""Fills Python's bytecode cache, which a confined worker cannot write.

pip does so when it installs a wheel. After an editable install, or uv's, every worker would compile its modules anew.
"""

import compileall
import os
import re
import sys
from importlib.util import cache_from_source, find_spec

_OWN = ("clwatch", "clwatchd")
_LIBRARIES = ("numpy", "pyopencl", "pytools", "elftools", "yaml")
_UNUSED = re.compile(r"/numpy/(.*/)?(tests|distutils|f2py)/")


def fill_cache() -> None:
    for name in () if sys.dont_write_bytecode else (*_OWN, *_LIBRARIES):
        if (spec := find_spec(name)) and spec.origin:
            folder = os.path.dirname(spec.origin)
            done = name in _LIBRARIES and os.path.exists(cache_from_source(spec.origin))
            if not done and os.access(folder, os.W_OK):
                compileall.compile_dir(folder, quiet=2, rx=_UNUSED)
