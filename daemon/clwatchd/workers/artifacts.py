"""Turns a back end's build into the figures, diagnostics and files that are published."""

import shlex
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from clwatch.protocol import limits, names
from clwatch.protocol.report import Diagnostic
from clwatchd.analysis.diagnostics import parse_log
from clwatchd.analysis.listing import render
from clwatchd.backends.interface import Build, Unit
from clwatchd.workers.jobs import Built

SourceLine = Callable[[str, int], str | None]


def stages(unit: Unit, build: Build, source_line: SourceLine) -> Iterator[Built]:
    """What to publish for one stage of a back end. The last has the build's own status."""
    log = build.log.encode(errors="replace")
    if len(log) > limits.LOG_BYTES:
        log = log[: limits.LOG_BYTES] + b"\n[the log was cut here]\n"
    files = {"build.log": log, **build.files}
    kernels = {}
    for name, stem in names.distinct(build.kernels).items():
        figures, listing = build.kernels[name].figures, build.kernels[name].listing
        if listing:
            path = f"kernels/{stem}.isa"
            files[path] = render(f"{name} for {unit.target.name}", listing, source_line).encode()
            figures = replace(figures, listing=path, instructions=len(listing.instructions))
        kernels[name] = figures
    missing = dict(build.missing)
    if build.status == "ok" and not kernels:
        missing["kernels"] = "the program defines no kernel"
    options = shlex.join((*unit.options, *build.added_options))
    diagnostics = _diagnostics(unit, build, log.decode(errors="replace"))
    yield Built(build.status, options, diagnostics, kernels, missing, files)


def _diagnostics(unit: Unit, build: Build, log: str) -> tuple[Diagnostic, ...]:
    found = [*parse_log(log), *build.diagnostics]
    if build.status == "error" and not any(diagnostic.severity == "error" for diagnostic in found):
        reason = log.strip().partition("\n")[0] or "the compiler failed and gave no reason"
        found.append(Diagnostic(unit.source, None, None, "error", reason))
    return tuple(found)
