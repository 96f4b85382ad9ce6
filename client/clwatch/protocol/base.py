"""The build that a report's changes, diffs, verdicts and output comparisons are against."""

from collections.abc import Mapping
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


def settings(defines: Mapping[str, str], options: str, compiler: str) -> dict[str, str]:
    """What shapes a build beside its files, by a name that `differing` can put in a sentence."""
    return {**defines, "the option string": options and repr(options), "the compiler": compiler}


def differing(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[str, ...]:
    def said(side: Mapping[str, str], name: str) -> str:
        return side.get(name, "not defined") or "empty"

    names = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return tuple(f"{name} was {said(old, name)}, and is {said(new, name)}" for name in names)
