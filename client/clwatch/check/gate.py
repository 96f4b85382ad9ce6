"""Runs every check on the results of one command."""

from collections.abc import Callable, Sequence
from pathlib import Path

from clwatch.check import baseline, budgets, regressions
from clwatch.check.baseline import Entry
from clwatch.check.budgets import Narrowing
from clwatch.check.verdicts import Findings, Subject, subjects
from clwatch.past import Targets, config_of
from clwatch.protocol.errors import UsageError
from clwatch.protocol.settings import CONFIG_NAME, Request
from clwatch.results import Outcome
from clwatch.sources.selection import select


class Gate:
    def __init__(self, paths: Sequence[str], request: Request, file: Path | None, tolerance: float) -> None:
        """`file` stands for the project's own baseline file. `tolerance` is a fraction."""
        self._request, self._file, self._tolerance = request, file, tolerance
        self._asked = select(paths, request)
        self._targets: dict[str, Targets] = {}

    def check(self, outcome: Outcome, *, saving: bool) -> Findings:
        """A baseline file that is about to be replaced is not compared with."""
        findings = Findings()
        for root, found in self._projects(outcome).items():
            narrowing = self._narrowing(root, outcome)
            budgets.check(config_of(root).budget, found, narrowing, str(root / CONFIG_NAME), findings)
            regressions.outputs(found, findings)
            file = self._file or root / baseline.NAME
            if self._request.baseline:
                regressions.against_git(found, self._request.baseline, self._tolerance, findings)
            elif not saving and (self._file or file.exists()):
                left_out = _left_out(narrowing, found)
                regressions.against_file(
                    baseline.read(file), found, left_out, str(file), self._tolerance, findings
                )
        return findings

    def save(self, outcome: Outcome) -> dict[Path, int]:
        """Returns how many entries each file has. Those of devices that are not here stay."""
        counts = {}
        for root, found in self._projects(outcome).items():
            file, left_out = (
                self._file or root / baseline.NAME,
                _left_out(self._narrowing(root, outcome), found),
            )
            entries = [baseline.entry_of(one) for one in found]
            here = {"", *(entry.device for entry in entries)}

            def keeps(
                entry: Entry, here: set[str] = here, left_out: Callable[[Entry], bool] = left_out
            ) -> bool:
                return entry.device not in here or left_out(entry)

            counts[file] = baseline.save(file, entries, keeps, timed=self._request.run)
        return counts

    def _projects(self, outcome: Outcome) -> dict[Path, list[Subject]]:
        for host in {result.report.host for result in outcome} - self._targets.keys():
            self._targets[host] = Targets(host)
        projects: dict[Path, list[Subject]] = {}
        for one in subjects(outcome, self._targets):
            projects.setdefault(Path(one.report.root), []).append(one)
        if self._file and len(projects) > 1:
            raise UsageError(
                f"--baseline-file is for one project, and these are {', '.join(map(str, projects))}"
            )
        return projects

    def _narrowing(self, root: Path, outcome: Outcome) -> Narrowing:
        request, failed = self._request, not outcome.ok
        whole = root not in self._asked or "." in self._asked[root].paths
        return Narrowing(
            programs=not whole,
            kernels=failed or bool(request.kernels),
            targets=failed or bool(request.targets),
            variants=bool(request.flags.defines or request.flags.options),
            runs=failed or not request.run,
        )


def _left_out(narrowing: Narrowing, found: list[Subject]) -> Callable[[Entry], bool]:
    """Whether an entry may be missing from these results only because it was not asked for."""
    programs, kernels = (
        {one.report.program for one in found},
        {(one.report.program, one.name) for one in found},
    )
    targets, labels = {one.report.target for one in found}, {one.report.slot.label for one in found}
    return lambda entry: (
        (narrowing.programs and entry.program not in programs)
        or (narrowing.kernels and (entry.program, entry.kernel) not in kernels)
        or (narrowing.targets and entry.target.partition("@")[0] not in targets)
        or (narrowing.variants and entry.target not in labels)
    )
