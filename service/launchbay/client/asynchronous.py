"""The client for asyncio."""

import asyncio
import functools
import time
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, cast

from launchbay.client import operations, wire
from launchbay.client.handles import Module
from launchbay.client.results import Result
from launchbay.client.session import Flow, Session
from launchbay.client.wire import Endpoint, Exchange

P = ParamSpec("P")
T = TypeVar("T")

_SLICE_BYTES = 1 << 20  # asyncio copies whatever part of a write the socket does not take at once
_MAX_CONNECTIONS = 64


class _Connection(asyncio.BufferedProtocol):
    def __init__(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._scratch = bytearray(wire.SCRATCH_BYTES)
        self._exchange: Exchange | None = None
        self._progress = asyncio.Event()
        self._callback_error: Exception | None = None
        self._paused = False
        self._expiry = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        wire.configure(transport.get_extra_info("socket"))

    def get_buffer(self, sizehint: int) -> memoryview:
        if self._exchange is None or self._exchange.done:
            return memoryview(self._scratch)
        return self._exchange.buffer(self._scratch)

    def buffer_updated(self, nbytes: int) -> None:
        if self._exchange is None or self._exchange.done:
            self.transport.abort()
            return
        try:
            self._exchange.received(self._scratch, nbytes)
        except Exception as error:
            self._callback_error = error
            self.transport.abort()
        if self._exchange.done or self._timeout:
            self._progress.set()

    def connection_lost(self, error: Exception | None) -> None:
        if self._exchange is not None:
            self._exchange.fail(error if isinstance(error, OSError) else None)
            self._progress.set()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._progress.set()

    def usable(self) -> bool:
        """Whether it is recent and still open at the other end. The loop may have been too busy to notice."""
        if time.monotonic() > self._expiry or self.transport.is_closing():
            return False
        return not wire.readable(self.transport.get_extra_info("socket"))

    async def perform(self, exchange: Exchange) -> None:
        self._exchange = exchange
        try:
            exchange.sent = await self._send(exchange)
            while not exchange.done:
                await self._wait(exchange)
        finally:
            self._exchange = None
        if self._callback_error:
            raise self._callback_error
        self._expiry = time.monotonic() + wire.IDLE_SECONDS

    async def _send(self, exchange: Exchange) -> bool:
        """False if the server refused or left before it had everything."""
        for data in exchange.slices(_SLICE_BYTES):
            while self._paused and not exchange.done:
                await self._wait(exchange)
            if exchange.done or self.transport.is_closing():
                return False
            self.transport.write(data)
            if len(data) == _SLICE_BYTES:
                await asyncio.sleep(0)  # lets other tasks run, and an early refusal arrive
        return True

    async def _wait(self, exchange: Exchange) -> None:
        self._progress.clear()
        try:
            await asyncio.wait_for(self._progress.wait(), self._timeout)
        except TimeoutError as error:
            exchange.fail(error)


class _Pool:
    """The connections of one event loop."""

    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self.loop = asyncio.get_running_loop()
        self._endpoint = endpoint
        self._timeout = timeout
        self._idle: list[_Connection] = []
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def perform(self, exchange: Exchange) -> None:
        async with self._slots:
            connection = self._take()
            exchange.reused = connection is not None
            try:
                connection = connection or await self._connect()
            except OSError as error:
                exchange.fail(error)
                return
            try:
                await connection.perform(exchange)
            finally:
                if exchange.reusable() and not connection.transport.get_write_buffer_size():
                    self._idle.append(connection)
                else:
                    connection.transport.abort()

    async def _connect(self) -> _Connection:
        endpoint = self._endpoint
        async with asyncio.timeout(self._timeout or wire.CONNECT_SECONDS):
            _, connection = await self.loop.create_connection(
                lambda: _Connection(self._timeout), endpoint.host, endpoint.port, ssl=endpoint.tls
            )
        return connection

    def _take(self) -> _Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.usable():
                return connection
            connection.transport.abort()
        return None

    async def close(self) -> None:
        while self._idle:
            self._idle.pop().transport.abort()
        await asyncio.sleep(0)  # the sockets close on the loop's next turn


def _awaitable(
    operation: Callable[Concatenate[Session, P], Flow[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def method(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await client._drive(operation(client, *args, **kwargs))

    return method


class AsyncClient(Session):
    """Client's methods as coroutines. Leave a call's arrays unchanged until it returns."""

    def _open(self, timeout: float | None) -> None:
        self._timeout = timeout
        self._pool: _Pool | None = None

    def _current_pool(self) -> _Pool:
        pool = self._pool
        if pool is None or pool.loop is not asyncio.get_running_loop():
            pool = self._pool = _Pool(self._endpoint, self._timeout)
        return pool

    async def _drive(self, flow: Flow[T]) -> T:
        while True:
            try:
                step = next(flow)
            except StopIteration as finished:
                return cast(T, finished.value)
            await (self._current_pool().perform(step) if isinstance(step, Exchange) else asyncio.sleep(step))

    async def compile(self, **code: Any) -> Module[Coroutine[Any, Any, Result]]:
        """As Client.compile. Calls of the module's kernels are awaited."""
        return Module(*await self._drive(operations.describe(self, code)), self.launch)

    devices = _awaitable(operations.devices)
    launch = _awaitable(operations.launch)
    tune = _awaitable(operations.tune)
    upload = _awaitable(operations.upload)
    download = _awaitable(operations.download)
    buffers = _awaitable(operations.buffers)
    delete = _awaitable(operations.delete)
    ptx = _awaitable(operations.ptx)
    sass = _awaitable(operations.sass)
    cubin = _awaitable(operations.cubin)

    async def close(self) -> None:
        """As Client.close."""
        await self._current_pool().close()
        if self._server:
            await asyncio.to_thread(self._server.stop)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
