"""The relay between two socket pairs: it changes no byte, and lets in only what there is room for."""

import contextlib
import random
import socket

import pytest

from clwatch.protocol import limits
from clwatch.protocol.relay import Relay
from support.user import DEADLINE, until

GREETING = bytes(64)


def frame(length, long=False):
    head = b"\3" + length.to_bytes(8) if long or length > 255 else bytes((1, length))
    return head + b"\2" * length


@contextlib.contextmanager
def relayed(room):
    (peer, outer), (inner, zeromq) = socket.socketpair(), socket.socketpair()
    zeromq.settimeout(DEADLINE)
    with peer, zeromq, zeromq.makefile("rb") as stream:
        with contextlib.closing(Relay(inner, lambda: outer, room)) as relay:
            yield peer, relay, stream
        assert not stream.read()


@pytest.mark.parametrize("seed", range(30))
def test_frames_pass_whole_however_the_stream_is_cut(seed):
    chance = random.Random(seed)
    lengths = [chance.choice((0, 1, 2, 255, 256, chance.randrange(600))) for _ in range(20)]
    frames = [frame(length, chance.random() < 0.3) for length in lengths]
    whole = GREETING + b"".join(frames)
    with relayed(chance.randrange(600, 700)) as (peer, relay, stream):  # which is also the size of a read
        cuts = sorted(chance.sample(range(len(whole)), 40))
        for start, end in zip((0, *cuts), (*cuts, len(whole)), strict=True):
            peer.sendall(whole[start:end])
        assert stream.read(64) == GREETING
        for length, sent in zip(lengths, frames, strict=True):
            assert stream.read(len(sent)) == sent
            relay.took(length)


@pytest.mark.parametrize(("length", "admitted"), [(0, limits.UNREAD_FRAMES), (100, 10), (1001, 0)])
def test_no_more_is_let_in_than_there_is_room_for(length, admitted):
    with relayed(1000) as (peer, relay, stream):
        peer.sendall(GREETING + frame(length) * (admitted + 2))
        until(lambda: relay.stalled)
        assert stream.read(64 + len(frame(length)) * admitted) == GREETING + frame(length) * admitted
