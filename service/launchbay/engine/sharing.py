"""Keeps the preparing of many launches from holding up the event loop, which answers every other request."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
_LONGEST_PASS_SECONDS = 0.005
_THREADS_FOR_EACH_OWNER = 2
_pass_started: dict[asyncio.AbstractEventLoop, float] = {}


async def give_way() -> None:
    """Returns at once, unless callers have had their time in this pass of the loop. Then sockets are served first."""
    loop = asyncio.get_running_loop()
    while loop in _pass_started:
        if time.monotonic() - _pass_started[loop] < _LONGEST_PASS_SECONDS:
            return
        await asyncio.sleep(0)
    _pass_started[loop] = time.monotonic()
    loop.call_soon(_pass_started.pop, loop)


@cache
def _threads_of(owner: str) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS_FOR_EACH_OWNER, "binding")


async def in_thread(owner: str, work: Callable[..., T], *arguments: Any) -> T:
    """For work in Python. Each such thread competes with the loop for the interpreter, so an owner has only a few."""
    return await asyncio.get_running_loop().run_in_executor(_threads_of(owner), work, *arguments)
