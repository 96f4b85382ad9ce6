"""A program that builds edited AMD assembly or IR for a live device's chip: a `Unit` in, a `Build` out."""

import sys
import tempfile
from pathlib import Path

import msgspec
from msgspec.structs import replace

from clwatch.languages.chips import amd_target
from clwatchd.toolchains import amd
from clwatchd.worker.backends.amd.compiler import AmdCompiler
from clwatchd.worker.backends.interface import Build
from clwatchd.worker.unit import Unit


def build(unit: Unit, scratch: Path) -> Build:
    own = amd_target(unit.target.description.lower())  # with the modes that the card is in, such as :xnack-
    for toolchain in amd.locate():
        compiler = AmdCompiler(toolchain, scratch)
        for target in compiler.targets():
            if own and target.name == own.name:
                *_, last = compiler.build(replace(unit, target=target))
                return Build(last.status, last.log, files=last.files)
    return Build("error", f"error: no assembler for {unit.target.description}; install {amd.INSTALL}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        result = build(msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Unit), Path(folder))
    sys.stdout.buffer.write(msgspec.msgpack.encode(result))
