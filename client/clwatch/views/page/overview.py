"""Which kernels a page has, and how they stand in its tables."""

from collections.abc import Iterable

from clwatch.protocol.record import Record
from clwatch.protocol.report import Kernel, Report
from clwatch.views import ranking, summary, words
from clwatch.views.page.records import Dossier

_LEADERS = 10


class Sheet(Record):
    """One kernel of one result. Each has a view of its own."""

    id: str
    name: str
    column: str
    """Its target, and its host if there are several."""
    dossier: Dossier

    @property
    def report(self) -> Report:
        return self.dossier.result.report

    @property
    def kernel(self) -> Kernel:
        return self.report.kernels[self.name]

    @property
    def occupancy(self) -> str:
        """Or on a CPU, its vectorization."""
        return words.occupancy(self.kernel, words.timed_steps(self.report, self.name))


class Entrant(Record):
    sheet: Sheet
    label: str
    place: ranking.Place[summary.Entrant]


class Ranking(Record):
    column: str
    title: str
    entrants: list[Entrant]

    def around(self, sheet: Sheet) -> list[Entrant]:
        """The leaders and that sheet's own. All of them on every sheet would grow as the square."""
        return [one for n, one in enumerate(self.entrants) if n < _LEADERS or one.sheet is sheet]


class Family:
    """One kernel of one program, on every target and in every variant."""

    def __init__(self) -> None:
        self.rows: dict[str, dict[str, Sheet]] = {}
        """By variant, then by column."""
        self.columns: dict[str, Sheet] = {}
        """The first variant of each."""
        self.rankings: list[Ranking] = []

    def add(self, sheet: Sheet) -> None:
        self.rows.setdefault(sheet.report.slot.variant, {})[sheet.column] = sheet
        self.columns.setdefault(sheet.column, sheet)


class Overview:
    def __init__(self, dossiers: Iterable[Dossier]) -> None:
        dossiers = list(dossiers)
        reports = [dossier.result.report for dossier in dossiers]
        self.hosts = len({report.host for report in reports}) > 1
        self.projects = {report.root: report.project for report in reports}
        self.compilers: dict[str, str] = {}
        """By column."""
        self.programs: dict[tuple[str, str], dict[str, Family]] = {}
        self.failed: dict[tuple[str, str], list[Dossier]] = {}
        self.sheets: list[Sheet] = []
        for dossier, report in zip(dossiers, reports, strict=True):
            column, key = words.origin([dossier.result], hosts=self.hosts), (report.root, report.program)
            self.compilers[column] = report.compiler
            families = self.programs.setdefault(key, {})
            if not dossier.result.ok:
                self.failed.setdefault(key, []).append(dossier)
            for name in report.kernels:
                self.sheets.append(sheet := Sheet(f"k{len(self.sheets) + 1}", name, column, dossier))
                families.setdefault(name, Family()).add(sheet)
        rows = [(sheet.dossier.result, sheet.kernel) for sheet in self.sheets]
        self.legend = summary.legend(rows, hosts=self.hosts)
        self._rank(dossiers)

    def _rank(self, dossiers: list[Dossier]) -> None:
        sheets = {(sheet.dossier.result.key, sheet.name): sheet for sheet in self.sheets}
        for contest, places in summary.contests(dossier.result for dossier in dossiers).items():
            entrants = []
            for place in places:
                key, label = place.label
                size = label.removeprefix(contest.launch).lstrip("@ ")
                entrants.append(
                    Entrant(sheets[key, contest.kernel], f"{key[2].variant} {size}".strip(), place)
                )
            first = entrants[0].sheet
            title = first.column + f" ({contest.launch})" * (contest.launch != "default")
            self.family(first).rankings.append(Ranking(first.column, title, entrants))

    def family(self, sheet: Sheet) -> Family:
        return self.programs[sheet.report.root, sheet.report.program][sheet.name]
