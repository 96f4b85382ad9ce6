"""What the recorder (recorder/*.c) says, and how it is answered.

A call is one connection: the version, the topic, the topic's fields, and then the answer. A field is a word of
64 bits, or a word and that many bytes. A call that ends early, as when the program is killed, counts for nothing.
"""

import enum
import struct
from collections.abc import Iterator
from io import BufferedIOBase

from clwatch.protocol.limits import MIB
from clwatch.protocol.record import Record

VERSION = 1
Topic = enum.IntEnum("Topic", "HELLO BINARY BUILD LINK EXPORT SPECIALIZE KERNEL OFFER CONTENTS", start=0)
Kind = enum.IntEnum("Kind", "VALUE UNSET LOCAL BUFFER IMAGE SAMPLER SVM PIPE GRAPHICS", start=0)
Stage = enum.IntEnum("Stage", "BEFORE AFTER REFUSED UNREADABLE", start=0)
ImageType = enum.IntEnum(
    "ImageType", "IMAGE2D IMAGE3D IMAGE2D_ARRAY IMAGE1D IMAGE1D_ARRAY IMAGE1D_BUFFER", start=0x10F1
)


class Local(Record):
    size: int


class Buffer(Record):
    handle: int
    parent: int
    """0 unless it is a sub-buffer."""
    offset: int
    size: int


class Image(Record):
    handle: int
    type: int
    order: int
    channel_type: int
    pixel_bytes: int
    width: int
    height: int
    depth: int
    layers: int
    buffer: Buffer
    """That holds its pixels. The handle is 0 if there is none."""

    @property
    def size(self) -> tuple[int, ...]:
        """By its type, since drivers differ on whether a side that it lacks is 0 or 1."""
        further = {
            ImageType.IMAGE2D: (self.height,),
            ImageType.IMAGE3D: (self.height, self.depth),
            ImageType.IMAGE2D_ARRAY: (self.height, self.layers),
            ImageType.IMAGE1D_ARRAY: (self.layers,),
        }
        return (self.width, *further.get(ImageType(self.type), ()))


class Sampler(Record):
    normalized: int
    addressing: int
    filter: int


Given = bytes | Local | Buffer | Image | Sampler | Kind
"""An argument. A `Kind` stands for one of which nothing more can be said."""


class Offer(Record):
    """A launch that is about to be made. The answer names the memory to read, if it is wanted."""

    tally: int
    number: int
    """Counts the kernel's launches from 1."""
    shape: int
    """A hash of its sizes and its buffers' sizes."""
    offset: tuple[int, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    reaches_svm: bool
    arguments: tuple[Given, ...]


class Read(Record):
    handle: int
    offset: int
    size: int
    region: tuple[int, ...] = (0, 0, 0)
    """Of an image."""


class Call:
    """Reading raises EOFError where the call ends early, and ValueError where it makes no sense."""

    def __init__(self, stream: BufferedIOBase) -> None:
        self._stream = stream

    def topic(self) -> Topic:
        if (version := self.word()) != VERSION:
            raise ValueError(f"the recorder speaks version {version}, not {VERSION}")
        return Topic(self.word())

    def word(self) -> int:
        return self.words(1)[0]

    def words(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"={count}Q", b"".join(self._chunks(8 * count)))

    def chunks(self) -> Iterator[bytes]:
        return self._chunks(self.word())

    def blob(self) -> bytes:
        return b"".join(self.chunks())

    def text(self) -> str:
        return self.blob().rstrip(b"\0").decode(errors="replace")

    def offer(self) -> Offer:
        tally, number, shape = self.words(3)
        offset, global_size, local_size = (self.words(self.word() // 8) for _ in range(3))
        reaches_svm = bool(self.word())
        arguments = tuple(self._argument() for _ in range(self.word()))
        return Offer(tally, number, shape, offset, global_size, local_size, reaches_svm, arguments)

    def _argument(self) -> Given:
        match kind := Kind(self.word()):
            case Kind.VALUE:
                return self.blob()
            case Kind.LOCAL:
                return Local(self.word())
            case Kind.BUFFER:
                return Buffer(*self.words(4))
            case Kind.IMAGE:
                handle, image_type, order, channel_type, pixel, width, height, depth, layers = self.words(9)
                buffer = Buffer(*self.words(4))
                return Image(
                    handle, image_type, order, channel_type, pixel, width, height, depth, layers, buffer
                )
            case Kind.SAMPLER:
                return Sampler(*self.words(3))
        return kind

    def _chunks(self, size: int) -> Iterator[bytes]:
        while size:
            if not (chunk := self._stream.read(min(size, MIB))):
                raise EOFError
            size -= len(chunk)
            yield chunk


def packed(*words: int) -> bytes:
    return struct.pack(f"={len(words)}Q", *words)


def request(ticket: int = 0, reads: tuple[Read, ...] = ()) -> bytes:
    """The answer to an offer. Ticket 0 declines it."""
    fields = (word for read in reads for word in (read.handle, read.offset, read.size, *read.region))
    return packed(len(reads), *fields, ticket)
