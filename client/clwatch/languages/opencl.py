"""OpenCL C and C++ for OpenCL."""

import re

from msgspec.structs import replace

from clwatch.languages.language import Language

# hashcat's KERNEL_FQ counts, since kernels may be declared through a macro.
_KERNEL = re.compile(
    rb"kernel(?:(?<!\wkernel)|(?<=\b__kernel))[\s\\]+[A-Za-z_]|KERNEL(?:_FQ)?\b(?=[\s\\]*[A-Za-z_(])"
)


def _cpp_options(options: tuple[str, ...]) -> tuple[str, ...]:
    """A project's -cl-std is for its OpenCL C files. Its C++ files get the C++ that goes with that version."""
    versions = [option for option in options if option.startswith("-cl-std=")]
    version = "".join(versions[-1:]).upper()
    if "++" in version:
        return options
    cpp = "-cl-std=CLC++2021" if version.endswith("CL3.0") else "-cl-std=CLC++"
    return (*(option for option in options if option not in versions), cpp)


C = Language(
    "opencl",
    "OpenCL C",
    (".cl", ".opencl"),
    api="OpenCL",
    header_suffixes=(".h", ".hh", ".hpp", ".clh", ".hcl", ".inc", ".inl", ".def"),
    kernel=_KERNEL,
    kernel_words=(b"kernel", b"__kernel", b"kernel_exec", b"__kernel_exec"),
    sample=b"kernel void test(global float *x) { x[get_global_id(0)] = sqrt(x[0]); }\n",
)
CPP = replace(C, name="clcpp", title="C++ for OpenCL", suffixes=(".clcpp",), options=_cpp_options)
