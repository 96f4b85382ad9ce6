"""Which memory a launch's arguments reach. Arguments that overlap share one read."""

import math

from clwatch.capturing.wire import Buffer, Image, ImageType, Kind, Offer, Read
from clwatch.protocol.record import Record

_OBSTACLES = {
    Kind.UNSET: "was set through an extension, such as Intel's USM",
    Kind.SVM: "is an SVM pointer",
    Kind.PIPE: "is a pipe",
    Kind.GRAPHICS: "is shared with a graphics API",
}


class Place(Record):
    read: int
    offset: int
    size: int


class Memory(Record):
    reads: tuple[Read, ...]
    places: dict[int, Place]
    """By the argument's position."""


def obstacle(offer: Offer) -> str | None:
    """Why no launch in a project could say this one."""
    if offer.reaches_svm:
        return "it reaches SVM memory through pointers in its data"
    if not all(offer.global_size):
        return "its global size is 0"
    for position, given in enumerate(offer.arguments):
        if isinstance(given, Kind):
            return f"argument {position} {_OBSTACLES[given]}"
    spans = [(given, _span(given)) for given in offer.arguments if isinstance(given, Buffer | Image)]
    for position, given in enumerate(offer.arguments):
        if isinstance(given, Image) and given.buffer.handle and given.type != ImageType.IMAGE1D_BUFFER:
            root, start, end = _span(given)
            if any(
                other != given and at == root and low < end and start < high
                for other, (at, low, high) in spans
            ):
                return f"argument {position} is a 2D image over a buffer that another argument reaches too"
    return None


def memory_of(offer: Offer) -> Memory:
    reads: list[Read] = []
    places: dict[int, Place] = {}
    buffers: dict[int, Buffer] = {}
    for position, given in enumerate(offer.arguments):
        if isinstance(given, Image) and given.type != ImageType.IMAGE1D_BUFFER:
            read = Read(given.handle, 0, math.prod(given.size) * given.pixel_bytes, (*given.size, 1, 1)[:3])
            reads += [read] * (read not in reads)
            places[position] = Place(reads.index(read), 0, read.size)
        elif isinstance(given, Buffer | Image):
            buffers[position] = given if isinstance(given, Buffer) else given.buffer
    # A sub-buffer's parent may be a whole pool, so only what the arguments cover is read.
    for position in sorted(buffers, key=lambda position: _span(buffers[position])):
        root, start, end = _span(buffers[position])
        if reads and (last := reads[-1]).handle == root and start < last.offset + last.size:
            reads[-1] = Read(root, last.offset, max(last.size, end - last.offset))
        else:
            reads.append(Read(root, start, end - start))
        places[position] = Place(len(reads) - 1, start - reads[-1].offset, end - start)
    return Memory(tuple(reads), places)


def _span(given: Buffer | Image) -> tuple[int, int, int]:
    buffer = given if isinstance(given, Buffer) else given.buffer
    return buffer.parent or buffer.handle, buffer.offset, buffer.offset + buffer.size
