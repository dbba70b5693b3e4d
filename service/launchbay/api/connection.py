"""uvicorn's HTTP protocol, with what large arrays and careless clients need from it.

A body can be received straight into shared memory, a request ends when its client goes away,
and a client that stalls loses its connection.
"""

import asyncio
from collections import deque
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from launchbay.protocol.errors import InvalidRequest

MAX_CONNECTIONS = 4096
MAX_HEAD_BYTES = 64 << 10
_READ_AHEAD_BYTES = 256 << 10
_SMALLEST_DIRECT_BYTES = 32 << 10
_SLOWEST_BYTES_PER_SECOND = 8 << 10


class Body:
    """One request's body as it arrives. `length` is None for a chunked one."""

    def __init__(self, connection: "Connection", cycle: RequestResponseCycle, length: int | None) -> None:
        self.length = length
        self.connection = connection
        self.cycle = cycle
        self.arrived = 0
        self.complete = False
        self.task: asyncio.Task[Any] | None = None
        self.waiter: asyncio.Future[None] | None = None
        self._chunks: deque[memoryview] = deque()
        self._buffered = 0

    def feed(self, data: bytes) -> None:
        self.arrived += len(data)
        if not self.cycle.response_complete:
            self._chunks.append(memoryview(data))
            self._buffered += len(data)
            if self._buffered > _READ_AHEAD_BYTES and self.arrived != self.length:
                self.connection.flow.pause_reading()
            self.wake()

    def end(self) -> None:
        self.complete = True
        self.wake()

    def wake(self) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)

    async def _wait(self) -> None:
        if self.cycle.waiting_for_100_continue:
            self.cycle.waiting_for_100_continue = False
            self.connection.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self.connection.flow.resume_reading()
        self.waiter = self.connection.loop.create_future()
        try:
            await self.waiter
        finally:
            self.waiter = None

    def _take(self, most: int) -> memoryview:
        chunk = self._chunks.popleft()
        if len(chunk) > most:
            self._chunks.appendleft(chunk[most:])
            chunk = chunk[:most]
        self._buffered -= len(chunk)
        return chunk

    async def next(self, most: int = 1 << 30) -> memoryview:
        """The next bytes, or none at the end."""
        while not self._chunks:
            if self.complete:
                return memoryview(b"")
            await self._wait()
        return self._take(most)

    async def peek(self, size: int) -> bytes:
        """The next `size` bytes, or all that are left, without taking them."""
        while self._buffered < size and not self.complete:
            await self._wait()
        return b"".join(chunk[:size] for chunk in self._chunks)[:size]

    async def read_into(self, view: memoryview) -> None:
        filled = 0
        while filled < len(view):
            missing = len(view) - filled
            if self._chunks:
                chunk = self._take(missing)
                view[filled : filled + len(chunk)] = chunk
                filled += len(chunk)
            elif self.complete:
                raise InvalidRequest(
                    f"the body ends after {self.arrived} bytes, which is less than its header describes."
                )
            elif self.length is not None and _SMALLEST_DIRECT_BYTES <= missing <= self.length - self.arrived:
                sink = _Sink(self, view[filled:])
                try:
                    await self._wait()
                finally:
                    sink.detach()
                return
            else:
                await self._wait()

    async def read(self, size: int) -> memoryview:
        if self._chunks and len(self._chunks[0]) >= size:
            return self._take(size)
        view = memoryview(bytearray(size))
        await self.read_into(view)
        return view

    async def require_end(self) -> None:
        if await self.next():
            raise InvalidRequest("the body goes on after the arrays that its header describes.")


