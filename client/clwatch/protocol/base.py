"""The build that a report's changes, diffs, verdicts and output comparisons are against."""

from clwatch.protocol.record import Record


class Base(Record):
    name: str
    """A git revision as it was given, the original of edited assembly, or `revision 12` of the history."""
    revision: int | None = None
    """Its number in the history, if it is an earlier save."""
    settings: tuple[str, ...] = ()
    """How it was built otherwise, in words: `N was 4, and is 8`."""
    kernels: dict[str, dict[str, int]] = {}
    """Each of its kernels, with the figures that are known."""
    launches: dict[str, tuple[str, ...]] = {}
    """By kernel, the launches that it would time on this target."""
