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

LAYOUT_KEYS = ("size", "channels", "format", "type")
KEYS = (*LAYOUT_KEYS, "random", "fill", "ramp", "values", "file", "raw", "seed")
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
        if (self.channels, self.format) == ("depth_stencil", "float"):
            return np.dtype((np.uint32, (2,)))  # the stencil has a word of its own
        numbers = 1 if self.format in cltypes.PACKED_FORMATS else cltypes.CHANNELS[self.channels]
        return np.dtype((np.dtype(cltypes.FORMATS[self.format]), (numbers,)))

    @property
    def count(self) -> int:
        return math.prod(self.size)

    def whole_range(self) -> tuple[int, int] | None:
        """The random numbers that read as 0 to 1, or -1 to 1, in a normalised format."""
        if "norm" not in self.format:
            return None
        limits = np.iinfo(self.pixel.base)
        return limits.min, limits.max + 1

    def create(self, device: Device, over: Buffer = None) -> Buffer:
        try:
            return device.image(self.type, self.size, self.channels, self.format, over)
        except RejectedError as error:
            raise ImpossibleError(
                f"the device has no {self.type} of {shape(self.size)} "
                f"in {self.channels} {self.format} ({error})"
            ) from None


def layout_of(type_name: str, data: Data, names: Names, files: Files) -> ImageLayout:
    if type_name not in cltypes.IMAGES:
        raise MisfitError(f"clwatch can make only these images: {', '.join(cltypes.IMAGES)}")
    if data.type not in (None, type_name):
        raise MisfitError(f"`type` is {data.type}, but the argument is an {type_name}")
    dimensions = cltypes.IMAGES[type_name]
    size = tuple(positive(side, names, "size") for side in data.size or ())
    channels, pixel_format = "depth" if "depth" in type_name else "rgba", "float"
    if data.file is not None and not data.raw:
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
    for key, value, known in (
        ("channels", found.channels, cltypes.CHANNELS),
        ("format", found.format, cltypes.FORMATS),
    ):
        if value not in known:
            raise MisfitError(f"{key} cannot be {value!r}, only {', '.join(known)}")
    return found
