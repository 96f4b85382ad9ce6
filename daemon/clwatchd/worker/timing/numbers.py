"""Runs the helper kernels for numbers on a buffer, which stays on the device however large it is."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from clwatchd.worker.device import (
    NUMBERS_PER_ITEM,
    Buffer,
    Spacing,
)
from clwatchd.worker.timing.harness import Harness
from clwatchd.worker.timing.layouts import Type, places
from clwatchd.worker.timing.spans import Span

EVIDENCE_BYTES = 8
"""For each number."""
_SLICE = 1 << 30  # numbers for one launch, which counts in 32 bits
_SAMPLE_BYTES = 16 << 10


class Numbers:
    """The numbers of one scalar type in a span of a buffer."""

    def __init__(self, harness: Harness, span: Span, scalar: Type, labels: dict[int, str]) -> None:
        self._harness = harness
        self._start, self._stride = span.start, span.type.itemsize
        self._rows, rest = divmod(span.size, self._stride)
        self._offsets = sorted(labels)
        self._labels = labels
        # A device without doubles can only have copied them.
        self.scalar = np.dtype("u8") if scalar == "f8" and not harness.limits.has_doubles else scalar
        self.total = self._rows * len(labels) + sum(at + scalar.itemsize <= rest for at in labels)
        is_packed = any(at % scalar.itemsize for at in (self._start, self._stride, *self._offsets))
        is_dense = not self._start and self._stride == len(labels) * scalar.itemsize
        self._spacing: Spacing = "packed" if is_packed else "dense" if is_dense else "aligned"
        self._table = harness.upload(np.array([self._start + at for at in self._offsets], np.uint32))

    def place(self, index: int) -> int:
        """In bytes."""
        row, within = divmod(index, len(self._offsets))
        return self._start + row * self._stride + self._offsets[within]

    def label(self, index: int) -> str:
        """`[3].mass`"""
        row, offset = divmod(self.place(index) - self._start, self._stride)
        return f"[{row}]{self._labels[offset]}" + f" (counted from byte {self._start})" * bool(self._start)

    def read(self, buffer: Buffer, index: int) -> Any:
        return self._harness.device.read(buffer, self.place(index), self.scalar.itemsize).view(self.scalar)[0]

    def typical(self, buffer: Buffer) -> float:
        """The median magnitude in a sample, leaving out zeros and what can only be a sentinel."""
        if not (rows := min(self._rows, max(1, _SAMPLE_BYTES // self._stride))):
            return 0.0
        start = self._start + (self._rows - rows) // 2 * self._stride
        raw = self._harness.device.read(buffer, start, rows * self._stride)
        columns = np.add.outer(self._offsets, np.arange(self.scalar.itemsize)).ravel()
        with np.errstate(invalid="ignore"):
            sizes = np.abs(raw.reshape(rows, -1)[:, columns].ravel().view(self.scalar).astype(np.float64))
        sizes = sizes[(sizes > 0) & (sizes < (6e4 if self.scalar == "f2" else 1e20))]
        return float(np.median(sizes)) if sizes.size else 0.0

    def perturb(self, to: Buffer, source: Buffer, seed: int, low_bits: int) -> None:
        for first in range(0, self.total, _SLICE):
            self._run("perturb", first, to, source, np.uint64(self._rows), *map(np.uint32, (seed, low_bits)))

    def observe(self, now: Buffer, usual: Buffer, evidence: Buffer, *flags: bool) -> None:
        """The flags say whether the change was large, the first of its type, and of floats."""
        for first in range(0, self.total, _SLICE):
            self._run("observe", first, now, usual, evidence, *map(np.uint32, flags))

    def disagreement(
        self,
        found: Buffer,
        wanted: Buffer,
        bounds: tuple[float, float],
        evidence: Buffer | None = None,
        gain: float = 0,
        ceiling: float = 0,
    ) -> tuple[int, int]:
        """How many are outside the relative and absolute bounds, and the first one's index."""
        harness, count, lowest = self._harness, 0, self.total
        with np.errstate(over="ignore"):
            *limits, most = np.array((*bounds, ceiling), "f8" if self.scalar == "f8" else "f4")
            rounding = harness.flag if evidence is None else evidence, np.float32(gain), most
        for first in range(0, self.total, _SLICE):
            harness.device.write(harness.flag, np.array((0, 2**32 - 1), np.uint32))
            self._run("disagree", first, found, wanted, *limits, *rounding, harness.flag)
            outside, index = map(int, harness.device.read(harness.flag, 0, 8).view(np.uint32))
            count, lowest = count + outside, min(lowest, first + index) if outside else lowest
        return count, lowest

    def _run(self, name: str, first: int, *arguments: Any) -> None:
        count = min(_SLICE, self.total - first)
        shape = np.array((count, self._stride, len(self._offsets)), np.uint32)
        kernel = self._harness.device.helper(name, self.scalar, self._spacing)
        items = -(-count // NUMBERS_PER_ITEM)
        self._harness.launch(kernel, items, np.uint64(first), *shape, self._table, *arguments)


def numbers(harness: Harness, spans: Iterable[Span]) -> Iterator[Numbers]:
    for span in spans:
        kinds = (Numbers(harness, span, scalar, labels) for scalar, labels in places(span.type).items())
        yield from (kind for kind in kinds if kind.total)
