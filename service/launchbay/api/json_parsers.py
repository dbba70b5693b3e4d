"""Parses a JSON request in a process of its own, where parsing it here would stall other requests."""

import asyncio
from typing import Any

from launchbay.api import jsontext
from launchbay.fairness import FairLimit
from launchbay.processes.forkserver import ForkServer
from launchbay.processes.shared_memory import memory_file
from launchbay.protocol.errors import Unavailable, from_problem
from launchbay.settings import GIB, Settings

_MOST_INLINE_BYTES = 4 << 20
_MOST_INLINE_VALUES = 16_000
_MEMORY_BYTES = 3 * GIB
_Reply = jsontext.Parsed | jsontext.Refused


def is_quick(text: bytes) -> bool:
    return len(text) <= _MOST_INLINE_VALUES or (
        len(text) <= _MOST_INLINE_BYTES and jsontext.count(text, b",[{") <= _MOST_INLINE_VALUES
    )


class JsonParserPool:
    def __init__(self, settings: Settings) -> None:
        self._sandbox = settings.sandbox
        slots = max(1, min(settings.compilers, settings.staging_bytes // (2 * _MEMORY_BYTES)))
        self._slots = FairLimit("every JSON parser", slots, slots, settings.queue_seconds)
        self._forks = ForkServer("json", jsontext.__name__)

    def close(self) -> None:
        self._forks.close()

    async def parse(self, owner: str, text: bytes) -> Any:
        """Long lists of numbers and long base64 texts may come back as NumPy arrays."""
        async with self._slots.slot(owner):
            with open(memory_file("json"), "r+b") as source, open(memory_file("arrays"), "r+b") as output:
                await asyncio.to_thread(source.write, text)
                source.flush()
                reply = await self._parse_in_child(len(text), source.fileno(), output.fileno())
                if isinstance(reply, jsontext.Refused):
                    raise from_problem(reply.problem)
                return jsontext.restore(reply, output.fileno())

    async def _parse_in_child(self, size: int, source: int, output: int) -> _Reply:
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
