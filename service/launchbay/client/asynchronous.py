"""The client for asyncio, on httpx."""

import asyncio
import contextlib
import functools
import socket
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, Self, cast

import httpx

from launchbay.client import calls, operations, transport
from launchbay.client.address import ServerAddress
from launchbay.client.base import Background, BaseClient, BlockingWork, Flow, P, T
from launchbay.client.batches import GATHER_SECONDS, IN_FLIGHT, Batch, Batcher, Outcome
from launchbay.client.handles import Module
from launchbay.client.reply_reader import ReplyReader
from launchbay.client.results import Result
from launchbay.client.search import methods
from launchbay.client.transport import Attempt

_MAX_CONNECTIONS = 64
_parsed_url = functools.lru_cache(16)(httpx.URL)
# Recordings take turns. Waiting in the loop's own threads, they could leave none for the one that needs a connection.
_recording_thread = ThreadPoolExecutor(1, "launchbay")


class _HttpxConnection:
    """A transport for one request at a time. So its socket is known, and httpx has no long pool to search."""

    def __init__(self, address: ServerAddress, timeout: float | None) -> None:
        self._address = address
        self._timeout = timeout
        self._timeouts = httpx.Timeout(timeout, connect=timeout or transport.CONNECT_SECONDS).as_dict()
        self._slice_bytes = 1 << 17 if timeout else 1 << 20  # each slice has to leave within the timeout
        self._duplicate: socket.socket | None = None
        proxy = None
        if via := address.proxy:
            proxy = httpx.Proxy(httpx.URL(scheme="http", host=via.host, port=via.port), headers=via.headers)
        limits = httpx.Limits(keepalive_expiry=transport.IDLE_SECONDS)
        self.http = httpx.AsyncHTTPTransport(address.tls or False, proxy=proxy, limits=limits)

    async def perform(self, attempt: Attempt) -> None:
        try:
            await self._exchange(attempt)
        except (httpx.TransportError, OSError) as error:
            attempt.error = _cause(error)
            if self._duplicate and not attempt.status and transport.readable(self._duplicate):
                self._duplicate.settimeout(self._timeouts["connect"])
                with contextlib.suppress(OSError):
                    await asyncio.to_thread(ReplyReader(attempt).read, self._duplicate)
                    attempt.error = None
        finally:
            if self._duplicate:
                self._duplicate.close()
                self._duplicate = None

    async def _exchange(self, attempt: Attempt) -> None:
        async def trace(event: str, details: dict[str, Any]) -> None:
            if event == "connection.connect_tcp.started":
                attempt.reused = False
            elif event == "http11.send_request_body.complete" and not attempt.size:
                attempt.sent = True
            elif event == "connection.connect_tcp.complete":
                self._socket = details["return_value"].get_extra_info("socket")
                transport.configure(self._socket, self._timeout)

        method, path, *_, on_line = attempt.request
        attempt.reused = True
        request = httpx.Request(
            method,
            _parsed_url(self._address.url + path),
            headers=self._address.headers | attempt.headers,
            content=self._upload(attempt) if attempt.size else None,
            extensions={"timeout": self._timeouts, "trace": trace},
        )
        async with contextlib.aclosing(await self.http.handle_async_request(request)) as response:
            attempt.status, attempt.header = response.status_code, response.headers.get
            if on_line and attempt.status == 200:
                await _read_lines(response, functools.partial(attempt.notify, on_line))
            else:
                attempt.body = await _read_body(response)

    async def _upload(self, attempt: Attempt) -> AsyncIterator[bytes]:
        # httpx reads nothing while it sends, so a refusal is watched for, and read, on a duplicate of the socket.
        if attempt.size > self._slice_bytes and not self._address.tls:
            self._duplicate = self._socket.dup()
        for data in attempt.slices(self._slice_bytes):
            if self._duplicate and transport.readable(self._duplicate):
                raise ConnectionAbortedError("the server did not take the whole request")
            yield cast(bytes, data)


async def _read_body(response: httpx.Response) -> memoryview:
    if "content-length" not in response.headers or "transfer-encoding" in response.headers:
        return memoryview(bytearray(await response.aread()))
    body, filled = transport.allocate(int(response.headers["content-length"])), 0
    async for chunk in response.aiter_raw():
        body[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    return body[:filled]


async def _read_lines(response: httpx.Response, on_line: Callable[[bytes], object]) -> None:
    """httpx's own lines also end at characters that a JSON string may hold."""
    rest = b""
    async for chunk in response.aiter_raw():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            on_line(line)


def _cause(error: BaseException) -> OSError:
    """The system's error behind one of httpx's."""
    if isinstance(error, httpx.TimeoutException):
        return TimeoutError()
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, OSError):
        cause = cause.__cause__ or cause.__context__
    foreign = str(error).startswith("illegal status line")
    return cause or OSError("the reply is not HTTP" if foreign else str(error) or "the connection was closed")


