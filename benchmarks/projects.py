"""Builds and times other projects' kernels, with the options that their host programs pass.

python benchmarks/projects.py [darktable] [silx] [hashcat] [-t TARGET]... [--keep FOLDER]
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import corpus
from stopwatch import User, span

import clwatch
from clwatch.views.times import describe

CONFIGURATIONS = Path(__file__).with_suffix("")
CORPORA = {"darktable": corpus.darktable, "silx": corpus.silx, "hashcat": corpus.hashcat}
# PoCL takes far longer over a file than the other compilers, so a CPU gets only files with launches.
ON_CPU = {
    "darktable": "atrous basic bilateral channelmixer colorspaces demosaic_ppg gaussian liquify lut3d sharpen",
    "hashcat": "m00000_a3-optimized m00400-pure",
}


def project(name: str, work: Path) -> Path:
    """A copy of the corpus, with our configuration."""
    for folder in (CORPORA[name](), CONFIGURATIONS / name):
        shutil.copytree(folder, work / name, dirs_exist_ok=True)
    return work / name


def chosen(root: Path, target: str) -> list[Path]:
    if target == "cpu" and root.name in ON_CPU:
        return [root / f"{stem}.cl" for stem in ON_CPU[root.name].split()]
    return [root]


def summarise(root: Path, target: str) -> bool:
    began = time.perf_counter()
    outcome = clwatch.build(chosen(root, target), targets=[target])
    kernels = [(name, kernel) for result in outcome for name, kernel in result.kernels.items()]
    print(
        f"{root.name} for {target}: {sum(result.ok for result in outcome)} of {len(outcome)} programs, "
        f"{len(kernels)} kernels, in {span(time.perf_counter() - began)}"
    )
    for name, kernel in kernels:
        for label, timing in kernel.timings.items():
            print(f"  {name} ({label}): {describe(timing)}")
    errors = [found for result in outcome for found in result.diagnostics if found.severity == "error"]
    for fault in (*outcome.problems, *errors):
        print(f"  error: {fault.message}")
    sys.stdout.flush()
    return outcome.ok


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROJECT", help="default: all")
    parser.add_argument("-t", "--target", action="append", help="default: gfx1100 and cpu")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the configured copies there")
    given = parser.parse_args()
    if unknown := set(given.names) - set(CORPORA):
        parser.error(f"no project {unknown.pop()}; there are {', '.join(CORPORA)}")
    with tempfile.TemporaryDirectory() as work, User(Path(work, "home")) as user:
        os.environ.update(user.own)  # a daemon with an empty store
        roots = [project(name, given.keep or Path(work)) for name in given.names or CORPORA]
        passed = [summarise(root, target) for root in roots for target in given.target or ("gfx1100", "cpu")]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
