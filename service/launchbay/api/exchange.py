"""One request, from its headers to the last byte of its reply."""

import asyncio
import time
from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from starlette.types import Message, Scope, Send

from launchbay.api.connection import Body
from launchbay.api.service import Service

Chunk = bytes | memoryview
_LARGEST_COPIED_REPLY = 256 << 10
_LARGEST_DISCARDED_BODY = 1 << 30


@dataclass(slots=True)
class Answer:
    """A reply that is either whole, as a list of parts, or streamed."""

    media_type: str
    content: list[Chunk] | AsyncIterable[Chunk]
    status: int = 200
    headers: Iterable[tuple[bytes, bytes]] = ()


class Exchange:
    def __init__(self, service: Service, scope: Scope, send: Send) -> None:
        self.service = service
        self.id = ""
        self.route = "other"
        self.owner = ""
        self.started = time.monotonic()
        self.status = 0
        self.code: str | None = None
        self.body: Body = scope["launchbay"][0]
        self.headers: dict[bytes, bytes] = scope["launchbay"][1]
        self._send = send
        self._cleanups: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        self.body.task = asyncio.current_task()

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def on_close(self, cleanup: Callable[..., object], *arguments: Any) -> None:
        """Run this once the reply has left, or never will."""
        self._cleanups.append((cleanup, arguments))

    def close(self) -> None:
        connection = self.body.connection
        connection.bodies.remove(self.body)
        if not self.body.cycle.response_complete:
            self.body.cycle.disconnected = True
            connection.transport.abort()  # drops any view of shared memory that is still to be written
        for cleanup, arguments in reversed(self._cleanups):
            cleanup(*arguments)

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            own = (b"x-request-id", self.id.encode()), (b"x-content-type-options", b"nosniff")
            message["headers"] = [*message["headers"], *own]
            body = self.body
            if not body.complete and (
                body.cycle.waiting_for_100_continue or (body.length or 0) - body.arrived > _LARGEST_DISCARDED_BODY
            ):
                body.cycle.keep_alive = False
        await self._send(message)

    async def _write(self, chunk: Chunk, *, last: bool = False) -> None:
        self.body.connection.sent += len(chunk)
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})

    async def answer(self, answer: Answer) -> None:
        content = answer.content
        headers = [(b"content-type", answer.media_type.encode()), *answer.headers]
        size = sum(map(len, content)) if isinstance(content, list) else None
        if size is not None and answer.status != 204:
            headers.append((b"content-length", b"%d" % size))
        await self.send({"type": "http.response.start", "status": answer.status, "headers": headers})
        if not isinstance(content, list):
            async for chunk in content:
                await self._write(chunk)
        elif size is not None and size <= _LARGEST_COPIED_REPLY:
            return await self._write(b"".join(content), last=True)
        else:
            for chunk in content:
                await self._write(chunk)
        await self.body.connection.flush()
        await self._write(b"", last=True)
