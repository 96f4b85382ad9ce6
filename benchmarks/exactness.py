"""Proves that speed changes no answer: `python benchmarks/exactness.py [darktable] [silx]`.

Each program is built cold, then with a kernel edited, then from the cache, as the daemon builds it. Every
final result is held against a plain build: the whole file, all of clang's OpenCL header and the whole
device library. Exits with 1 if a byte of the assembly, binary, listings, figures or log differs.
"""

import multiprocessing
import sys
import tempfile
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import corpus

from support.amd import embedded
from support.building import Rig, differences, edited, plain_amd_build

CHIPS = ("gfx906", "gfx1030", "gfx1100")
CORPORA = {"darktable": corpus.darktable, "silx": corpus.silx}


def check(rig: Rig, plainly: Executor, scratch: str, chip: str, source: str, files: dict) -> Counter:
    counts: Counter = Counter()

    def compared(files: dict) -> list:
        inputs = rig.inputs(chip, files, [source])
        plain = plainly.submit(plain_amd_build, embedded(), scratch, inputs.recipe, files)
        stages = rig.stages(inputs)
        (cached,) = rig.stages(inputs)
        for result in (stages[-1], cached):
            if wrong := differences(result, plain.result()):
                print(f"{source} for {chip} differs in {', '.join(wrong)}", flush=True)
            counts.update({"final results": 1, "that differ": bool(wrong)})
        return stages

    cold = compared(files)[-1]
    counts.update({"programs": 1, "that build alone": cold.status == "ok", "kernels": len(cold.kernels)})
    if own := [(name, kernel.file) for name, kernel in cold.kernels.items() if kernel.file in files]:
        name, file = own[len(own) // 2]
        stages = compared(files | {file: edited(files[file], name)})
        first, final = stages[0], stages[-1]
        if len(first.kernels) < len(final.kernels):
            same = first.kernels[name].code_sha256 == final.kernels[name].code_sha256
            counts.update({"early results": 1, "with the final code": same})
    return counts


def main() -> int:
    wrong = 0
    with (
        tempfile.TemporaryDirectory() as work,
        tempfile.TemporaryDirectory() as scratch,
        Rig(embedded(), Path(work)) as rig,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as plainly,
    ):
        for name in sys.argv[1:] or CORPORA:
            folder = CORPORA[name]()
            paths = sorted(path for path in folder.rglob("*") if path.suffix in (".cl", ".h"))
            files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
            for chip in CHIPS:
                counts: Counter = Counter()
                for source in (source for source in files if source.endswith(".cl")):
                    counts.update(check(rig, plainly, scratch, chip, source, files))
                print(f"{name}, {chip}: {', '.join(f'{n} {what}' for what, n in counts.items())}", flush=True)
                wrong += counts["that differ"]
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
