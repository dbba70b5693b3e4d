"""uvicorn's HTTP protocol, with what large arrays and careless clients need. Nothing else touches its internals.

A body can be received straight into shared memory, a request ends when its client goes away,
and a client that stalls loses its connection.
"""

import asyncio
import socket
from collections import deque
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from itertools import chain
from typing import Any, cast

import httptools
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from launchbay.api.headers import by_name
from launchbay.api.pace import Pace, unacknowledged_bytes
from launchbay.api.peers import is_own_user
from launchbay.protocol.errors import InvalidRequest

MAX_CONNECTIONS = 4096
MAX_HEAD_BYTES = 64 << 10
MAX_PIPELINED = 128
_READ_AHEAD_BYTES = 256 << 10
_SMALLEST_DIRECT_BYTES = 32 << 10
_LARGEST_DISCARDED_BODY = 1 << 30
_ESTABLISHED = b"\x01"
_MALFORMED = "The request is not valid HTTP/1.1."
_LONG_HEAD = f"The request's headers are longer than {MAX_HEAD_BYTES} bytes."


class Body:
    """One request's body as it arrives. `length` is None for a chunked one."""

    def __init__(self, connection: "Connection", cycle: RequestResponseCycle, headers: dict[bytes, bytes]) -> None:
        self.headers = headers
        self.length = None if b"transfer-encoding" in headers else int(headers.get(b"content-length", 0))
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
            self.cycle.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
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

    async def gather(self, size: int) -> None:
        """Wait until `size` bytes can be taken, or all that are left."""
        while self._buffered < size and not self.complete:
            await self._wait()

    async def peek(self, size: int) -> bytes:
        await self.gather(size)
        if self._chunks and len(self._chunks[0]) >= size:
            return self._chunks[0][:size].tobytes()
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


class _Outlet:
    """The transport as a reply sees it, so that the connection decides how it is closed."""

    def __init__(self, transport: asyncio.Transport, close: Callable[[], None]) -> None:
        self._transport = transport
        self.is_closing = transport.is_closing
        self.close = close
        self.head: list[bytes] | None = None  # an empty list collects the next write, which leaves with the one after

    def write(self, data: bytes) -> None:
        if self.head == []:
            self.head.append(data)
        elif not self.is_closing():  # a reset closes the transport a moment before the request is cancelled
            self._transport.writelines([*(self.head or ()), data])
            self.head = None


