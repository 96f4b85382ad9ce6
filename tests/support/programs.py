"""Programs that the tests of every back end build, and ways to look at what comes out."""

import subprocess
import sys

import numpy as np

from support.user import EXAMPLES

DATA = EXAMPLES.parent / "tests" / "data" / "nvidia"
SOURCES = {
    path.name: path.read_bytes()
    for path in [*EXAMPLES.glob("*.cl"), *EXAMPLES.glob("*.h"), *DATA.glob("*.cl")]
}
HEADER = "my dïr/sub/b ü.h"

_LAUNCH = """
import os, pathlib, sys
from clwatch.languages.binaries import SPIRV
from clwatchd.worker.backends.opencl import icd
library, folder, name, total, group = sys.argv[1:]
folder = pathlib.Path(folder)
icd.select(library, folder)
os.environ["XDG_CACHE_HOME"] = str(folder)
import numpy as np, pyopencl as cl
device = cl.get_platforms()[0].get_devices()[0]
context = cl.Context([device])
queue = cl.CommandQueue(context)
binary = (folder / "program.bin").read_bytes()
program = cl.Program(context, binary) if binary.startswith(SPIRV) else cl.Program(context, [device], [binary])
kernel = cl.Kernel(program.build(), name)
arrays = list(np.load(folder / "arguments.npz").values())
def argument(array):
    if array.dtype == bool:
        return cl.LocalMemory(array.size)
    return cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array) if array.ndim else array[()]
arguments = [argument(array) for array in arrays]
kernel(queue, *(tuple(map(int, size.split("x"))) for size in (total, group)), *arguments)
cl.enqueue_copy(queue, arrays[0], arguments[0])
np.save(folder / "result.npy", arrays[0])
"""


def nested(header):
    """A program in a folder with a space and accents in its name, whose innermost header is `header`."""
    return {
        "my dïr/k é.cl": '#include "sub/a.h"\nkernel void k(global int*p){\n p[0]=f(p[1])+V;\n}\n',
        "my dïr/sub/a.h": '// x\n#include "b ü.h"\n',
        HEADER: header,
    }


def places(built, severity):
    return [(d.file, d.line, d.column) for d in built.diagnostics if d.severity == severity]


def listing(built, kernel):
    return built.files[built.kernels[kernel].listing].decode()


def launch(library, folder, binary, kernel, total, group, *arguments):
    """Runs `binary` in a plain host program and returns the first buffer. Booleans stand for local memory."""
    (folder / "program.bin").write_bytes(binary)
    np.savez(folder / "arguments.npz", *arguments)
    subprocess.run([sys.executable, "-c", _LAUNCH, library, folder, kernel, total, group], check=True)
    return np.load(folder / "result.npy")
