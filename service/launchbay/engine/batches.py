"""Runs independent launches so that one's compile, binding and copies overlap another's time on the device."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from itertools import islice
from typing import TypeVar

from launchbay.binding.binder import PreparedLaunch
from launchbay.engine.launching import LaunchOutcome
from launchbay.engine.sharing import give_way
from launchbay.engine.staged_arrays import StagedArrays
from launchbay.protocol.errors import LaunchbayError, from_problem

T = TypeVar("T")
Outcome = LaunchOutcome | LaunchbayError


async def run_in_order(
    requests: Iterable[T],
    prepare: Callable[[T], Awaitable[PreparedLaunch]],
    stage: Callable[[], StagedArrays],
    run: Callable[[PreparedLaunch, StagedArrays], Awaitable[LaunchOutcome]],
    window: int,
) -> AsyncGenerator[Outcome]:
    """Each launch's outcome or error. At most `window` are under way, and an outcome is valid until the next is taken.

    They reserve their memory in order, or a launch could wait for what a later one holds until its turn to be read.
    """

    async def launch(request: T, arrays: StagedArrays, before: asyncio.Event, staged: asyncio.Event) -> Outcome:
        try:
            try:
                await give_way()
                prepared = await prepare(request)
            finally:
                await before.wait()
            await arrays.fill(prepared)
            staged.set()
            return await run(prepared, arrays)
        except LaunchbayError as error:
            return from_problem(error.problem())  # without the frames, which hold the request's arrays
        finally:
            staged.set()

    waiting = iter(requests)
    under_way: deque[tuple[asyncio.Task[Outcome], StagedArrays]] = deque()
    (staged := asyncio.Event()).set()
    try:
        while True:
            for request in islice(waiting, window - len(under_way)):
                before, staged, arrays = staged, asyncio.Event(), stage()
                under_way.append((asyncio.create_task(launch(request, arrays, before, staged)), arrays))
            if not under_way:
                return
            yield await under_way[0][0]
            under_way.popleft()[1].close()
    finally:
        for task, arrays in under_way:
            arrays.abandon()
            task.cancel()
            task.add_done_callback(lambda _, arrays=arrays: arrays.close())  # type: ignore[misc]
