"""Says a kept launch in the words of clwatch.toml (docs/launches.md)."""

import math
import struct
from collections.abc import Collection

from clwatch.capturing.arrays import Arrays
from clwatch.capturing.folder import DATA
from clwatch.capturing.launches import KeptLaunch
from clwatch.capturing.layout import Table
from clwatch.capturing.wire import Buffer, Image, ImageType, Local, Sampler
from clwatch.languages import cltypes
from clwatch.protocol.record import Record
from clwatch.protocol.report import Argument

_STRUCT_CODES = dict(
    zip(("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"), "bhiqBHIQefd", strict=True)
)
# Each by its number in OpenCL.
_CHANNELS = dict(enumerate(cltypes.CHANNELS, 0x10B0))
_FORMATS = dict(enumerate(cltypes.FORMATS, 0x10D0))
_ADDRESSING = dict(enumerate(("none", "clamp_to_edge", "clamp", "repeat", "mirrored_repeat"), 0x1130))
_FILTERS = dict(enumerate(("nearest", "linear"), 0x1140))


class Unsayable(Exception):
    """Why the launch cannot be replayed."""


class LaunchEntry(Record):
    table: Table
    buffers: dict[str, Table]
    """For the program's table."""
    files: frozenset[str]


def launch_name(launch: KeptLaunch) -> str:
    return f"launch-{launch.offer.number}"


class EntryWriter:
    def __init__(
        self, kernel: str, launch: KeptLaunch, signature: tuple[Argument, ...] | None, arrays: Arrays
    ) -> None:
        """Without a signature, arguments go by position and data by its bytes."""
        self._kernel, self._launch, self._arrays = kernel, launch, arrays
        fits = signature and len(signature) == len(launch.offer.arguments)
        self._signature = dict(enumerate(signature)) if signature and fits else {}
        self._buffers: dict[str, Table] = {}
        self._names: dict[int, str] = {}  # of each read

    def entry(self, varying: Collection[str]) -> LaunchEntry:
        """`varying` are the buffers whose content differs from run to run."""
        launch, offer = self._launch, self._launch.offer
        args = {self._key(position): self._value(position) for position in range(len(offer.arguments))}
        written = {
            self._names[read]: name for read, name in enumerate(launch.after or ()) if self._is_output(read)
        }
        expect = {buffer: name for buffer, name in written.items() if buffer not in varying}
        table: Table = {
            "kernel": self._kernel,
            "name": launch_name(launch),
            "global": offer.global_size,
            "local": offer.local_size,
            "offset": offer.offset if any(offer.offset) else (),
            "args": args,
            "expect": {buffer: f"{DATA}/{name}" for buffer, name in expect.items()},
        }
        table = {key: value for key, value in table.items() if value}
        if len(expect) < len(written):
            table["outputs"] = list(expect)
        return LaunchEntry(table, self._buffers, frozenset((*(launch.before or ()), *expect.values())))

    def _key(self, position: int) -> str:
        return self._signature[position].name if self._signature else str(position)

    def _users(self, read: int) -> list[int]:
        return sorted(
            position for position, place in self._launch.memory.places.items() if place.read == read
        )

    def _is_output(self, read: int) -> bool:
        """One that held the answer already counts too."""
        assert self._launch.before and self._launch.after
        users = (self._signature[position] for position in self._users(read) if self._signature)
        return self._launch.before[read] != self._launch.after[read] or any(
            not one.const and one.address_space != "constant" and one.access != "read_only" for one in users
        )

    def _value(self, position: int) -> object:
        given, argument = self._launch.offer.arguments[position], self._signature.get(position)
        kind, element = (cltypes.kind(argument), cltypes.element(argument)) if argument else (None, "")
        match given:
            case Buffer() | Image():
                return self._memory(position, given, element)
            case Sampler() if given.addressing in _ADDRESSING and given.filter in _FILTERS:
                modes = {"addressing": _ADDRESSING[given.addressing], "filter": _FILTERS[given.filter]}
                return modes | {"normalized": bool(given.normalized)}
            case Local() | bytes() if kind == "buffer" and (isinstance(given, Local) or not any(given)):
                return {"null": True}
            case Local():
                each = cltypes.builtin_bytes(element)
                return (
                    {"count": given.size // each}
                    if each and not given.size % each
                    else {"byte_count": given.size}
                )
            case bytes() if kind in ("value", None):
                return _by_value(given, element)
        raise Unsayable(
            f"argument {self._key(position)} was made through an extension, or released too early"
        )

    def _memory(self, position: int, given: Buffer | Image, element: str) -> object:
        launch = self._launch
        place = launch.memory.places[position]
        read, users = launch.memory.reads[place.read], self._users(place.read)
        known = cltypes.builtin(element)
        is_whole = not place.size % (cltypes.builtin_bytes(element) or 1)
        scalar = cltypes.SCALARS[known[0]] if known and known[1] != 3 and is_whole and len(users) == 1 else ""
        pixels: Table = {}
        if isinstance(given, Image):
            if given.order not in _CHANNELS or given.channel_type not in _FORMATS:
                raise Unsayable(f"argument {self._key(position)} is an image in a vendor's own format")
            channels, pixel_format = _CHANNELS[given.order], _FORMATS[given.channel_type]
            is_mixed = pixel_format in cltypes.PACKED_FORMATS or channels == "depth_stencil"
            scalar = "" if is_mixed else cltypes.FORMATS[pixel_format]
            pixels = {"size": given.size, "channels": channels, "format": pixel_format}
            if not self._signature:  # the size alone does not tell an array from a 3D image
                pixels["type"] = _image_type(given, channels)
        is_view = bool(pixels) and not any(read.region)
        assert launch.before
        files = [stage[place.read] for stage in (launch.before, launch.after) if stage]
        data: Table = {"file": f"{DATA}/{files[0]}"} | ({} if is_view else pixels)
        if is_view or not (scalar and all([self._arrays.typed(file, scalar) for file in files])):  # noqa: C419
            data["raw"] = True
        if len(users) == 1 and self._signature and not is_view:
            self._names[place.read] = self._key(position)
            return data
        name = self._names[place.read] = f"{self._kernel}_{launch.offer.number}_{self._key(users[0])}"
        self._buffers.setdefault(name, data)
        part = {"byte_offset": place.offset, "byte_count": place.size} if place.size < read.size else {}
        return {"buffer": name} | part | (pixels if is_view else {}) if part or is_view else name


def _image_type(image: Image, channels: str) -> str:
    name = ImageType(image.type).name.lower()
    return f"{name}_depth_t" if channels.startswith("depth") else f"{name}_t"


def _by_value(content: bytes, element: str) -> object:
    """Numbers where they say the bytes exactly."""
    known = cltypes.builtin(element)
    if known and cltypes.builtin_bytes(element) == len(content):
        code = _STRUCT_CODES[cltypes.SCALARS[known[0]]]
        numbers = struct.unpack_from(f"={known[1]}{code}", content)
        if all(map(math.isfinite, numbers)):
            spelt = [_shortest(number, code) if code in "efd" else _whole(number) for number in numbers]
            return spelt if len(spelt) > 1 else spelt[0]
    return {"hex": content.hex()}


def _whole(number: int) -> int | str:
    return number if number < 2**63 else str(number)  # TOML's integers end there


def _shortest(number: float, code: str) -> float:
    for digits in range(1, 10):
        try:
            if struct.pack(f"={code}", short := float(f"{number:.{digits}g}")) == struct.pack(
                f"={code}", number
            ):
                return short
        except OverflowError:  # rounded up, past the largest of its type
            continue
    return number