class Connection(HttpToolsProtocol):
    """Puts a Body in each request's scope, which takes the place of ASGI's `receive`."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.app = partial(self._serve, self.app)
        self.received = 0
        self.sent = 0
        self.unparsed = 0  # bytes of the current body that are still to come, and that the parser will not see
        self.bodies: list[Body] = []  # of the requests that are not yet answered
        self.last_heard = self.loop.time()
        self._body: Body | None = None
        self._pieces: list[bytes] = []  # joined for each read, because tiny chunks would cost far more than they hold
        self._in_head = True
        self._framing = 0  # bytes in the reads since a head ended or a body last grew
        self._deaf = False  # whatever else arrives is thrown away
        self._pace: Pace | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # so that a write is tried at once, and pauses us until all of it has left
        self._outlet = _Outlet(transport, self._close_after_reply)
        if len(self.connections) > MAX_CONNECTIONS:
            idle = (each for each in cast(set[Connection], self.connections) if not each.bodies)
            quietest = min(idle, key=lambda each: each.last_heard)
            self.connections.remove(quietest)
            quietest.transport.abort()

    @cached_property
    def from_own_user(self) -> bool:
        return self.client is not None and self.server is not None and is_own_user(self.client, self.server)

    async def _serve(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        body: Body = scope["body"]
        body.task = asyncio.current_task()
        try:
            if not body.cycle.disconnected:
                await app(scope, receive, partial(self._send, body, send))
        finally:
            self.bodies.remove(body)
            del scope["body"]  # which refers to the scope, so that the request would wait for a collection
            if not body.cycle.response_complete:
                body.cycle.disconnected = True
                self.transport.abort()  # drops any view of shared memory that is still to be written

    def _send(self, body: Body, send: Send, message: Message) -> Awaitable[None]:
        cycle, size = body.cycle, len(message.get("body", b""))
        self.sent += size
        if not cycle.response_started:
            if cycle.scope["method"] == "POST":
                self._outlet.head = []  # a small reply is then one system call
            unread = 0 if body.complete else (body.length or 0) - body.arrived
            if unread > _LARGEST_DISCARDED_BODY or (cycle.waiting_for_100_continue and not body.complete):
                cycle.keep_alive = False
        if (
            cycle.scope["http_version"] == "1.0"
        ):  # it has no chunks, so a reply of unknown length ends with its connection
            cycle.chunked_encoding, cycle.expected_content_length = False, size
        return send(message)

    def eof_received(self) -> None:
        if self.bodies:
            self.transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop_requests()
        super().connection_lost(exc)

    def _drop_requests(self) -> None:
        for body in self.bodies:
            body.cycle.disconnected = True
            if body.task is not None:
                body.task.cancel()

    def _close_after_reply(self) -> None:
        """Closing with bytes unread resets the connection, and a client that is still sending then loses the reply."""
        assert self._body is not None
        if self.pipeline or self.transport.is_closing() or (self._body.complete and not self._deaf):
            self.transport.close()
        else:
            self._deaf = True
            self.transport.write_eof()

    def _stop_listening(self, reason: str) -> None:
        """Requests that came whole are still answered."""
        self._deaf = True
        if self.bodies and self.bodies[-1].complete:
            self.cycle.keep_alive = False
        elif any(body.cycle.response_started for body in self.bodies):
            self.transport.abort()
        else:
            self._drop_requests()
            self.send_400_response(reason)

    def _renew_parser(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)

    def bypass_parser(self) -> None:
        assert self._body is not None and self._body.length is not None
        if not self.unparsed:
            self.unparsed = self._body.length - self._body.arrived
            self._renew_parser()

    def data_received(self, data: bytes) -> None:
        if self._deaf:
            return
        self._unset_keepalive_if_required()
        self.received += len(data)
        self.last_heard = self.loop.time()
        if self.unparsed:
            assert self._body is not None
            part, data = data[: self.unparsed], data[self.unparsed :]
            self.unparsed -= len(part)
            self._body.feed(part)
            if not self.unparsed:
                self._body.end()
        self._framing += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            return self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError as error:
            if isinstance(error.__context__, InvalidRequest):
                return self._stop_listening(error.__context__.detail)
            return self._stop_listening(_LONG_HEAD if self._head_bytes() > MAX_HEAD_BYTES else _MALFORMED)
        if self._pieces:
            self._feed_pieces()
        if self._framing > MAX_HEAD_BYTES:
            self._stop_listening(_LONG_HEAD)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with every request, and the parser would then skip the body."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            return self._stop_listening("This is not a proxy.")
        lines = [b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        head = b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines))
        self._renew_parser()
        self.data_received(head + rest)

    def _head_bytes(self) -> int:
        return len(self.url) + sum(map(len, chain.from_iterable(self.headers))) if self.headers is not None else 0

    def on_message_begin(self) -> None:
        if len(self.bodies) == MAX_PIPELINED:
            raise httptools.HttpParserError
        self._in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if self._framing > MAX_HEAD_BYTES and self._head_bytes() > MAX_HEAD_BYTES:
            raise httptools.HttpParserError
        if self.parser.should_upgrade():
            return
        headers = by_name(self.headers, self.parser.get_http_version())
        super().on_headers_complete()
        self.cycle.transport = cast(asyncio.Transport, self._outlet)
        self._in_head, self._framing, self._pace = False, 0, None
        self._body = Body(self, self.cycle, headers)
        self.bodies.append(self._body)
        cast(dict[str, Any], self.scope)["body"] = self._body

    def on_body(self, body: bytes) -> None:
        self._pieces.append(body)

    def _feed_pieces(self) -> None:
        assert self._body is not None
        self._body.feed(b"".join(self._pieces))
        self._pieces.clear()
        self._framing = 0

    def on_message_complete(self) -> None:
        if self._pieces:
            self._feed_pieces()
        if self._body is not None and not self._in_head:
            self._body.end()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.pipeline and not self.transport.is_closing():
            self.flow.pause_reading()

    def _hung_up_unheard(self) -> bool:
        """While reading is paused, the event loop does not see the other end close."""
        if not self.flow.read_paused or self.transport.is_closing():
            return False
        state: bytes = self.transport.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)
        return state != _ESTABLISHED

    def check_progress(self, now: float, patience: float) -> None:
        """Drop a client that we are waiting for, if it has fallen `patience` seconds behind the slowest pace."""
        backlog = self.transport.get_write_buffer_size()
        body = self._body
        owes_body = body is not None and not body.complete and (body.waiter is not None or body.cycle.response_complete)
        owes_head = (self._in_head or self._deaf) and not self.bodies
        if self._hung_up_unheard():
            self.transport.abort()
        elif not (backlog or owes_body or owes_head):
            self._pace = None
            if not self.bodies and self.timeout_keep_alive_task is None:  # bytes that began no request stopped it
                self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)
        else:
            moved = self.received + self.sent - backlog - unacknowledged_bytes(self.transport)
            self._pace = self._pace or Pace(now, moved, patience)
            if self._pace.is_behind(now, moved, reading=bool(backlog)):
                self.transport.abort()
