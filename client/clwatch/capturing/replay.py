"""Reads from a build of the project whether each launch gave the program's own output."""

import re
from collections.abc import Iterable
from typing import get_args

from clwatch.capturing.summary import Replay
from clwatch.protocol.record import Record
from clwatch.protocol.report import Report


class Replayed(Record):
    state: Replay = "unchecked"
    detail: str | None = None
    varying: frozenset[str] = frozenset()


def replayed(reports: Iterable[Report], kernel: str, launch: str) -> Replayed:
    """`reports` are of the kernel's program. Of several devices, the worst counts."""
    found = [one for report in reports if (one := _on_one_target(report, kernel, launch))]
    worst = max(found, key=lambda one: get_args(Replay).index(one.state), default=Replayed())
    return Replayed(worst.state, worst.detail, frozenset(name for one in found for name in one.varying))


def _on_one_target(report: Report, kernel: str, launch: str) -> Replayed | None:
    figures = report.kernels.get(kernel)
    if not (timing := figures.timings.get(launch) if figures else None):
        errors = [one for one in report.diagnostics if one.severity == "error"]
        errors.sort(key=lambda one: (one.kernel != kernel, launch not in one.message))
        reason = (figures and figures.skipped.get(launch)) or next((one.message for one in errors), None)
        return Replayed("failed", f"on {report.target}: {reason}") if reason else None
    wrong = [one for one in timing.differences if one.against == "expected"]
    if wrong and timing.repeatable is False:
        names = frozenset(re.split(r"[\[(.]", one.element)[0] for one in wrong)
        return Replayed(
            "varies", f"{', '.join(sorted(names))} is not the same in every run, so it has no `expect`", names
        )
    if wrong:
        first = wrong[0]
        said = f"on {report.target}, {first.element} is {first.found}, and the program had {first.wanted}"
        return Replayed("differs", f"{said} ({first.count:,} of {first.total:,} numbers differ)")
    return Replayed("matches") if "expected" in timing.compared else None
