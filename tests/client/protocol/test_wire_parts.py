import random
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clwatch.protocol import codec, delta, limits, transfer
from clwatch.protocol import messages as m
from clwatch.protocol.record import sha256
from clwatch.system import names
from support import wire


@pytest.mark.parametrize("compress", [False, True])
def test_every_message_comes_back_as_it_went(compress):
    for message in wire.from_client():
        assert codec.decode_from_client(codec.encode(message, compress=compress)) == message
    for message in wire.from_daemon():
        assert codec.decode_from_daemon(codec.encode(message, compress=compress)) == message


def test_compression_is_used_only_where_it_pays():
    def size(data, compress=True):
        return len(codec.encode(m.Pieces((m.Piece("0" * 64, 1, data),)), compress=compress))

    text, noise = b"v_add_f32 v0, v1, v2\n" * 1000, random.Random(0).randbytes(200_000)
    assert size(text) < size(text, False) / 10
    assert size(noise) <= size(noise, False)
    assert size(b"a" * 100) == size(b"a" * 100, False)


@pytest.mark.parametrize("seed", range(10))
def test_differences_add_up_to_the_snapshot_and_hold_only_what_changed(seed):
    chance, sources, sent, held = random.Random(seed), {}, None, None
    for revision in range(30):
        before, name = dict(sources), f"{chance.randrange(6)}.cl"
        sources[name] = chance.randbytes(1)
        if chance.random() < 0.3:
            del sources[name]
        submit = delta.difference(revision, sent, sent := wire.snapshot(sources))
        held = delta.applied(held, codec.decode_from_client(codec.encode(submit)))
        assert held == sent
        assert {*submit.snapshot.files, *submit.removed_files} == ({name} if before != sources else set())


@pytest.mark.parametrize("seed", range(30))
def test_blobs_arrive_whole_in_bounded_pieces(seed, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 16)
    chance = random.Random(seed)
    blobs = {
        sha256(data := chance.randbytes(chance.choice((0, 1, 15, 16, 17, 32, 99)))): data for _ in range(12)
    }
    blobs |= dict.fromkeys(chance.sample(sorted(blobs), 2))
    sender, receiver, later, arrived = transfer.Sender(blobs.get), transfer.Receiver(100), list(blobs), {}
    while later or receiver.lacking:
        receiver.need(later.pop() for _ in range(min(len(later), chance.randint(1, 3))))
        pieces = sender.answer(want := receiver.next_want())
        assert receiver.next_want() is None
        assert sum(len(piece.data) for piece in pieces.pieces) <= 16 * want.chunks <= 16 * limits.CHUNKS
        arrived |= receiver.receive(pieces)
    assert arrived == blobs


def test_pieces_grow_on_a_fast_line_and_shrink_when_it_slows(monkeypatch):
    clock, content, sizes = SimpleNamespace(now=0), bytes(30 * limits.CHUNK_BYTES), []
    monkeypatch.setattr(transfer, "time", SimpleNamespace(monotonic=lambda: clock.now))
    sender, receiver = transfer.Sender(lambda _: content), transfer.Receiver(len(content))
    receiver.need([sha256(content)])
    for seconds in (0.02, 0.02, 0.02, 0.02, 3, 3, 0.02, 0.02):
        answer = sender.answer(receiver.next_want())
        clock.now += seconds
        assert not list(receiver.receive(answer))
        sizes.append(len(answer.pieces[0].data) // limits.CHUNK_BYTES)
    assert sizes == [1, 2, 4, 8, 8, 1, 1, 2]
    greedy = sender.answer(m.Want((sha256(content),), chunks=1000))
    assert len(greedy.pieces[0].data) == limits.CHUNKS * limits.CHUNK_BYTES


@pytest.mark.parametrize(
    ("piece", "complaint"),
    [
        (m.Piece(sha256(b"right"), 5, b"wrong"), "does not match its hash"),
        (m.Piece(sha256(b"right"), 101, b"r"), "larger than the limit"),
        (m.Piece(sha256(b"other"), 5, b"other"), "not asked for"),
    ],
)
def test_a_false_piece_is_refused(piece, complaint):
    receiver = transfer.Receiver(100)
    receiver.need([sha256(b"right")])
    receiver.next_want()
    with pytest.raises(codec.ProtocolError, match=complaint):
        list(receiver.receive(m.Pieces((piece,))))


_NAMES = st.text(max_size=200) | st.sampled_from(
    ["..", "CON", "nul.cl", "K", "k", "\xe9", "e\u0301", "é" * 200]
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.sets(_NAMES, max_size=6))
def test_any_names_become_safe_and_distinct(given_names):
    safe = names.distinct(given_names).values()
    assert all(map(names.is_safe, safe))
    assert len(set(map(names.folded, safe))) == len(given_names)
