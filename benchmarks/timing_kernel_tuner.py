"""From a save to its timing: `clwatch.watch()` against running a Kernel Tuner script again.

python benchmarks/timing_kernel_tuner.py cpu|gpu [--python PYTHON_WITH_KERNEL_TUNER] [--saves 9]

Both get the same edits to the same kernel, in turns, with the same sizes and the same driver.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import clwatch

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.timing import toolchain

KERNEL = (Path(__file__).parent.parent / "examples/saxpy.cl").read_text()
CONFIG = """
[[programs."saxpy.cl".launch]]
kernel = "saxpy"
global = [1048576]
local = [256]
args = { y = { count = 1048576 }, x = { count = 1048576 }, a = 2.0, n = 1048576 }
"""
SCRIPT = """
import sys
sys.modules.update(torch=None, cupy=None)  # it would import them where they are installed, which takes seconds
import numpy as np
from kernel_tuner import tune_kernel
n = 1048576
y, x = np.random.default_rng(0).random((2, n), np.float32)
arguments = [y, x, np.float32(2), np.int32(n)]
choices = {"block_size_x": [256]}
results, _ = tune_kernel("saxpy", "saxpy.cl", n, arguments, choices, lang="OpenCL", quiet=True)
print(results[0]["time"] * 1e3)
"""


def edited(save):
    text = KERNEL.replace("mad(a, ", f"mad(a + {save + 1}.5f, ")
    assert text != KERNEL
    return text


def ours(watching, folder, save):
    started = time.perf_counter()
    (folder / "saxpy.cl").write_text(edited(save))
    outcome = next(watching)
    seconds = time.perf_counter() - started
    assert outcome.ok, outcome
    timing = outcome[0].kernels["saxpy"].timings["default"]
    assert timing.ratio, "the previous build was not timed"
    return seconds, timing.median_ns / 1e3


def theirs(python, folder, save):
    started = time.perf_counter()
    (folder / "saxpy.cl").write_text(edited(save))
    settings = os.environ | {"OCL_ICD_VENDORS": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}
    printed = subprocess.check_output([python, "-W", "ignore", "-c", SCRIPT], cwd=folder, env=settings)
    return time.perf_counter() - started, float(printed.split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("cpu", "gpu"))
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--saves", type=int, default=9)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project, peer, state, runtime = (Path(scratch, name) for name in ("project", "peer", "state", "run"))
        for folder in (project, peer, state, runtime):
            folder.mkdir(0o700)
        (peer / "driver.icd").write_text(toolchain(given.kind).location + "\n")
        (project / "clwatch.toml").write_text(CONFIG)
        (project / "saxpy.cl").write_text(KERNEL)
        os.environ.update(XDG_STATE_HOME=str(state), XDG_RUNTIME_DIR=str(runtime))  # a daemon of our own
        try:
            with closing(clwatch.watch(project, targets=[given.kind], out=Path(scratch, "out"))) as watching:
                print(next(watching)[0].report.compiler)
                # The first save of each fills its caches, and is left out.
                saves = range(given.saves + 1)
                rounds = [(ours(watching, project, n), theirs(given.python, peer, n)) for n in saves][1:]
        finally:
            subprocess.run([sys.executable, "-m", "clwatch", "stop"], capture_output=True)
    medians = []
    for name, results in zip(("clwatch", "Kernel Tuner"), zip(*rounds, strict=True), strict=True):
        seconds, kernel = map(statistics.median, zip(*results, strict=True))
        medians.append(seconds)
        print(f"{name}: {seconds * 1e3:.0f} ms from save to timing; it reads the kernel as {kernel:.0f} us")
    print(f"clwatch is {medians[1] / medians[0]:.1f}x as fast")


if __name__ == "__main__":
    main()
