"""Which kernels a page has, and how they stand in its tables."""

from collections.abc import Iterable
from functools import cached_property

from clwatch.protocol import timing
from clwatch.protocol.record import Record
from clwatch.protocol.report import Kernel, Report
from clwatch.views import words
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


class Entrant(Record):
    sheet: Sheet
    label: str
    place: timing.Place[tuple[str, str]]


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

    def add(self, sheet: Sheet) -> None:
        self.rows.setdefault(sheet.report.slot.variant, {})[sheet.column] = sheet
        self.columns.setdefault(sheet.column, sheet)

    @cached_property
    def rankings(self) -> list[Ranking]:
        """One for each launch and device that has several variants or local sizes."""
        contests: dict[tuple[str, str], dict[tuple[str, str], timing.Timing]] = {}
        for sheet in (sheet for row in self.rows.values() for sheet in row.values()):
            for label, found in sheet.kernel.timings.items():
                launch = found.launch or label
                size = label.removeprefix(launch).lstrip("@ ")
                contests.setdefault((sheet.column, launch), {})[sheet.report.slot.variant, size] = found
        return [
            Ranking(
                column,
                column if launch == "default" else f"{column} ({launch})",
                [
                    Entrant(self.rows[place.label[0]][column], " ".join(place.label).strip(), place)
                    for place in timing.rank(timings)
                ],
            )
            for (column, launch), timings in contests.items()
            if len(timings) > 1
        ]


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

    def family(self, sheet: Sheet) -> Family:
        return self.programs[sheet.report.root, sheet.report.program][sheet.name]