class _Sink(asyncio.BufferedProtocol):
    """Stands in for the connection while the kernel writes part of a body straight to its place."""

    def __init__(self, body: Body, view: memoryview) -> None:
        self._body = body
        self._connection = body.connection
        self._view: memoryview | None = view
        self._connection.bypass_parser()
        self._switch_to(self)

    def _switch_to(self, protocol: asyncio.BaseProtocol) -> None:
        if not self._connection.transport.is_closing():
            self._connection.flow.pause_reading()  # the transport looks at the protocol's kind when it resumes
            self._connection.transport.set_protocol(protocol)
            self._connection.flow.resume_reading()

    def detach(self) -> None:
        if self._view is not None:
            self._view = None
            self._switch_to(self._connection)

    def get_buffer(self, sizehint: int) -> memoryview:
        assert self._view is not None
        return self._view

    def buffer_updated(self, nbytes: int) -> None:
        assert self._view is not None
        self._view = self._view[nbytes:]
        self._body.arrived += nbytes
        self._connection.received += nbytes
        self._connection.unparsed -= nbytes
        if not self._view:
            self.detach()
            self._body.complete = not self._connection.unparsed
            self._body.wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.connection_lost(exc)

    def pause_writing(self) -> None:
        self._connection.pause_writing()

    def resume_writing(self) -> None:
        self._connection.resume_writing()


class Connection(HttpToolsProtocol):
    """Puts a Body in each request's scope, which takes the place of ASGI's `receive`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.received = 0
        self.sent = 0
        self.unparsed = 0  # bytes of the current body that are still to come, and that the parser will not see
        self.bodies: list[Body] = []  # of the requests that are not yet answered
        self._body: Body | None = None
        self._head_start: int | None = 0
        self._progress: tuple[float, int] | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        for body in self.bodies:
            body.cycle.disconnected = True
            if body.task is not None:
                body.task.cancel()
        super().connection_lost(exc)

    def _renew_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def bypass_parser(self) -> None:
        assert self._body is not None and self._body.length is not None
        if not self.unparsed:
            self.unparsed = self._body.length - self._body.arrived
            self._renew_parser()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self.received += len(data)
        if self.unparsed:
            assert self._body is not None
            part, data = data[: self.unparsed], data[self.unparsed :]
            self.unparsed -= len(part)
            self._body.feed(part)
            if not self.unparsed:
                self._body.end()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        if self._head_start is not None and self.received - self._head_start > MAX_HEAD_BYTES:
            self.send_400_response(f"The request's headers are longer than {MAX_HEAD_BYTES} bytes.")

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with every request, and the parser would then skip the body."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            return self.send_400_response("This is not a proxy.")
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        head = b"%s %s HTTP/1.1\r\n%s\r\n" % (method, self.url, b"".join(lines))
        self._renew_parser()
        self.data_received(head + rest)

    def on_message_begin(self) -> None:
        self._head_start = self.received
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        super().on_headers_complete()
        headers = dict(self.headers)
        length = None if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
        self._head_start = self._progress = None
        self._body = Body(self, self.cycle, length)
        self.bodies.append(self._body)
        cast(dict[str, Any], self.scope)["launchbay"] = self._body, headers

    def on_body(self, body: bytes) -> None:
        assert self._body is not None
        self._body.feed(body)

    def on_message_complete(self) -> None:
        if self._body is not None and self._head_start is None:
            self._body.end()

    async def flush(self) -> None:
        """Wait until the transport has let go of all that was written, which may be views of shared memory."""
        if not self.transport.is_closing() and self.transport.get_write_buffer_size():
            self.transport.set_write_buffer_limits(0)
            await self.flow.drain()
            if not self.transport.is_closing():
                self.transport.set_write_buffer_limits()

    def check_progress(self, now: float, patience: float) -> None:
        """Drop a client that we are waiting for, if it has moved next to nothing for `patience` seconds."""
        backlog = self.transport.get_write_buffer_size()
        body = self._body
        owes_body = body is not None and not body.complete and (body.waiter is not None or body.cycle.response_complete)
        owes_head = self._head_start is not None and not self.bodies
        moved = self.received + self.sent - backlog
        if not (backlog or owes_body or owes_head):
            self._progress = None
        elif self._progress is None or abs(moved - self._progress[1]) >= _SLOWEST_BYTES_PER_SECOND * patience:
            self._progress = now, moved
        elif now - self._progress[0] > patience:
            self.transport.abort()
