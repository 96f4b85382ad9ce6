"""The build that a report's changes, diffs, verdicts and output comparisons are against."""

from typing import Literal

from clwatch.protocol.record import Record


class Unmatched(Record, omit_defaults=True):
    """A kernel, or one of its launches or figures, that only one of the two builds has."""

    only_in: Literal["base", "new"]
    kernel: str
    launch: str | None = None
    figure: str | None = None


class Base(Record):
    name: str
    """A git revision as it was given, the original of edited assembly, or `revision 12` of the history."""
    revision: int | None = None
    """Its number in the history, if it is an earlier save."""
    settings: tuple[str, ...] = ()
    """How it was built otherwise, in words: `N was 4, and is 8`."""
    unmatched: tuple[Unmatched, ...] = ()
