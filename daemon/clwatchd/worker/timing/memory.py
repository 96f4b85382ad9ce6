"""A buffer or an image on the device, with the copies that restore it and guard zones around it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from clwatchd.worker.device import Buffer, Device
from clwatchd.worker.timing.contents import Content
from clwatchd.worker.timing.images import ImageLayout
from clwatchd.worker.timing.layouts import Array
from clwatchd.worker.timing.problems import Interruptible

GUARD_BYTES = 64 << 10
"""On each side. A multiple of any device's alignment for sub-buffers."""


class Memory:
    """One argument's memory. Shared by the builds that are compared, so that neither gains by where its data lies."""

    def __init__(self, device: Device, content: Content, image: ImageLayout | None) -> None:
        self._device = device
        self._image_size = image.size if image else None
        self.name = content.name
        self.size = content.size
        self.initial = self._device.allocate(self.size)
        self.holds: Buffer | None = None
        """The copy that the kernel's memory is known to equal."""
        self._copies: dict[str, Buffer] = {}
        self._guards: list[tuple[int, Array]] = []
        if image:
            self.handle = image.create(device)
            return
        self._whole = device.allocate(self.size + 2 * GUARD_BYTES)
        self.handle = device.region(self._whole, GUARD_BYTES, self.size)
        """What the kernel is given."""
        # Unlike any other buffer's, or a copy that overruns both would pass. As floats they are near
        # 0.01, so that adding to one changes it.
        words = np.random.default_rng(zlib.crc32(self.name.encode())).integers(
            0x3C000000, 0x3D000000, (2, GUARD_BYTES // 4), np.uint32
        )
        self._guards = list(zip((0, GUARD_BYTES + self.size), words.view(np.uint8), strict=True))
        self._write_guards()

    @property
    def footprint(self) -> int:
        return self.size * (2 + len(self._copies)) + 2 * GUARD_BYTES

    def fill(self, content: Content) -> Interruptible[None]:
        offset = 0
        for chunk in content.chunks():
            self._device.write(self.initial, chunk, offset)
            offset += chunk.size
            yield None

    def restore(self, source: Buffer) -> None:
        if self.holds is not source:
            self._device.copy(self.handle, source, self._image_size)
            self.holds = source

    def save(self, purpose: str) -> Buffer:
        """A copy of what it holds now, good until the next for the same purpose."""
        if purpose not in self._copies:
            self._copies[purpose] = self._device.allocate(self.size)
        if self.holds is self._copies[purpose]:
            self.holds = None
        self._device.copy(self._copies[purpose], self.handle, self._image_size)
        return self._copies[purpose]

    def readable(self) -> Buffer:
        return self.save("reading") if self._image_size else self.handle

    @contextmanager
    def changing(self) -> Iterator[Buffer]:
        """What it holds, as a buffer for one of our own kernels to change."""
        self.holds = None
        yield (buffer := self.readable())
        if buffer is not self.handle:
            self._device.copy(self.handle, buffer, self._image_size)

    def overrun(self, element_bytes: int) -> str | None:
        """Says where the guard zones were written, if they were, and mends them."""
        for offset, pattern in self._guards:
            found = self._device.read(self._whole, offset, GUARD_BYTES)
            if (damage := np.flatnonzero(found != pattern)).size:
                self._write_guards()
                first, last = (damage[[0, -1]] + offset - GUARD_BYTES) // element_bytes
                return (
                    f"the kernel wrote {'past the end' if offset else 'before the start'} of {self.name}, "
                    f"which has {self.size // element_bytes} elements: at {self.name}[{first}]"
                    + (f" and as far as {self.name}[{last}]" if last != first else "")
                    + f" (the guard zone is {GUARD_BYTES >> 10} KiB wide)"
                )
        return None

    def _write_guards(self) -> None:
        for offset, pattern in self._guards:
            self._device.write(self._whole, pattern, offset)
