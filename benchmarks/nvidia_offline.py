"""Shows that an `sm_*` target gives a live NVIDIA GPU's machine code: `python benchmarks/nvidia_offline.py`.

It builds darktable and silx for the GPU and for the offline target of its chip, with fast math and without.
Exits with 1 if a kernel's code, figures, arguments, place or source lines differ, or a program's messages.
"""

import os
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from projects import project
from stopwatch import User

import clwatch
from clwatch.results import Result

FAST_MATH = "-cl-fast-relaxed-math"
FIELDS = ("code_sha256", "vector_registers", "spill_bytes", "scratch_bytes", "local_bytes", "code_bytes")
FIELDS += ("required_work_group", "max_work_group", "arguments", "file", "line")
_HEADING = re.compile(r"\A; .*\n; .*\n")  # which names the target and says where the code is from


def differences(live: Result, offline: Result, kernel: str) -> list[str]:
    ours, theirs = offline.kernels.get(kernel), live.kernels.get(kernel)
    if not (ours and theirs and ours.code_sha256 and ours.listing and theirs.listing):
        return ["having code"]
    listings = {_HEADING.sub("", result.isa(kernel)) for result in (live, offline)}
    wrong = [field for field in FIELDS if getattr(ours, field) != getattr(theirs, field)]
    return wrong + ["listing"] * (len(listings) > 1)


def compare(root: Path, gpu: str, chip: str, options: str) -> bool:
    outcome = clwatch.build(root, targets=[gpu, chip], options=options, run=False)
    results = {(one.report.program, one.report.slot.variant, one.target): one for one in outcome}
    counts = Counter({"programs": 0, "that build": 0, "kernels": 0, "that differ": 0})
    same_messages = True
    for (program, variant, target), live in results.items():
        if target != gpu:
            continue
        offline = results[program, variant, chip]
        counts.update({"programs": 1, "that build": live.ok and offline.ok})
        if live.diagnostics != offline.diagnostics:
            print(f"  {program} differs in its messages")
            same_messages = False
        for kernel in sorted(live.kernels.keys() | offline.kernels.keys()):
            if wrong := differences(live, offline, kernel):
                print(f"  {kernel} in {program} differs in {', '.join(wrong)}")
            counts.update({"kernels": 1, "that differ": bool(wrong)})
    summary = ", ".join(f"{count} {what}" for what, count in counts.items())
    print(f"{root.name} {'with' if options else 'without'} fast math: {summary}", flush=True)
    return outcome.ok and same_messages and counts["kernels"] > 0 and not counts["that differ"]


def main() -> int:
    with tempfile.TemporaryDirectory() as work, User(Path(work, "home")) as user:
        os.environ.update(user.own)  # a daemon with an empty store
        targets = user.json("targets")["local"]["targets"]
        if not (
            gpus := [one["name"] for one in targets if (one["kind"], one["vendor"]) == ("gpu", "nvidia")]
        ):
            sys.exit("this needs an NVIDIA GPU")
        sample = "kernel void k(global int *p) { *p = 1; }"
        (live,) = clwatch.build(source=sample, targets=gpus[0], run=False)
        (offline,) = clwatch.build(source=sample, targets=live.kernels["k"].processor)
        for result in (live, offline):
            print(f"{result.target}: {result.report.compiler}")
        passed = []
        for name in ("darktable", "silx"):
            config = (root := project(name, Path(work))) / "clwatch.toml"
            config.write_text(re.sub(f" ?{FAST_MATH}", "", config.read_text()))
            passed += (compare(root, live.target, offline.target, options) for options in ("", FAST_MATH))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
