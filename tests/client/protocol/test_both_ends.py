"""A client's conversation and a daemon's session, joined by queues that a seeded chance drains."""

import asyncio
import json
import random
from collections import deque

import pytest

from clwatch.hosts.conversation import Conversation
from clwatch.mirror.folder import Mirror
from clwatch.protocol import codec
from clwatch.protocol import messages as m
from clwatch.protocol.record import sha256
from clwatchd.net.session import Session
from clwatchd.store import owners
from support import wire
from support.user import assert_whole


class Pair:
    def __init__(self, daemon, out):
        self.up, self.down, self.mirror = deque(), deque(), Mirror(out)
        self.session = Session(daemon, None, lambda message: self.down.append(codec.encode(message)))
        self.talk = Conversation(
            "toy", self.mirror, lambda one: self.up.append(codec.encode(one)), subscribe=False
        )

    def push(self, sources):
        self.talk.push(wire.snapshot(sources), {sha256(source): source for source in sources.values()}.get)

    async def step(self, way):
        if way == "up" and self.up:
            self.session.handle(codec.decode_from_client(self.up.popleft()))
        elif way == "down" and self.down:
            list(self.talk.handle(codec.decode_from_daemon(self.down.popleft())))
        else:
            await asyncio.sleep(0)

    async def settle(self):
        async with asyncio.timeout(30):
            while not self.talk.settled:
                for way in ("up", "turn", "down"):
                    await self.step(way)
                if not self.up and not self.down:
                    await asyncio.sleep(0.001)

    def close(self):
        self.session.close()
        self.mirror.close()


def assert_mirrors(out, sources):
    folders = {file.parent.parent.name: file.parent for file in out.rglob("report.json")}
    assert folders.keys() == sources.keys()
    for name, folder in folders.items():
        assert_whole(folder)
        report = json.loads((folder / "report.json").read_text())
        assert report["status"] == "ok"
        assert report["files"] == {file: sha256(data) for file, data in wire.compiled(sources[name]).items()}


@pytest.mark.parametrize("seed", range(15))
def test_the_mirror_ends_right_whatever_the_order_and_the_losses(tmp_path, seed):
    async def main():
        chance, daemon, sources = random.Random(seed), wire.toy_daemon(tmp_path), {"0.cl": b"first"}
        pair = Pair(daemon, tmp_path / "out")
        pair.push(sources)
        for _ in range(300):
            (act,) = chance.choices(
                ("up", "down", "turn", "save", "delete", "cut", "rot"), (8, 8, 16, 2, 0.5, 0.3, 0.5)
            )
            if act == "save":
                words = chance.sample(("one", "two", "three", "four", "five", "large"), 2)
                sources[f"{chance.randrange(4)}.cl"] = (
                    f"{' '.join(words)} {chance.randrange(1000):9}".encode()
                )
            elif act == "delete":
                sources.pop(f"{chance.randrange(1, 4)}.cl", None)
            elif act == "cut":
                pair.close()
                pair = Pair(daemon, tmp_path / "out")
            elif act == "rot":
                for blob in tmp_path.glob("owners/*/blobs/*"):
                    blob.write_bytes(b"rot") if chance.random() < 0.5 else None
            if act in ("save", "delete", "cut"):
                pair.push(sources)
            else:
                await pair.step(act)
        await pair.settle()
        assert_mirrors(tmp_path / "out", sources)
        pair.close()
        await daemon.close()

    asyncio.run(main())


def test_a_reader_that_wakes_gets_the_state_and_no_backlog(tmp_path):
    async def main():
        daemon = wire.toy_daemon(tmp_path)
        pair = Pair(daemon, tmp_path / "out")
        for number in range(100):
            source = b"one %d" % number
            pair.session.handle(m.Submit(1, wire.snapshot({"a.cl": source}), contents=(source,)))
            for _ in range(8):
                await asyncio.sleep(0)
        assert len(pair.down) <= 5
        pair.push({"a.cl": source})
        await pair.settle()
        assert_mirrors(tmp_path / "out", {"a.cl": source})
        pair.close()
        await daemon.close()

    asyncio.run(main())


def test_a_lost_blob_of_a_superseded_result_does_not_leave_the_client_waiting(tmp_path):
    async def main():
        daemon = wire.toy_daemon(tmp_path)
        pair = Pair(daemon, tmp_path / "out")
        blobs = daemon.owners[owners.LOCAL].store.blobs
        pair.push({"a.cl": b"first"})
        await pair.settle()
        for source in (b"large and soon superseded", b"last"):
            pair.push({"a.cl": source})
            for _ in range(20):
                await pair.step("up")
            if source != b"last":  # leaves the window room for the next save's updates
                pair.down = deque([pair.down[-1]])
                pair.session.handle(m.Ack(codec.decode_from_daemon(pair.down[0]).sequence - 1))
        lost = sha256(wire.compiled(b"large and soon superseded")["program.bin"])
        assert not blobs.lacking([lost])
        next(tmp_path.glob(f"owners/*/blobs/{lost}")).unlink()
        await pair.settle()
        assert_mirrors(tmp_path / "out", {"a.cl": b"last"})
        pair.close()
        await daemon.close()

    asyncio.run(main())
