import asyncio
import random

import pytest

from launchbay.compiler.queue import MAX_QUEUED_BYTES, CompileQueue
from launchbay.protocol.errors import Busy


def test_keys_take_turns():
    async def scenario():
        queue, order = CompileQueue(1, 100, 60), []

        async def job(owner):
            async with queue.take(owner, 0):
                order.append(owner)
                await asyncio.sleep(0)

        await asyncio.gather(*map(job, "aaaaaaaabbbbcccc"))
        return "".join(order)

    order = asyncio.run(scenario())
    assert set(order[:5]) == set("abc") and order.endswith("aaa")


def test_long_waits_and_large_queues_are_refused():
    async def scenario():
        queue = CompileQueue(1, 100, 0.05)

        async def job(size):
            async with queue.take("a", size):
                pass

        async with queue.take("a", 0):
            waiting = asyncio.create_task(job(MAX_QUEUED_BYTES))
            await asyncio.sleep(0)
            with pytest.raises(Busy, match="bytes of code"):
                await job(1)
            with pytest.raises(Busy, match="seconds"):
                await waiting

    asyncio.run(scenario())


def test_cancelling_at_any_moment_loses_no_slot():
    async def scenario():
        queue, chance, running = CompileQueue(2, 1000, 60), random.Random(0), []

        async def job(owner):
            async with queue.take(owner, 1):
                running.append(owner)
                try:
                    assert len(running) <= 4 and running.count(owner) <= 2
                    await asyncio.sleep(0)
                finally:
                    running.remove(owner)

        jobs = []
        for _ in range(2000):
            jobs.append(asyncio.create_task(job(chance.choice("aaabcdef"))))
            if chance.random() < 0.5:
                chance.choice(jobs[-10:]).cancel()
                await asyncio.sleep(0)
        outcomes = await asyncio.gather(*jobs, return_exceptions=True)
        assert {type(outcome) for outcome in outcomes} == {type(None), asyncio.CancelledError}
        assert not queue.owners

    asyncio.run(scenario())
