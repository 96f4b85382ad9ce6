"""Finds the host's clang, and libclc, which has OpenCL's built-in functions for it."""

import glob
import os
import shutil

INSTALL = "clang and libclc of one release (Debian: `apt-get install clang-22 libclc-22`)"
_NEWEST, _OLDEST = 40, 18  # before 18, clang linked no built-ins into IR that it was given
_LIBCLC = ("/usr/lib/clc", "/usr/lib64/clc", "/usr/share/clc", "/usr/local/share/clc")


def clang() -> str | None:
    """The newest: only a newer clang reads the libclc of another release."""
    names = [*(f"clang-{release}" for release in range(_NEWEST, _OLDEST - 1, -1)), "clang"]
    return next((os.path.realpath(path) for path in map(shutil.which, names) if path), None)


def library(name: str) -> str | None:
    return next(filter(os.path.isfile, (f"{folder}/{name}" for folder in _LIBCLC)), None)


def readable(program: str) -> tuple[str, ...]:
    """The program, with the libraries and headers beside it."""
    prefix = glob.escape(os.path.dirname(os.path.dirname(program)))
    return (program, *glob.glob(f"{prefix}/lib"), *glob.glob(f"{prefix}/lib64"))
