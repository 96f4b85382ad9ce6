"""Finds the compiler of the `cypress` target."""

from clwatchd.toolchains import libclc
from clwatchd.toolchains.toolchain import Backend, Toolchain

LIBRARY = "cypress-r600--.bc"


def locate() -> list[Toolchain]:
    clang = libclc.library(LIBRARY) and libclc.clang()
    return [Toolchain("cypress", clang, "system", libclc.readable(clang))] if clang else []


BACKEND = Backend(
    "cypress",
    "cypress:Evergreen",
    ("opencl", "clcpp"),
    locate,
    libclc.INSTALL,
    lambda name: name == "cypress",
)
