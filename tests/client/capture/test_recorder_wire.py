import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clwatch.capturing import wire
from clwatch.capturing.memory import memory_of
from clwatch.capturing.wire import Buffer, Call, Kind, Offer, packed

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
buffers = st.builds(Buffer, st.integers(10, 99), st.integers(1, 2), st.integers(0, 40), st.integers(1, 20))


@seeded
@given(st.lists(st.binary(max_size=20) | buffers, max_size=5), st.data())
def test_an_offer_is_read_whole_or_not_at_all(arguments, data):
    content = packed(1, 2, 3, 0, 16, 64, 8, 0, 0, len(arguments)) + b"".join(
        packed(Kind.VALUE, len(one)) + one
        if isinstance(one, bytes)
        else packed(Kind.BUFFER, one.handle, one.parent, one.offset, one.size)
        for one in arguments
    )
    assert Call(io.BytesIO(content)).offer() == Offer(1, 2, 3, (), (64, 8), (), False, tuple(arguments))
    with pytest.raises(EOFError):
        Call(io.BytesIO(content[: data.draw(st.integers(0, len(content) - 1))])).offer()


def test_another_version_is_refused():
    with pytest.raises(ValueError, match="version 2"):
        Call(io.BytesIO(packed(wire.VERSION + 1, 0))).topic()


@seeded
@given(st.lists(buffers, max_size=6))
def test_each_byte_that_arguments_reach_is_read_once(arguments):
    memory = memory_of(Offer(1, 1, 1, (), (1,), (), False, tuple(arguments)))
    for position, buffer in enumerate(arguments):
        place = memory.places[position]
        read = memory.reads[place.read]
        assert (read.handle, read.offset + place.offset, place.size) == (
            buffer.parent,
            buffer.offset,
            buffer.size,
        )
        assert place.offset + place.size <= read.size
    reached = {(one.parent, one.offset + at) for one in arguments for at in range(one.size)}
    assert sum(read.size for read in memory.reads) == len(reached)
