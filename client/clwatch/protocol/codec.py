"""Messages to frames and back. A frame is a version byte, an encoding byte and msgpack."""

import itertools
import zlib
from typing import Any, TypeVar, cast

import msgpack
import msgspec

from clwatch.protocol import limits
from clwatch.protocol.errors import UnavailableError, UsageError
from clwatch.protocol.messages import FromClient, FromDaemon, Message
from clwatch.protocol.version import PROTOCOL

MAY_ONLY_MIRROR = "this invite may only mirror; ask for one with `--role submit` to send sources"

_PLAIN, _ZLIB = 0, 1
_WORTH_COMPRESSING = 1024
_CONTAINERS = 1_000_000  # an empty array is one byte on the wire and about sixty in memory

T = TypeVar("T")


class ProtocolError(UnavailableError):
    """The peer's mistake, never ours."""


def encode(message: Message, *, compress: bool = False) -> bytes:
    body: bytes = msgpack.packb(msgspec.to_builtins(message, builtin_types=(bytes,)))
    if len(body) > limits.MESSAGE_BYTES:
        raise UsageError(
            f"this takes a message of {len(body) // limits.MIB} MiB, and the limit is "
            f"{limits.MESSAGE_BYTES // limits.MIB} MiB; name fewer files, or exclude some"
        )
    if compress and len(body) >= _WORTH_COMPRESSING and len(packed := zlib.compress(body, 1)) < len(body):
        return bytes((PROTOCOL, _ZLIB)) + packed
    return bytes((PROTOCOL, _PLAIN)) + body


def decode_from_client(frame: bytes, longest: int = limits.MESSAGE_BYTES) -> FromClient:
    return cast(FromClient, _decode(frame, FromClient, longest))


def decode_from_daemon(frame: bytes) -> FromDaemon:
    return cast(FromDaemon, _decode(frame, FromDaemon, limits.MESSAGE_BYTES))


def size(value: object) -> int:
    """What it takes in a message. Limits on what a peer makes us keep are stated in these bytes."""
    return len(msgspec.msgpack.encode(value))


def _decode(frame: bytes, kinds: Any, longest: int) -> object:
    if len(frame) < 2:
        raise ProtocolError("a malformed message came: it is too short")
    if frame[0] != PROTOCOL:
        raise ProtocolError(
            f"the other end speaks protocol version {frame[0]} and this end speaks {PROTOCOL}; "
            "install the same release of clwatch on both"
        )
    containers = itertools.count()

    def counted(container: T) -> T:
        if next(containers) > _CONTAINERS:
            raise ValueError("it holds too many arrays and maps")
        return container

    try:
        plain = msgpack.unpackb(
            _body(frame, longest),
            list_hook=counted,
            object_hook=counted,
            max_array_len=limits.PROJECT_JOBS,
            max_map_len=limits.PROJECT_JOBS,
            max_ext_len=0,
        )
        return msgspec.convert(plain, kinds, builtin_types=(bytes,))
    except (ValueError, RecursionError, zlib.error, msgspec.ValidationError) as error:
        raise ProtocolError(f"a malformed message came: {str(error)[:200]}") from None


def _body(frame: bytes, longest: int) -> bytes:
    if frame[1] == _PLAIN:
        return frame[2:]
    inflater = zlib.decompressobj()
    if frame[1] != _ZLIB or not (body := inflater.decompress(frame[2:], longest)) or not inflater.eof:
        raise ValueError("its encoding is unknown, or it is cut short or too long")
    return body
