"""What analysis says about a kernel's code."""

from clwatch.protocol.record import Record


class Occupancy(Record):
    waves: int
    """Waves per SIMD (AMD) or warps per multiprocessor (NVIDIA) that can be resident."""
    max_waves: int
