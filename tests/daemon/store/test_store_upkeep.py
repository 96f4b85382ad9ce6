"""What the store keeps and drops, and how it takes damage."""

import asyncio
import os
import random
import resource

import pytest

from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.launch import Runs
from clwatchd.dispatch.catalog import Offer
from clwatchd.pipeline import plan
from clwatchd.store import database
from clwatchd.store.cache import StoredBuild
from clwatchd.store.history import SavedBuild
from clwatchd.store.store import Store
from clwatchd.toolchains.toolchain import Toolchain
from support import wire


def build(store, number, remember=True):
    """Returns its inputs, and the blob of its output."""
    source, output = b"source %d" % number, b"output %d" % number
    offer = Offer("toy", wire.TARGET, Toolchain("toy", "", "system"))
    (job,) = plan.jobs(wire.snapshot({"a.cl": source}), "a.cl", offer, may_run=False)
    store.blobs.put(source)
    store.cache.put(
        job.work.inputs, StoredBuild("ok", files={"program.s": (blob := store.blobs.put(output))})
    )
    if remember:
        store.history.record(
            SavedBuild(wire.report({"program.s": output}), job.work.inputs, Runs(), {}), None
        )
    return job.work.inputs, blob


def collect(store, cache_bytes=0, published=()):
    store.blobs.put(os.urandom(8))
    for blob in (store.folder / "blobs").iterdir():
        os.utime(blob, (0, 0))
    asyncio.run(store.collect(cache_bytes, published))
    return set(store.blobs.names())


def test_only_the_cache_is_dropped_for_space(tmp_path):
    store = Store(tmp_path)
    (_, remembered), (inputs, cached), (_, published) = (build(store, n, remember=n == 0) for n in range(3))
    assert {remembered, cached, published} <= collect(store, 1 << 20)
    assert store.cache.get(inputs)
    assert collect(store, 0, [published]) & {remembered, cached, published} == {remembered, published}
    assert store.cache.get(inputs) is None
    store.close()


def test_a_crowded_store_gives_up_its_cache_without_waiting_to_grow(tmp_path):
    store = Store(tmp_path)
    _, cached = build(store, 1, remember=False)
    assert cached in collect(store, 1 << 30)
    store.blobs.crowded = True
    assert cached not in collect(store, 1 << 30)
    store.close()


def test_a_damaged_history_is_kept_with_its_blobs_until_the_user_removes_it(tmp_path):
    store = Store(tmp_path)
    _, old = build(store, 1)
    store.close()
    (tmp_path / "history.sqlite").write_bytes(b"rot" * 999)
    assert old in collect(store)
    _, passing = build(store, 2, remember=False)
    assert collect(store) & {old, passing} == {old}
    (aside,) = tmp_path.glob("history.sqlite.damaged-*[0-9]")
    assert aside.read_bytes() == b"rot" * 999
    aside.unlink()
    assert old not in collect(store)
    store.close()


@pytest.mark.parametrize("seed", range(30))
def test_flipped_bits_give_a_miss_or_the_truth(tmp_path, seed):
    chance, store = random.Random(seed), Store(tmp_path)
    built = [build(store, number) for number in range(3)]
    truth = [revision.report for revision in store.history.revisions("/home/ada/blas", (), None)]
    store.close()
    for file in tmp_path.glob("*.sqlite"):
        data = bytearray(file.read_bytes())
        for index in chance.sample(
            [i for i, byte in enumerate(data) if byte and i >= 100], chance.choice((1, 5, 40))
        ):
            data[index] ^= 1 << chance.randrange(8)
        file.write_bytes(data)
    for inputs, blob in built:
        assert (found := store.cache.get(inputs)) is None or found.files == {"program.s": blob}
    kept = collect(store, 1 << 20)
    for revision in store.history.revisions("/home/ada/blas", (), None):
        assert revision.report in truth
        assert revision.report.files["program.s"] in kept
    inputs, blob = build(store, 9)
    assert store.cache.get(inputs).files == {"program.s": blob}
    assert next(store.history.recent("/home/ada/blas", truth[0].slot)).inputs == inputs
    store.close()


def test_a_newer_history_is_left_alone(tmp_path):
    store = Store(tmp_path)
    _, blob = build(store, 1)
    store.close()
    with (tmp_path / "history.sqlite").open("r+b") as file:
        file.seek(60)  # SQLite's user_version
        file.write((99).to_bytes(4))
    with pytest.raises(UnavailableError, match="newer clwatch"):
        build(store, 2)
    assert blob in collect(store)
    store.close()


def test_a_blob_outlasts_a_shortage_of_descriptors_and_a_damaged_one_is_written_again(tmp_path):
    blobs = Store(tmp_path).blobs
    blob, limit = blobs.put(b"a source"), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limit[1]))
    try:
        found = blobs.get(blob)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limit)
    assert (found, blobs.get(blob), blobs.lacking([blob])) == (None, b"a source", set())
    (tmp_path / "blobs" / blob).write_bytes(b"rot")
    assert (blobs.get(blob), blobs.lacking([blob])) == (None, {blob})
    assert blobs.get(blobs.put(b"a source")) == b"a source"


def test_an_sqlite_that_lacks_a_feature_is_named(monkeypatch):
    database.require_features()
    monkeypatch.setattr(database, "_FEATURES", "SELECT * FROM json_absent('[]')")
    with pytest.raises(UnavailableError, match="needs SQLite"):
        database.require_features()
