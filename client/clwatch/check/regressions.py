"""Compares kernels with a baseline: a saved file, or a git revision that the daemon built beside them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from clwatch.check.baseline import GATED, Entry, Gated, Key, entry_of
from clwatch.check.budgets import too_slow
from clwatch.check.verdicts import Findings, Level, Subject, excess, worse
from clwatch.figures import figures, figures_before
from clwatch.protocol import timing

# Times that were taken on different days drift apart by more than two that are taken in turns:
# this many times the device's margin, which makes 5% on a GPU and 15% on a CPU.
_DRIFT = 5


def against_file(
    saved: Mapping[Key, Entry],
    subjects: Sequence[Subject],
    left_out: Callable[[Entry], bool],
    file: str,
    tolerance: float,
    findings: Findings,
) -> None:
    seen, new, compilers = set(), [], dict[str, None]()
    for one in subjects:
        now = entry_of(one)
        if not (was := saved.get(now.key)):
            new.append(now)
            continue
        seen.add(now.key)
        than = "the baseline's"
        if was.compiler != now.compiler:
            compilers[f"the baseline is by {was.compiler}, and this build by {now.compiler}"] = None
        _figures(one, was.figures, than, file, tolerance, findings)
        for launch, time in now.times.items():
            old, found = was.times.get(launch), one.kernel.timings[launch]
            if not old or old.global_sizes != time.global_sizes:
                message = "the baseline has no time for this launch at this size"
                findings.verdicts.append(one.verdict("unchecked", message, file, "time", launch=launch))
            elif now.code_sha256 and now.code_sha256 == was.code_sha256:
                findings.add(None)  # the same machine code: any difference is the machine's
            else:
                allowed = max(old.high_ns, old.median_ns) * (1 + max(tolerance, _DRIFT * found.margin))
                findings.add(too_slow(one, launch, allowed, old.median_ns, than, file))
    if not seen:
        findings.remark(
            "misconfigured", "it has none of these kernels for these targets; run with --save", file
        )
        return
    for message in compilers:
        findings.remark("unclear", message, file)
    gone = [entry for key, entry in saved.items() if key not in seen and not left_out(entry)]
    for entries, what in ((new, "not in it"), (gone, "in it, but not built")):
        if entries:
            findings.remark("unchecked", f"{what}: {_named(entries)}", file)


def against_git(subjects: Sequence[Subject], ref: str, tolerance: float, findings: Findings) -> None:
    """Old and new were timed in turns, so the daemon's verdict stands as it is."""
    lacking = {
        f"{one.report.program} for {one.report.slot.label}: {reason}": None
        for one in subjects
        if (reason := one.report.missing.get("baseline"))
    }
    compared = [one for one in subjects if "baseline" not in one.report.missing]
    for message in lacking:
        findings.remark("unchecked" if compared else "misconfigured", message)
    for one in compared:
        before = figures_before(one.kernel)
        old = {figure: before[figure] for figure in GATED if figure in before}
        _figures(one, old, f"{ref}'s", ref, tolerance, findings)
        for launch, found in one.kernel.timings.items():
            if found.verdict == "first":
                message = "; ".join((f"{ref} was not timed", *found.notes))
                findings.verdicts.append(one.verdict("unchecked", message, ref, "time", launch=launch))
                continue
            least = found.ratio_interval[0] if found.ratio_interval else 1
            message = f"{timing.time_text(found)} against {ref}: {timing.verdict_text(found)}"
            amounts = (found.median_ns, found.previous_ns)
            if found.verdict == "slower" and least > 1 + tolerance:
                findings.add(one.verdict("failed", message, ref, "time", amounts, launch))
            elif found.verdict == "unclear":
                findings.add(one.verdict("unclear", message, ref, "time", amounts, launch))
            else:
                findings.add(None)
            if changed := next((it for it in found.differences if it.against == "previous"), None):
                level: Level = "unclear" if "unrepeatable" in found.flags else "failed"
                message = str(changed).replace("the previous build", ref)
                findings.add(one.verdict(level, message, ref, "output", launch=launch))


def outputs(subjects: Sequence[Subject], findings: Findings) -> None:
    """A variant that computes something else fails, however fast it is."""
    for one in subjects:
        for launch, found in one.kernel.timings.items():
            if wrong := found.wrong:
                findings.add(one.verdict("failed", str(wrong), wrong.against, "output", launch=launch))
            elif any(against != "previous" for against in found.compared):
                findings.add(None)


def _figures(
    one: Subject, old: Mapping[Gated, int], than: str, against: str, tolerance: float, findings: Findings
) -> None:
    new = figures(one.kernel)
    for figure in (figure for figure in GATED if figure in old and figure in new):
        amounts = (new[figure], old[figure])
        broken = one.verdict("failed", worse(figure, *amounts, than), against, figure, amounts)
        findings.add(broken if excess(figure, *amounts) > old[figure] * tolerance else None)


def _named(entries: list[Entry]) -> str:
    """A few by name, and many by their number on each target."""

    def where(entry: Entry) -> str:
        return entry.target + f" ({entry.device})" * bool(entry.device)

    if len(entries) <= 5:
        return ", ".join(f"{entry.kernel} for {where(entry)}" for entry in entries)
    return ", ".join(f"{count} for {target}" for target, count in Counter(map(where, entries)).items())
