"""Runs clang as an OpenCL compiler, for the targets that have no library of their own to load.

It takes two runs. In between, the IR is made a whole program, as a driver would make it.
"""

import functools
import re
from collections.abc import Callable, Sequence

from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.record import Record
from clwatch.protocol.target import Target
from clwatchd.toolchains.libclc import INSTALL
from clwatchd.worker.analysis import llvm_ir
from clwatchd.worker.backends import clang_options, tool
from clwatchd.worker.backends.interface import Build, Compiled
from clwatchd.worker.unit import Unit

NO_OVERLOAD_FITS = re.compile(
    r"error: (no matching function|too (few|many) arguments to func|passing '|call to ')"
)
"""Unless clang reads all of `opencl-c.h`, a program's own overload of a built-in hides the standard ones."""

# clang 21 and later move each kernel's body into a twin, which other kernels can call.
_TWIN = "__clang_ocl_kern_imp_"
# A variable in IR. No linker follows, so it would be read as zeros.
_UNDEFINED = re.compile(rb"(?m)^@(\S+) = external ")
_TWIN_ATTRIBUTES = re.compile(rb"(\n%b@%b.*?\) [\w ]*)#(\d+)" % (llvm_ir.DEFINE, _TWIN.encode()))


class Machine(Record):
    """What clang must know of a target."""

    arguments: tuple[str, ...]
    """For both runs."""
    front_end: tuple[str, ...]
    output: tuple[str, ...]
    libraries: tuple[str, ...] = ()
    """Bitcode with the built-in functions."""
    completed: Callable[[bytes], bytes] = bytes
    """Fits the IR to the target, before it is optimised."""


class Translated(Record):
    build: Build
    """An error, or else a start: the log, and each kernel's signature and place."""
    code: bytes = b""


@functools.cache
def version(program: str) -> str:
    match = re.search(rb"clang version ([\d.]+)", tool.run(program, "--version").output)
    if not match:
        raise UnavailableError(f"{program} does not run; reinstall it")
    return match[1].decode()


def generate(program: str, machine: Machine, ir: bytes, unit: Unit) -> tool.Outcome:
    """Assembly, from IR that `translate` has optimised already."""
    passes = ("-Xclang", "-disable-llvm-passes")
    return tool.run(*_command(program, machine, unit), *passes, "-S", "-x", "ir", "-", stdin=ir)


def check(program: str, machine: Machine, target: Target) -> None:
    """A clang that does not fit its libraries must not be taken for a fault in the user's source."""
    source = b"kernel void k(global float *x) { x[get_global_id(0)] = 1; }"
    made = translate(program, machine, Unit(target, "opencl", "k.cl", source, (), ()))
    if made.build.status == "error" or b"get_global_id" in made.code:
        reason = made.build.log.partition("\n")[0] or "it links no built-in functions"
        raise UnavailableError(f"{program} cannot build for {target.name} ({reason}); install {INSTALL}")


def translate(program: str, machine: Machine, unit: Unit) -> Translated:
    try:
        common = _command(program, machine, unit)
    except clang_options.OptionError as error:
        return Translated(Build("error", f"error: {error}\n"))
    parsed = _parsed(common, machine, unit)
    if not parsed.ok and NO_OVERLOAD_FITS.search(parsed.log):
        again = _parsed((*common, "-cl-no-stdinc", "-include", "opencl-c.h"), machine, unit)
        parsed = again if again.ok else parsed
    if not parsed.ok:
        return Translated(Build("error", parsed.log, added_options=machine.front_end))
    whole = machine.completed(_whole(parsed.output))
    lowered = tool.run(*common, *_linking(machine.libraries), *machine.output, "-x", "ir", "-", stdin=whole)
    log = parsed.log + lowered.log.replace(_TWIN, "")
    undefined = [llvm_ir.unquoted(name) for name in _UNDEFINED.findall(lowered.output)]
    log += "".join(f"error: undefined symbol: {name}\n" for name in undefined)
    if undefined or not lowered.ok:
        return Translated(Build("error", log, added_options=machine.front_end))
    kernels = {
        name: Compiled(kernel, None)
        for name, kernel in llvm_ir.kernels(parsed.output).items()
        if not name.startswith("_GLOBAL__sub_I")  # C++'s constructors, which the optimiser usually folds away
    }
    return Translated(Build("partial", log, kernels, added_options=machine.front_end), lowered.output)


def inlinable(attributes: bytes) -> bytes:
    return re.sub(rb" (?:noinline|optnone)\b", b"", attributes)


def _command(program: str, machine: Machine, unit: Unit) -> tuple[str, ...]:
    # -g would only add a `debug` mode that turns optimisation off further down.
    options = [option for option in clang_options.words(unit.options) if option != "-g"]
    return (
        *(program, "-fno-color-diagnostics", "-fno-crash-diagnostics", "-Qunused-arguments"),
        *(*machine.arguments, "-O3", *options),
        *("-gline-directives-only", "-fdebug-compilation-dir=.", "-fno-dwarf-directory-asm", "-o", "-"),
    )


def _parsed(command: Sequence[str], machine: Machine, unit: Unit) -> tool.Outcome:
    return tool.run(
        *(*command, *machine.front_end),
        *(f"-I{folder}" for folder in unit.include_dirs),
        *("-cl-kernel-arg-info", "-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes"),
        *("-x", "clcpp" if unit.language == "clcpp" else "cl", "-"),
        stdin=unit.text,
    )


def _linking(libraries: Sequence[str]) -> list[str]:
    flags = [
        flag for library in libraries for flag in ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", library)
    ]
    return [*flags, "-Wno-linker-warnings"]


def _whole(ir: bytes) -> bytes:
    """Only kernels can be called from outside, and no twin is left to be listed or counted."""
    ir = llvm_ir.internalized(ir)
    # With this mark, llvm-spirv takes the built-ins of C++ for OpenCL for unknown functions.
    ir = re.sub(rb"\n!opencl\.cxx\.version = .*", b"", ir)
    groups = dict(re.findall(rb"(?m)^attributes #(\d+) = (.*)$", ir))
    inlined = {}

    def regrouped(match: re.Match[bytes]) -> bytes:
        number = len(groups) + int(match[2])
        inlined[number] = inlinable(groups[match[2]])
        return b"%balwaysinline #%d" % (match[1], number)

    ir = _TWIN_ATTRIBUTES.sub(regrouped, ir)
    return ir + b"".join(b"attributes #%d = %b\n" % group for group in inlined.items())
