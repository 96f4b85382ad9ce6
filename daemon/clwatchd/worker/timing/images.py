"""The shape and pixel format of an image argument, checked against the device."""

import math
from dataclasses import dataclass

import numpy as np

from clwatch.config.cases import MisfitError, Names, positive, shape
from clwatch.languages import cltypes
from clwatch.protocol.launch import Data
from clwatchd.worker.device import Buffer, Device, RejectedError
from clwatchd.worker.timing.contents import Files
from clwatchd.worker.timing.layouts import Type
from clwatchd.worker.timing.problems import ImpossibleError

KEYS = ("size", "channels", "format", "random", "fill", "ramp", "values", "file", "seed")
_CHANNELS = dict.fromkeys(("r", "a", "intensity", "luminance"), 1)
_CHANNELS |= {order: len(order) for order in ("rg", "ra", "rgba", "bgra", "argb")}
_FORMATS = {"float": "f4", "half_float": "f2", "signed_int32": "i4", "unsigned_int32": "u4"} | {
    f"{family}_int{8 * size}": f"{'u' if family[0] == 'u' else 'i'}{size}"
    for family in ("unorm", "snorm", "unsigned", "signed")
    for size in (1, 2)
}
_FILE_FORMATS = {"uint8": "unorm_int8", "uint16": "unorm_int16", "float16": "half_float"}
_FILE_CHANNELS = {1: "r", 2: "rg", 4: "rgba"}


@dataclass(frozen=True)
class ImageLayout:
    type: str
    size: tuple[int, ...]
    channels: str
    format: str

    @property
    def pixel(self) -> Type:
        return np.dtype((np.dtype(_FORMATS[self.format]), (_CHANNELS[self.channels],)))

    @property
    def count(self) -> int:
        return math.prod(self.size)

    def whole_range(self) -> tuple[int, int] | None:
        """The random numbers that read as 0 to 1, or -1 to 1, in a normalised format."""
        if "norm" not in self.format:
            return None
        limits = np.iinfo(self.pixel.base)
        return limits.min, limits.max + 1

    def create(self, device: Device) -> Buffer:
        try:
            return device.image(self.type, self.size, self.channels, self.format)
        except RejectedError as error:
            raise ImpossibleError(
                f"the device has no {self.type} of {shape(self.size)} "
                f"in {self.channels} {self.format} ({error})"
            ) from None


def layout_of(type_name: str, data: Data, names: Names, files: Files) -> ImageLayout:
    if type_name not in cltypes.IMAGES:
        raise MisfitError(f"clwatch can make only these images: {', '.join(cltypes.IMAGES)}")
    dimensions = cltypes.IMAGES[type_name]
    size = tuple(positive(side, names, "size") for side in data.size or ())
    channels, pixel_format = "rgba", "float"
    if data.file is not None:
        array = files.array(data.file)
        pixel_format = _FILE_FORMATS.get(array.dtype.name, pixel_format)
        if array.ndim in (dimensions, dimensions + 1):
            size = size or array.shape[:dimensions][::-1]
            channels = _FILE_CHANNELS.get(math.prod(array.shape[dimensions:]), channels)
    if len(size) != dimensions or not all(size):
        example = ", ".join(["width", "height", "depth"][:dimensions])
        raise MisfitError(f"expected {{ size = [{example}] }}, or a file of that many dimensions")
    found = ImageLayout(
        type_name, size, (data.channels or channels).lower(), (data.format or pixel_format).lower()
    )
    for key, value, known in (("channels", found.channels, _CHANNELS), ("format", found.format, _FORMATS)):
        if value not in known:
            raise MisfitError(f"{key} cannot be {value!r}, only {', '.join(known)}")
    return found
