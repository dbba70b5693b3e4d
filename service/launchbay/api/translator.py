"""Parses a JSON request in a process of its own, where parsing it here would stall other requests."""

import asyncio
import os
from collections import defaultdict
from typing import Any

from launchbay.api import jsontext
from launchbay.processes.forkserver import ForkServer
from launchbay.protocol.errors import Unavailable, from_problem
from launchbay.settings import GIB, Settings

_MOST_INLINE_BYTES = 4 << 20
_MOST_INLINE_VALUES = 16_000
_MEMORY_BYTES = 3 * GIB
_Reply = jsontext.Translated | jsontext.Refused


def is_quick(text: bytes) -> bool:
    return len(text) <= _MOST_INLINE_VALUES or (
        len(text) <= _MOST_INLINE_BYTES and jsontext.count(text, b",[{") <= _MOST_INLINE_VALUES
    )


class Translator:
    def __init__(self, settings: Settings) -> None:
        self._sandbox = settings.sandbox
        slots = max(1, min(settings.compilers, settings.staging_bytes // (2 * _MEMORY_BYTES)))
        self._turns = asyncio.Semaphore(slots)
        # A key's backlog waits here, so that another key never waits for more than one round of it.
        self._own_turns: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(slots))
        self._forks: ForkServer | None = None

    def start(self) -> None:
        self._forks = ForkServer(jsontext.__name__)

    def close(self) -> None:
        if self._forks is not None:
            self._forks.close()

    async def parse(self, owner: str, text: bytes) -> Any:
        """Long lists of numbers and long base64 texts may come back as NumPy arrays."""
        async with self._own_turns[owner], self._turns:
            with open(os.memfd_create("json"), "r+b") as source, open(os.memfd_create("arrays"), "r+b") as output:
                await asyncio.to_thread(source.write, text)
                source.flush()
                reply = await self._translate(len(text), source.fileno(), output.fileno())
                if isinstance(reply, jsontext.Refused):
                    raise from_problem(reply.problem)
                return jsontext.restore(reply, output.fileno())

    async def _translate(self, size: int, source: int, output: int) -> _Reply:
        assert self._forks is not None
        replies: asyncio.Queue[_Reply | None] = asyncio.Queue()
        arguments = [self._sandbox, _MEMORY_BYTES]
        try:
            child = await self._forks.spawn(arguments, _Reply, replies.put_nowait, lambda: replies.put_nowait(None))
        except OSError:
            raise Unavailable("no process could be started to parse the request. Send it again.") from None
        try:
            child.channel.send(size, [source, output])
            reply = await replies.get()
        finally:
            child.kill()
        if reply is None:
            raise Unavailable("the process that parsed the request was killed. Send it again.")
        return reply
