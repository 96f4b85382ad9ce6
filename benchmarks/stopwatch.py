"""Times a save from the editor's write to the file in the mirror, and prints the table's rows."""

import hashlib
import itertools
import os
import re
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from clwatch.protocol.report import Report

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from support.user import EXAMPLES, User

__all__ = ["EXAMPLES", "User"]

_POLL_SECONDS = 0.0005
_fresh = itertools.count(int(time.time()) % 10**6 * 1000)

Stage = Callable[[Report], bool]


def complete(report: Report) -> bool:
    assert report.status != "error", report.diagnostics
    return report.status == "ok"


def has_isa(kernel: str) -> Stage:
    return lambda report: (
        bool(kernel in report.kernels and report.kernels[kernel].listing) or complete(report)
    )


def has_registers(kernel: str) -> Stage:
    return lambda report: (
        bool(kernel in report.kernels and report.kernels[kernel].vector_registers) or complete(report)
    )


def small_copy(work: Path, name: str) -> Path:
    (work / name).mkdir()
    return Path(shutil.copy(EXAMPLES / "saxpy.cl", work / name))


def kernels_of(text: str) -> list[str]:
    return re.findall(r"kernel\s+void\s+(\w+)\s*\(", text)


def edited(text: str, kernel: str) -> str:
    """With a change to that kernel's code that no cache has seen."""
    line = f"\n  if (get_global_id(2) == {next(_fresh)}) return;"
    opening = rf"(void\s+{kernel}\s*\([^{{]*\{{)(\n  if \(get_global_id\(2\) == \d+\) return;)?"
    return re.sub(opening, lambda match: match[1] + line, text, count=1)


def save(source: Path, text: str, folder: Path, *stages: Stage) -> list[float]:
    """Seconds until the mirror's report first satisfied each stage. The report is written last."""
    wanted, times = hashlib.sha256(text.encode()).hexdigest(), {}
    seen = None
    began = time.perf_counter()
    source.write_text(text)
    while len(times) < len(stages):
        assert time.perf_counter() - began < 600, f"no result came to {folder}"
        try:
            stamp = (info := os.stat(folder / "report.json")).st_ino, info.st_mtime_ns
        except FileNotFoundError:
            stamp = None
        if stamp != seen:
            seen, now = stamp, time.perf_counter() - began
            report = msgspec.json.decode((folder / "report.json").read_bytes(), type=Report)
            if report.source_sha256 == wanted:
                times = {stage: now for stage in stages if stage(report)} | times
        time.sleep(_POLL_SECONDS)
    return [times[stage] for stage in stages]


def watching(user: User, work: Path, source: Path, target: str, *, run: bool = False) -> Path:
    """Starts `clwatch watch`, waits for its first result, and gives the result's folder."""
    user.start("watch", source, "-t", target, *["--no-run"] * (not run), "-o", work / "out")
    projects = work / "out/local" / source.parent.name / source.name
    while not (folders := list(projects.glob("*/report.json"))):
        time.sleep(0.05)
    save(source, source.read_text(), folders[0].parent, complete)
    rest(user)
    return folders[0].parent


def rest(user: User) -> None:
    """Until the daemon has nothing left to do, so that no side's work is in the other's time."""
    while (status := user.status())["running"] or status["queued"]:
        time.sleep(0.1)


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def span(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 10 else f"{seconds:.1f} s"


def versus(case: str, ours: list[float], peer: str, theirs: list[float], goal: float) -> None:
    mine, other = statistics.median(ours), statistics.median(theirs)
    met = "" if other / mine >= goal else ", **missed**"
    print(
        f"| {case} | {span(mine)} | {peer}: {span(other)} | {other / mine:.1f}x (goal {goal:g}x{met}) |",
        flush=True,
    )


def alone(case: str, value: str | list[float]) -> None:
    print(
        f"| {case} | {value if isinstance(value, str) else span(statistics.median(value))} | | |", flush=True
    )
