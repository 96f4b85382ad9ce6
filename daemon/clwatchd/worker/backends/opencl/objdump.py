"""Disassembles a CPU driver's object with the embedded toolchain's objdump, or else the host's."""

import tempfile
from pathlib import Path

from clwatchd.toolchains.embedded import find_tool
from clwatchd.worker.analysis import native
from clwatchd.worker.backends import tool
from clwatchd.worker.backends.interface import UnreadableError


def program() -> Path | None:
    return find_tool("llvm-objdump") or find_tool("objdump")


def rows(data: bytes, cpu: native.Cpu, section: str) -> list[native.Row]:
    if not (objdump := program()):
        raise UnreadableError("there is no disassembler; install binutils")
    with tempfile.NamedTemporaryFile() as file:
        file.write(data)
        file.flush()
        syntax = ("-M", "intel") if cpu == "x86" else ()
        done = tool.run(objdump, "-d", "-w", "-j", section, *syntax, file.name)
    if not done.ok:
        raise UnreadableError(f"{objdump.name} failed: {done.log.replace(file.name, 'the object').strip()}")
    return native.parse_objdump(cpu, done.output.decode(errors="replace"))
