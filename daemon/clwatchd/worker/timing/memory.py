"""A buffer or an image on the device, with the copies that restore it and guard zones around it."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from clwatchd.worker.timing.contents import Content
from clwatchd.worker.timing.images import ImageLayout
from clwatchd.worker.timing.layouts import Array
from clwatchd.worker.timing.problems import Interruptible

GUARD_BYTES = 64 << 10
"""On each side. A multiple of any device's alignment for sub-buffers."""


class Memory:
    """Shared by the builds that are compared, so that neither gains by where its data lies."""

    def __init__(self, queue: cl.CommandQueue, content: Content, image: ImageLayout | None) -> None:
        self._queue = queue
        self._image = image
        self.name = content.name
        self.size = content.size
        self.initial = self._allocate(self.size)
        self.holds: cl.Buffer | None = None
        """The copy that the kernel's memory is known to equal."""
        self._copies: dict[str, cl.Buffer] = {}
        self._guards: list[tuple[int, Array]] = []
        self.handle: cl.Buffer | cl.Image
        """What the kernel is given."""
        if image:
            self.handle = image.create(queue.context)
            return
        self._whole = self._allocate(self.size + 2 * GUARD_BYTES)
        self.handle = self._whole.get_sub_region(GUARD_BYTES, self.size)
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
            cl.enqueue_copy(self._queue, self.initial, chunk, dst_offset=offset)
            offset += chunk.size
            yield None

    def restore(self, source: cl.Buffer) -> None:
        if self.holds is not source:
            self._copy(self.handle, source)
            self.holds = source

    def save(self, purpose: str) -> cl.Buffer:
        """A copy of what it holds now, good until the next for the same purpose."""
        if purpose not in self._copies:
            self._copies[purpose] = self._allocate(self.size)
        if self.holds is self._copies[purpose]:
            self.holds = None
        self._copy(self._copies[purpose], self.handle)
        return self._copies[purpose]

    def readable(self) -> cl.Buffer:
        return self.handle if isinstance(self.handle, cl.Buffer) else self.save("reading")

    @contextmanager
    def changing(self) -> Iterator[cl.Buffer]:
        """What it holds, as a buffer for one of our own kernels to change."""
        self.holds = None
        yield (buffer := self.readable())
        if buffer is not self.handle:
            self._copy(self.handle, buffer)

    def overrun(self, element_bytes: int) -> str | None:
        """Says where the guard zones were written, if they were, and mends them."""
        for offset, pattern in self._guards:
            found = np.empty_like(pattern)
            cl.enqueue_copy(self._queue, found, self._whole, src_offset=offset)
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
            cl.enqueue_copy(self._queue, self._whole, pattern, dst_offset=offset)

    def _allocate(self, size: int) -> cl.Buffer:
        return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size)

    def _copy(self, to: Any, source: Any) -> None:
        if self._image:
            region = self._image.size
            where: dict[str, Any] = {"offset": 0, "origin": (0,) * len(region), "region": region}
            cl.enqueue_copy(self._queue, to, source, **where)
        else:
            cl.enqueue_copy(self._queue, to, source, byte_count=self.size)
