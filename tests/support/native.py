"""CPU kernels that make system calls."""

import psutil

from support.user import write

PRELUDE = r"""
long call(long number, long a, long b, long c, long d, long e, long f) {
    long result;
    __asm__ volatile("mov %5, %%r10; mov %6, %%r8; mov %7, %%r9; syscall" : "=a"(result)
        : "a"(number), "D"(a), "S"(b), "d"(c), "m"(d), "m"(e), "m"(f) : "rcx", "r8", "r9", "r10", "r11", "memory");
    return result;
}
#define CALL6(number, a, b, c, d, e, f, ...) call(number, (long)(a), (long)(b), (long)(c), (long)(d), e, f)
#define CALL(...) CALL6(__VA_ARGS__, 0, 0, 0, 0, 0, 0)
"""

LAUNCH = 'targets = ["cpu"]\n[[programs."k.cl".launch]]\nkernel = "k"\nglobal = [1]\nbudget_ms = 1\n'


def project(folder, body, head=""):
    return write(folder, {"k.cl": f"{PRELUDE}{head}kernel void k() {{\n{body}\n}}\n", "clwatch.toml": LAUNCH})


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
