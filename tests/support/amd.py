"""What the tests of the AMD back end share."""

from clwatchd.toolchains import amd
from support.worker import Worker

COPY = "kernel void k(global float *x) { x[get_global_id(0)] = x[0]; }"
CALLS = """
constant float table[] = {1, 5, 7, 9};
__attribute__((noinline)) float scaled(float x, int i) { return x * table[i]; }
kernel void k(global float *x, int n) {
    const int i = get_global_id(0);
    for (int j = 0; j < n && x[i] < 9; j++)
        x[i] = scaled(x[i], j);
}
"""


def embedded():
    return next(toolchain for toolchain in amd.locate() if toolchain.origin == "embedded")


def start(scratch):
    return Worker(embedded(), scratch)


def log(built):
    return built.files["build.log"].decode()


def errors(built):
    return [diagnostic for diagnostic in built.diagnostics if diagnostic.severity == "error"]
