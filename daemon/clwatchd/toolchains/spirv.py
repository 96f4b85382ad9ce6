"""Finds the compiler of the `spirv` target."""

from clwatchd.toolchains import embedded
from clwatchd.toolchains.toolchain import Backend, Toolchain


def locate() -> list[Toolchain]:
    """Never the host's: clang and llvm-spirv must be of one release, and hosts seldom have both."""
    prefix = embedded.installed()
    return [Toolchain("spirv", f"{prefix}/bin/clang{embedded.LLVM_SUFFIX}", "embedded")] if prefix else []


BACKEND = Backend(
    name="spirv",
    compiler="spirv:Translator",
    api="OpenCL",
    outputs=("binary",),
    locate=locate,
    install="the embedded toolchain: run `clwatchd toolchain install`",
    claims=lambda name: name in ("spirv", "spir-v"),
    embedded=True,
)
