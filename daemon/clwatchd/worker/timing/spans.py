"""Which numbers a buffer of raw bytes holds, going by the arguments that point into it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np

from clwatchd.worker.timing.layouts import Type, places

BYTE = np.dtype("u1")


@dataclass(frozen=True)
class Use:
    """One argument's part of a buffer, in bytes."""

    start: int
    end: int
    element: str
    layout: Callable[[], Type | None]
    """It may take a compile, so it is called only once bytes differ. None if the type cannot be laid out."""
    may_write: bool


@dataclass(frozen=True)
class Span:
    """Elements of one type. The last may lack some of its numbers."""

    start: int
    size: int
    type: Type
    is_known: bool = True
    """If not, these are bytes whose meaning nothing tells."""


def spans(size: int, uses: Sequence[Use]) -> Iterator[Span]:
    """Covers each byte once. Where arguments overlap, the first that may write gives the type."""
    ranked = sorted(uses, key=lambda use: not use.may_write)
    edges = sorted({0, size, *(min(edge, size) for use in uses for edge in (use.start, use.end))})

    def owner(piece: tuple[int, int]) -> Use | None:
        return next((use for use in ranked if use.start <= piece[0] < use.end), None)

    for use, group in groupby(pairwise(edges), owner):
        pieces = list(group)
        start, end = pieces[0][0], pieces[-1][1]
        first = last = end
        if use and (element := use.layout()) is not None:
            first = min(start + (use.start - start) % element.itemsize, end)
            last = end - _cut(element, (end - first) % element.itemsize)
            if first < last:
                yield Span(first, last - first, element)
        yield from (Span(a, b - a, BYTE, False) for a, b in ((start, first), (last, end)) if a < b)


def _cut(element: Type, rest: int) -> int:
    """How many of an element's first `rest` bytes belong to a number that does not end among them."""
    numbers = ((at, scalar.itemsize) for scalar, labels in places(element).items() for at in labels)
    return max((rest - at for at, size in numbers if at < rest < at + size), default=0)
