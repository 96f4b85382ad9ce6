import asyncio
import sys
import uuid

import pytest

from clwatchd.dispatch.turns import holder, turn

HOLD = """
import asyncio, sys
from clwatchd.dispatch.turns import turn
async def main():
    async with turn(sys.argv[1], "alice: saxpy.cl"):
        print(flush=True)
        await asyncio.Event().wait()
asyncio.run(main())
"""


@pytest.fixture
def device():
    return f"test:{uuid.uuid4()}"


def test_a_killed_holder_frees_the_device(device):
    async def take():
        async with turn(device, "bob"):
            while holder(device) == "alice: saxpy.cl":  # a dying process closes its sockets one by one
                await asyncio.sleep(0)
            return holder(device)

    async def main():
        other = await asyncio.create_subprocess_exec(sys.executable, "-c", HOLD, device, stdout=-1)
        try:
            await other.stdout.readline()
            waiting = asyncio.create_task(take())
            async with turn(device + " another", "carol"):
                await asyncio.sleep(0)
                assert (holder(device), waiting.done()) == ("alice: saxpy.cl", False)
        finally:
            other.kill()
            await other.wait()
        assert await asyncio.wait_for(waiting, 30) == "bob"

    asyncio.run(main())
    assert holder(device) is None


def test_turns_never_overlap_and_the_one_who_waits_is_next(device):
    log = []

    async def work(name, times):
        for _ in range(times):
            async with turn(device, name):
                log.append(name)
                await asyncio.sleep(0)
                assert holder(device) == name

    async def main():
        await asyncio.wait_for(asyncio.gather(work("batch", 3), work("save", 1)), 30)

    asyncio.run(main())
    assert log == ["batch", "save", "batch", "batch"]


def test_a_cancelled_waiter_leaves_nothing_behind(device):
    async def take(name):
        async with turn(device, name):
            return holder(device)

    async def main():
        async with turn(device, "first"):
            waiting = asyncio.create_task(take("second"))
            await asyncio.sleep(0)
            waiting.cancel()
            await asyncio.wait([waiting])
        return await asyncio.wait_for(take("line\nbreak " + "é" * 100), 30)

    assert asyncio.run(main()).startswith("line?break ééé")
