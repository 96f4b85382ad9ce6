"""The memory that every process of the program counts its launches in (`struct tally` in recorder.h).

Its size does not depend on the number of launches, and it outlives a process that crashes.
"""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

from clwatch.capturing.wire import packed
from clwatch.protocol.record import Record

NUMBERS, SHAPES, TALLIES = 32, 64, 16384
_BUCKETS = 768
_WANTS_AT, _NUMBERS_AT, _SHAPES_AT, _BUCKETS_AT = 24, 32, 8 * (4 + NUMBERS), 8 * (4 + NUMBERS + SHAPES)
_SIZE = _BUCKETS_AT + 16 * _BUCKETS


class Times(Record):
    launches: int
    timed: int
    """Fewer than `launches` if the program did not wait for some, or if the times are from a sample."""
    total_ns: int | None = None
    median_ns: int | None = None
    longest_ns: int | None = None


class Tallies:
    """Tally 0 takes the launches of the kernels that got none of their own."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
        os.ftruncate(self._file, TALLIES * _SIZE)
        self._count = 0
        self.add(wants_shapes=False, numbers=())

    def close(self) -> None:
        os.close(self._file)

    def add(self, *, wants_shapes: bool, numbers: Sequence[int]) -> int:
        if self._count == TALLIES:
            return 0
        # The room is taken here, since a program that wrote to a hole on a full disk would get SIGBUS.
        os.posix_fallocate(self._file, self._count * _SIZE, _SIZE)
        self._write(self._count, _WANTS_AT, wants_shapes)
        self._write(self._count, _NUMBERS_AT, *numbers)
        self._count += 1
        return self._count - 1

    def set_shapes(self, tally: int, known: Sequence[int], *, wants_more: bool) -> None:
        self._write(tally, _SHAPES_AT, *known[:SHAPES])
        self._write(tally, _WANTS_AT, wants_more and len(known) < SHAPES)

    def times(self, tally: int) -> Times:
        """A bucket is a sixteenth of its lower bound wide, and its mean stands for each time in it."""
        content = os.pread(self._file, _SIZE, tally * _SIZE)
        launches, timed = struct.unpack_from("=2Q", content)
        buckets = [bucket for bucket in struct.iter_unpack("=2Q", content[_BUCKETS_AT:]) if bucket[0]]
        if not (covered := sum(count for count, _ in buckets)):
            return Times(launches, 0)

        def ranked(rank: int) -> int:
            for count, total in buckets:
                if (rank := rank - count) < 0:
                    return int(total // count)
            raise AssertionError("a rank is below the count")

        median = (ranked((covered - 1) // 2) + ranked(covered // 2)) // 2
        return Times(launches, timed, sum(total for _, total in buckets), median, ranked(covered - 1))

    def _write(self, tally: int, offset: int, *words: int) -> None:
        os.pwrite(self._file, packed(*words), tally * _SIZE + offset)
