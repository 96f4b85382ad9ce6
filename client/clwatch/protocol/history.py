"""One entry of a result's history."""

from clwatch.protocol.record import Record, Sha256
from clwatch.protocol.report import Report


class Revision(Record):
    """A good build of one program, target and variant, with its last timings."""

    id: int
    time: float
    """Seconds since 1970."""
    commit: str | None
    """The git commit that was checked out. The sources may have been edited since."""
    sources: dict[str, Sha256]
    defines: dict[str, str]
    report: Report
