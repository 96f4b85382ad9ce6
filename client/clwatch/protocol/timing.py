"""What measuring one launch on one device found."""

from typing import Literal

from clwatch.protocol.record import Record

Verdict = Literal["first", "faster", "slower", "same", "unclear"]


class Timing(Record):
    median_ns: int
    samples: int
    verdict: Verdict
