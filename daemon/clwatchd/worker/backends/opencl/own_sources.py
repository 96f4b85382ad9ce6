"""The programs that clwatch itself runs on an OpenCL device: the helper kernels and the probe for types."""

from importlib import resources
from typing import Any

import numpy as np
from msgspec.structs import replace

from clwatch.languages import cltypes
from clwatch.protocol.target import Target
from clwatchd.worker.device import NUMBERS_PER_ITEM, Spacing
from clwatchd.worker.unit import Unit

_NAMES = {np.dtype(code): name for name, code in cltypes.SCALARS.items()}
_SAME_TYPE = """
#ifdef __cplusplus
#define CLWATCH_IS(a, b) __is_same(a, b)
#else
#define CLWATCH_IS(a, b) __builtin_types_compatible_p(a, b)
#endif
"""


def helpers(target: Target, scalar: Any, spacing: Spacing) -> Unit:
    file, defines = "harness.cl", {}
    if scalar is not None:
        bits, value = _NAMES[np.dtype(f"u{scalar.itemsize}")], "float" if scalar == "f2" else _NAMES[scalar]
        flags = {"FLOATING": scalar.kind == "f", "HALF": scalar == "f2", "DOUBLE": scalar == "f8"}
        flags |= {"DENSE": spacing == "dense", "PACKED": spacing == "packed", "CPU": target.kind == "cpu"}
        file, defines = "numbers.cl", {name: str(int(flag)) for name, flag in flags.items()}
        defines |= {"BITS": bits, "AS_BITS": f"as_{bits}", "VALUE": value, "AS_VALUE": f"as_{value}"}
        defines["SMALLEST"] = {2: "0x1p-14f", 4: "FLT_MIN"}.get(scalar.itemsize, "DBL_MIN")
        defines["EACH"] = str(NUMBERS_PER_ITEM)
    options = tuple(f"-D{name}={value}" for name, value in defines.items())
    return Unit(target, "opencl", file, resources.files(__package__).joinpath(file).read_bytes(), options, ())


def probe(source: Unit, expressions: list[str], types: list[str]) -> Unit:
    """The source with a kernel `clwatch_probe`, which writes out the expressions' values."""
    tests = dict.fromkeys(("half", "double", ""), "")
    for place, name in enumerate(types, 1):
        group = next(group for group in tests if name.startswith(group)) if name != "half" else ""
        tests[group] += f"CLWATCH_IS(t, {name}) ? {place} : "
    text = _SAME_TYPE
    for group, extension in (("half", "cl_khr_fp16"), ("double", "cl_khr_fp64")):
        text += f"#ifdef {extension}\n#pragma OPENCL EXTENSION {extension} : enable\n"
        text += f"#define CLWATCH_{group}(t) {tests[group]}\n#else\n#define CLWATCH_{group}(t)\n#endif\n"
    text += f"#define CLWATCH_TYPE(t) ({tests['']} CLWATCH_half(t) CLWATCH_double(t) 0)\n"
    body = "".join(f"answers[{index}] = {expression};\n" for index, expression in enumerate(expressions))
    text += f"kernel void clwatch_probe(global uint *answers) {{\n{body}}}\n"
    options = tuple(option for option in source.options if option != "-Werror")
    return replace(source, text=source.text + text.encode(), options=options)
