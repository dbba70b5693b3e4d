"""One request, from its headers to the last byte of its reply."""

import asyncio
import time
from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from starlette.types import Message, Scope, Send
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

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
        while self._cleanups:
            cleanup, arguments = self._cleanups.pop()
            cleanup(*arguments)

    def _own_headers(self) -> tuple[tuple[bytes, bytes], ...]:
        return (b"x-request-id", self.id.encode()), (b"x-content-type-options", b"nosniff")

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self._own_headers()]
            body = self.body
            if not body.complete and (
                body.cycle.waiting_for_100_continue or (body.length or 0) - body.arrived > _LARGEST_DISCARDED_BODY
            ):
                body.cycle.keep_alive = False
        await self._send(message)

    async def _write(self, chunk: Chunk, *, last: bool = False) -> None:
        self.body.connection.sent += len(chunk)
        await self._send({"type": "http.response.body", "body": chunk, "more_body": not last})

    def _can_skip_asgi(self, size: int | None) -> bool:
        body, cycle = self.body, self.body.cycle
        usual = body.complete and cycle.keep_alive and cycle.scope["method"] == "POST"
        return usual and (size or 0) <= _LARGEST_COPIED_REPLY and not (cycle.flow.write_paused or cycle.disconnected)

    def _write_whole(self, status: int, headers: list[tuple[bytes, bytes]], content: list[Chunk]) -> None:
        """A small reply leaves in one system call, and holds no view of shared memory."""
        cycle = self.body.cycle
        lines = [b"%b: %b\r\n" % header for header in (*cycle.default_headers, *headers, *self._own_headers())]
        reply = b"".join([STATUS_LINE[status], *lines, b"\r\n", *content])
        cycle.transport.write(reply)
        self.status = status
        self.body.connection.sent += len(reply)
        cycle.response_started = cycle.response_complete = True
        cycle.on_response()

    async def answer(self, answer: Answer) -> None:
        content = answer.content
        headers = [(b"content-type", answer.media_type.encode()), *answer.headers]
        size = sum(map(len, content)) if isinstance(content, list) else None
        if size is not None and answer.status != 204:
            headers.append((b"content-length", b"%d" % size))
        if isinstance(content, list) and self._can_skip_asgi(size):
            return self._write_whole(answer.status, headers, content)
        await self.send({"type": "http.response.start", "status": answer.status, "headers": headers})
        if not isinstance(content, list):
            async for chunk in content:
                await self._write(chunk)
        else:
            for chunk in content:
                await self._write(chunk)
        await self.body.connection.flush()
        await self._write(b"", last=True)
