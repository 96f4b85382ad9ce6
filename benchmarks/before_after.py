"""The same saves through several checkouts, in turns, so that the machine's drift favours none.

python benchmarks/before_after.py [--saves N] [--gpu] CHECKOUT...        each has its own .venv
"""

import argparse
import shutil
import statistics
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import corpus
from stopwatch import (
    User,
    complete,
    edited,
    has_isa,
    kernels_of,
    rest,
    save,
    small_copy,
    span,
    timed,
    watching,
)
from timing_kernel_tuner import CONFIG, has_verdict


def small(user, work, target):
    source = small_copy(work, target)
    source.with_name("clwatch.toml").write_text(CONFIG)
    folder, text = watching(user, work, source, target, run=True), source.read_text()
    while target in ("cpu", "gpu"):
        times = save(source, edited(text, "saxpy"), folder, has_verdict, complete)
        yield dict(
            zip(
                (f"Small kernel, {folder.name}, to its time and verdict", "The same, complete"),
                times,
                strict=True,
            )
        )
    while True:
        (fresh,) = save(source, edited(text, "saxpy"), folder, complete)
        rest(user)
        yield {f"Small kernel, {target}, complete": fresh, "Undo": save(source, text, folder, complete)[0]}


def command(user, work):
    source = small_copy(work, "command")
    while True:
        source.write_text(edited(source.read_text(), "saxpy"))
        took = timed(lambda: user.run("build", source, "-t", "gfx1100", "-o", work / "out"))
        yield {"`clwatch build` of a small edited kernel": took}


def large(user, work):
    source = Path(shutil.copytree(corpus.darktable(), work / "darktable")) / "basic.cl"
    folder, text = watching(user, work, source, "gfx1100"), source.read_text()
    for kernel in kernels_of(text)[::4]:
        times = save(source, text := edited(text, kernel), folder, has_isa(kernel), complete)
        yield dict(zip(("One kernel of `basic.cl`, to its ISA", "The same, to the end"), times, strict=True))


def tree(user, work):
    for turn in range(3):  # another folder is another project, so nothing is cached
        build = (
            "build",
            shutil.copytree(corpus.darktable(), work / f"tree{turn}"),
            "-t",
            "gfx1100",
            "-o",
            work / "out",
        )
        cold, *again = (timed(lambda build=build: user.run(*build)) for _ in range(4))
        yield {"darktable for gfx1100, uncached": cold, "The same, unchanged": statistics.median(again)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", type=Path)
    parser.add_argument("--saves", type=int, default=25)
    parser.add_argument("--gpu", action="store_true", help="time only a small kernel on the GPU")
    given = parser.parse_args()
    print(f"| Case | {' | '.join(one.resolve().name for one in given.checkouts)} |")
    print("|---" * (len(given.checkouts) + 1) + "|")
    for checkout in given.checkouts:  # as an install does
        python = checkout / ".venv/bin/python"
        subprocess.run(
            [python, "-m", "compileall", "-q", checkout / "client", checkout / "daemon"], check=True
        )
    usual = ((small, "gfx1100"), (small, "cpu"), (command,), (large,), (tree,))
    for case, *words in [(small, "gpu")] if given.gpu else usual:
        with ExitStack() as held:
            sides, times = [], defaultdict(lambda: defaultdict(list))
            for checkout in given.checkouts:
                work = Path(held.enter_context(tempfile.TemporaryDirectory()))
                user = held.enter_context(User(work / "home"))
                user.bin = checkout.resolve() / ".venv/bin"
                sides.append((user, case(user, work, *words)))
            for turn in range(given.saves):
                for index in ((turn + step) % len(sides) for step in range(len(sides))):
                    user, saves = sides[index]
                    for row, seconds in next(saves, {}).items():
                        times[row][index].append(seconds)
                        rest(user)
        for row, found in times.items():
            medians = (span(statistics.median(found[index])) for index in range(len(sides)))
            print(f"| {row} | {' | '.join(medians)} |", flush=True)


if __name__ == "__main__":
    main()