def _awaitable(
    operation: Callable[Concatenate[BaseClient, P], Flow[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client._drive(operation(client, *args, **kwargs))

    return method


class AsyncClient(BaseClient):
    """Client's methods as coroutines. Leave a call's arrays unchanged until it returns."""

    def _open(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def _enter_loop(self) -> None:
        """Connections belong to one event loop."""
        if self._loop is not asyncio.get_running_loop():
            self._loop = asyncio.get_running_loop()
            self._idle: list[_HttpxConnection] = []
            self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def _perform(self, attempt: Attempt) -> None:
        self._enter_loop()
        idle = self._idle
        async with self._slots:
            connection = idle.pop() if idle else _HttpxConnection(self._address, self._timeout)
            try:
                await connection.perform(attempt)
            finally:
                idle.append(connection)

    async def _drive(self, flow: Flow[T]) -> T:
        tasks = []
        try:
            while True:
                try:
                    step = next(flow)
                except StopIteration as finished:
                    return cast(T, finished.value)
                if isinstance(step, Attempt):
                    await self._perform(step)
                elif isinstance(step, BlockingWork):
                    await self._in_thread(step)
                elif isinstance(step, Background):
                    tasks.append(asyncio.create_task(self._drive_beside(step)))
                else:
                    await asyncio.sleep(step)
        finally:
            flow.close()
            for task in tasks:
                task.cancel()

    async def _drive_beside(self, step: Background) -> None:
        try:
            step.on_end(await self._drive(step.flow))
        except Exception as error:
            step.on_end(error)

    async def _in_thread(self, work: BlockingWork) -> None:
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(
            _recording_thread,
            work.perform,
            lambda flow: asyncio.run_coroutine_threadsafe(self._drive(flow), loop).result(),
        )

    async def compile(self, **code: Any) -> Module[Coroutine[Any, Any, Result]]:
        """As Client.compile. Calls of the module's kernels are awaited."""
        return Module(*await self._drive(operations.describe(self, code)), self.launch)

    async def map(
        self, launches: Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]]
    ) -> AsyncIterator[Outcome]:
        """As Client.map, for `async for`. The launches may come from an asynchronous iterable too."""
        batcher, sent = Batcher(self), deque[asyncio.Task[list[Outcome]]]()
        room, news = asyncio.Event(), asyncio.Event()

        def send(batch: Batch) -> None:
            sent.append(asyncio.create_task(self._drive(batch)))
            news.set()

        async def read() -> None:
            """In a task of its own, so that results go on coming while the iterable waits."""
            try:
                async for batch in batcher.async_batches(launches):
                    send(batch)
                    while len(sent) >= IN_FLIGHT:
                        room.clear()
                        await room.wait()
            finally:
                news.set()

        reading = asyncio.create_task(read())
        try:
            while sent or not reading.done():
                if sent:
                    for outcome in await sent[0]:
                        yield outcome
                    sent.popleft()
                    room.set()
                    continue
                news.clear()
                try:
                    async with asyncio.timeout(GATHER_SECONDS):
                        await news.wait()
                except TimeoutError:
                    for batch in batcher.flush():
                        send(batch)
            await reading
        finally:
            for task in (reading, *sent):
                task.cancel()

    devices = _awaitable(operations.devices)
    launch = _awaitable(calls.launch)
    tune = _awaitable(methods.tune)
    sweep = _awaitable(methods.sweep)
    call = _awaitable(calls.call)
    import_file = _awaitable(calls.import_file)
    upload = _awaitable(operations.upload)
    record = _awaitable(operations.record)
    download = _awaitable(operations.download)
    buffers = _awaitable(operations.buffers)
    delete = _awaitable(operations.delete)
    ptx = _awaitable(operations.ptx)
    sass = _awaitable(operations.sass)
    cubin = _awaitable(operations.cubin)

    async def close(self) -> None:
        """As Client.close."""
        self._enter_loop()
        while self._idle:
            await self._idle.pop().http.aclose()
        if self._server:
            await asyncio.to_thread(self._server.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
