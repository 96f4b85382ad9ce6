"""The items of several asynchronous generators, in the order in which they come."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Generic, Self, TypeVar

T = TypeVar("T")


class Merge(Generic[T]):
    """Ends when every stream has, and raises what any of them raises. Streams may be added on the way."""

    def __init__(self) -> None:
        self._items: asyncio.Queue[tuple[AsyncGenerator[T, None], T | None]] = asyncio.Queue()
        self._tasks: dict[AsyncGenerator[T, None], asyncio.Task[None]] = {}

    def add(self, stream: AsyncGenerator[T, None]) -> None:
        async def forward() -> None:
            async with aclosing(stream):
                async for item in stream:
                    self._items.put_nowait((stream, item))

        self._tasks[stream] = task = asyncio.create_task(forward())
        task.add_done_callback(lambda _: self._items.put_nowait((stream, None)))

    def drop(self, stream: AsyncGenerator[T, None]) -> None:
        """Nothing more of it comes, not even what it has yielded already."""
        if (task := self._tasks.pop(stream, None)) and not task.cancel() and not task.cancelled():
            task.exception()  # nobody is left to hear of it

    def close(self) -> None:
        for stream in list(self._tasks):
            self.drop(stream)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while self._tasks:
            stream, item = await self._items.get()
            if stream in self._tasks:
                if item is not None:
                    return item
                self._tasks.pop(stream).result()
        raise StopAsyncIteration
