"""From a save to its timing in the mirror, against running a Kernel Tuner script again.

python benchmarks/timing_kernel_tuner.py cpu|gpu [--python PYTHON_WITH_KERNEL_TUNER] [--saves 9]

Both get the same edits to the same kernel, in turns, with the same sizes and the same driver.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import peers
from stopwatch import User, alone, complete, edited, rest, save, small_copy, versus, watching

from support.timing import toolchain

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
assert results[0]["time"] > 0
"""


def has_verdict(report):
    timing = report.kernels["saxpy"].timings.get("default") if report.kernels else None
    assert not timing or timing.ratio, "the previous build was not timed"
    return bool(timing)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("cpu", "gpu"))
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--saves", type=int, default=9)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, User((work := Path(scratch)) / "home") as user:
        source, copy = small_copy(work, "ours"), small_copy(work, "theirs")
        source.with_name("clwatch.toml").write_text(CONFIG)
        copy.with_name("driver.icd").write_text(toolchain(given.kind).location + "\n")
        settings = os.environ | {"OCL_ICD_VENDORS": str(copy.parent), "XDG_CACHE_HOME": str(work / "cache")}
        folder, rounds = watching(user, work, source, given.kind, run=True), []
        for _ in range(given.saves + 1):  # the first fills each side's caches, and is left out
            copy.write_text(text := edited(source.read_text(), "saxpy"))
            ours = save(source, text, folder, has_verdict, complete)
            rest(user)
            rounds.append((*ours, peers.seconds([given.python, "-c", SCRIPT], cwd=copy.parent, env=settings)))
    timed, whole, theirs = zip(*rounds[1:], strict=True)
    versus(f"Small kernel, {folder.name}, to its time and verdict", timed, "Kernel Tuner", theirs, 2)
    alone("The same, to the complete result", whole)


if __name__ == "__main__":
    main()
