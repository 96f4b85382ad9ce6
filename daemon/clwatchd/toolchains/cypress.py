"""Finds the compiler of the `cypress` target."""

from clwatchd.toolchains import libclc
from clwatchd.toolchains.toolchain import Backend, Toolchain

LIBRARY = "cypress-r600--.bc"


def locate() -> list[Toolchain]:
    clang = libclc.library(LIBRARY) and libclc.clang()
    return [Toolchain("cypress", clang, "system", libclc.readable(clang))] if clang else []


BACKEND = Backend(
    name="cypress",
    compiler="cypress:Evergreen",
    api="OpenCL",
    outputs=(),
    locate=locate,
    install=libclc.INSTALL,
    claims=lambda name: name == "cypress",
)
