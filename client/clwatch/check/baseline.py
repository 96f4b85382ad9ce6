"""The baseline file: figures and times that a project commits, for later builds to be held to."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec

from clwatch.atomic import replace_file
from clwatch.check.verdicts import Subject
from clwatch.figures import figures
from clwatch.protocol.budget import Count
from clwatch.protocol.errors import UsageError, check_format
from clwatch.protocol.record import Table
from clwatch.sources.files import Disk

NAME = "clwatch-baseline.json"
FORMAT: Literal[1] = 1

Gated = Literal[
    "vector_registers", "accumulation_registers", "spill_bytes", "scratch_bytes", "local_bytes", "occupancy"
]
GATED: tuple[Gated, ...] = get_args(Gated)
"""Instruction counts and scalar registers move with nearly every edit, so only a budget holds them."""

Nanoseconds = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
Key = tuple[str, str, str, str]


class Time(Table):
    median_ns: Nanoseconds
    high_ns: Nanoseconds
    """The upper end of its interval."""
    global_sizes: tuple[tuple[int, ...], ...]


class Entry(Table):
    program: str
    kernel: str
    target: str
    """With its variant."""
    compiler: str
    figures: dict[Gated, Count]
    device: str = ""
    """The model of a live target: `cpu` is another thing on another machine."""
    code_sha256: str | None = None
    times: dict[str, Time] = {}

    @property
    def key(self) -> Key:
        return self.program, self.kernel, self.target, self.device


class Baseline(Table):
    format: Literal[1]
    kernels: tuple[Entry, ...]


def entry_of(one: Subject) -> Entry:
    report, known = one.report, figures(one.kernel)
    times = {
        launch: Time(
            found.median_ns,
            found.interval_ns[1] if found.interval_ns else found.median_ns,
            tuple(step.global_size for step in found.steps),
        )
        for launch, found in one.kernel.timings.items()
    }
    return Entry(
        *(report.program, one.name, report.slot.label, report.compiler),
        figures={figure: known[figure] for figure in GATED if figure in known},
        device=one.targets.device(report.target) or "",
        code_sha256=one.kernel.code_sha256 if times else None,
        times=times,
    )


def read(path: Path) -> dict[Key, Entry]:
    again = "mend it, or remove it and run `clwatch check --save`"
    try:
        data = json.loads(Disk(Path(), None).read(str(path)).decode("utf-8-sig"))
        check_format(data, FORMAT, path)
        listed = msgspec.convert(data, Baseline).kernels
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 (perhaps UTF-16 or Latin-1); save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}; {again}") from None
    entries: dict[Key, Entry] = {}
    for entry in listed:
        if entries.setdefault(entry.key, entry) != entry:
            raise UsageError(f"{path}: {entry.kernel} for {entry.target} is there twice; {again}")
    return entries


def save(path: Path, new: Iterable[Entry], keeps: Callable[[Entry], bool], *, timed: bool) -> int:
    """Returns how many entries the file has. Of the old ones, those stay that `keeps` says so of."""
    old = read(path) if path.exists() else {}
    entries = {key: entry for key, entry in old.items() if keeps(entry)}
    for entry in new:
        if not timed and (was := old.get(entry.key)):  # the times stay with the code that they are of
            entry = msgspec.structs.replace(entry, times=was.times, code_sha256=was.code_sha256)
        entries[entry.key] = entry
    content = msgspec.json.encode(Baseline(FORMAT, tuple(entries[key] for key in sorted(entries))))
    replace_file(path, msgspec.json.format(content, indent=2) + b"\n")
    return len(entries)
