"""The table that is printed for a build or a save."""

import os
from collections import Counter
from collections.abc import Iterator

from clwatch.protocol import timing
from clwatch.protocol.report import Kernel
from clwatch.results import Outcome, Result
from clwatch.views import words
from clwatch.views.grid import grid

_HEADINGS = ("kernel", "target", "registers", "spills", "occupancy", "time", "change")


def table(outcome: Outcome, *, hosts: bool) -> list[str]:
    """A kernel's rows for all targets and hosts stand together, under its program."""
    programs: dict[str, dict[str, list[tuple[str, ...]]]] = {}
    for result in outcome:
        report = result.report
        is_file = report.program == report.source
        title = words.short_path(f"{report.root}/{report.source}") if is_file else report.program
        target = f"{report.host}/{report.slot.label}" if hosts else report.slot.label
        kernels = programs.setdefault(title, {})
        for name, kernel in result.kernels.items():
            kernels.setdefault(name, []).extend(_rows(name, target, kernel, result))
        if not result.kernels:
            state = report.missing.get("kernels", "") if result.ok else "failed"
            kernels.setdefault("", []).append((f"  {words.UNKNOWN}", target, "", "", "", "", state))
    rows = [row for kernels in programs.values() for rows in kernels.values() for row in rows]
    lines = iter(grid([_HEADINGS, *rows], right=(2, 3, 4, 5)))
    printed = [next(lines)] if rows else []
    for title, kernels in programs.items():
        printed += [title, *(next(lines) for rows in kernels.values() for _ in rows)]
    return printed


def _rows(name: str, target: str, kernel: Kernel, result: Result) -> Iterator[tuple[str, ...]]:
    figures = (words.registers(kernel), words.spills(kernel), words.occupancy(kernel))
    change = words.change(kernel)
    launches = [
        (launch, timing.time_text(found), _verdict(found)) for launch, found in kernel.timings.items()
    ]
    launches += ((launch, words.UNKNOWN, f"skipped: {why}") for launch, why in kernel.skipped.items())
    for launch, time, verdict in launches or [("default", words.UNKNOWN, "" if result.ok else "failed")]:
        label = name if launch == "default" else f"{name} ({launch})"
        yield (f"  {label}", target, *figures, time, "; ".join(filter(None, (verdict, change))))
        figures, change = ("", "", ""), ""


def _verdict(found: timing.Timing) -> str:
    return "; ".join((timing.verdict_text(found), *timing.remarks(found)))


def rankings(outcome: Outcome, *, hosts: bool) -> list[str]:
    """One table for each launch and device that has several variants or local sizes."""
    contests: dict[tuple[str, ...], dict[str, timing.Timing]] = {}
    for result in outcome:
        report = result.report
        for name, kernel in result.kernels.items():
            for label, found in kernel.timings.items():
                launch = found.launch or label
                contest = (name, launch, words.origin([result], hosts=hosts), report.root, report.program)
                entrant = " ".join(
                    filter(None, (report.slot.variant, label.removeprefix(launch).lstrip("@ ")))
                )
                contests.setdefault(contest, {})[entrant] = found
    lines = []
    for (name, launch, device, *_), timings in contests.items():
        if len(timings) > 1:
            lines.append(f"{name}{'' if launch == 'default' else f' ({launch})'} on {device}, fastest first")
            lines += grid([_place(place) for place in timing.rank(timings)], right=(0, 2))
    return lines


def _place(place: timing.Place[str]) -> tuple[str, ...]:
    number = f"  {'=' * place.tied}{place.place}" if place.place else words.UNKNOWN
    relative = f"{place.relative:.2f}x" if place.relative else str(place.timing.wrong or "")
    return number, place.label, timing.time_text(place.timing), relative


def gaps(outcome: Outcome, *, hosts: bool) -> list[str]:
    """Why artifacts are missing, each reason once."""
    reasons: dict[tuple[str, str], list[Result]] = {}
    for result in outcome:
        for artifact, why in result.report.missing.items():
            if artifact in ("il", "isa", "binary", "baseline"):
                reasons.setdefault((artifact, why), []).append(result)
    return [f"no {what}: {why} [{words.origin(them, hosts=hosts)}]" for (what, why), them in reasons.items()]


def footer(outcome: Outcome) -> str:
    counts = Counter("built" if result.ok else "failed" for result in outcome)
    folders = [result.folder for result in outcome if result.folder]
    where = f"; results in {words.short_path(os.path.commonpath(folders))}" if folders else ""
    return ", ".join(f"{count} {state}" for state, count in sorted(counts.items())) + where
