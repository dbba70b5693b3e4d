"""The blocking client, over plain sockets."""

import functools
import os
import socket
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from launchbay.client import operations, wire
from launchbay.client.handles import Module
from launchbay.client.results import Result
from launchbay.client.session import Flow, Session
from launchbay.client.wire import Endpoint, Exchange

P = ParamSpec("P")
T = TypeVar("T")

_SLICE_BYTES = 8 << 20


class _Connection:
    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        sock = socket.create_connection((endpoint.host, endpoint.port), timeout or wire.CONNECT_SECONDS)
        wire.configure(sock)
        self._secure = endpoint.tls is not None
        self._socket = endpoint.tls.wrap_socket(sock, server_hostname=endpoint.host) if endpoint.tls else sock
        self._socket.settimeout(timeout)
        self._scratch = bytearray(wire.SCRATCH_BYTES)
        self._process = os.getpid()
        self._expiry = 0.0

    def usable(self) -> bool:
        """Whether it is recent, still open at the other end, and not inherited through a fork."""
        return time.monotonic() < self._expiry and self._process == os.getpid() and not wire.readable(self._socket)

    def perform(self, exchange: Exchange) -> None:
        exchange.sent = self._send(exchange)
        while not exchange.done:
            try:
                count = self._socket.recv_into(exchange.buffer(self._scratch))
            except OSError as error:
                exchange.fail(error)
            else:
                exchange.received(self._scratch, count)
        self._expiry = time.monotonic() + wire.IDLE_SECONDS

    def _send(self, exchange: Exchange) -> bool:
        """False if the server refused or left before it had everything."""
        uploading = False
        for data in exchange.slices(_SLICE_BYTES):
            # Under TLS, bytes to read may be the protocol's own and no reply.
            if uploading and not self._secure and wire.readable(self._socket):
                return False
            try:
                self._socket.sendall(data)
            except TimeoutError as error:
                exchange.fail(error)
                return False
            except OSError:
                return False
            uploading = len(data) == _SLICE_BYTES
        return True

    def close(self) -> None:
        self._socket.close()


class _Pool:
    """Threads share it without a lock, since a connection is out of the deque while it is in use."""

    def __init__(self, endpoint: Endpoint, timeout: float | None) -> None:
        self._endpoint = endpoint
        self._timeout = timeout
        self._idle: deque[_Connection] = deque()

    def perform(self, exchange: Exchange) -> None:
        connection = self._take()
        exchange.reused = connection is not None
        try:
            connection = connection or _Connection(self._endpoint, self._timeout)
        except OSError as error:
            exchange.fail(error)
            return
        try:
            connection.perform(exchange)
        finally:
            if exchange.reusable():
                self._idle.append(connection)
            else:
                connection.close()

    def _take(self) -> _Connection | None:
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if connection.usable():
                return connection
            connection.close()

    def close(self) -> None:
        while connection := self._take():
            connection.close()


def _blocking(operation: Callable[Concatenate[Session, P], Flow[T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(operation)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client._drive(operation(client, *args, **kwargs))

    return method


class Client(Session):
    """A connection to a Launchbay server. Threads and forked processes may share one."""

    def _open(self, timeout: float | None) -> None:
        self._pool = _Pool(self._endpoint, timeout)
        weakref.finalize(self, self._pool.close)

    def _drive(self, flow: Flow[T]) -> T:
        while True:
            try:
                step = next(flow)
            except StopIteration as finished:
                result: T = finished.value
                return result
            if isinstance(step, Exchange):
                self._pool.perform(step)
            else:
                time.sleep(step)

    def compile(self, **code: Any) -> Module[Result]:
        """Build code, and describe its kernels. The keywords are the fields of POST /kernels/compile."""
        return Module(*self._drive(operations.describe(self, code)), self.launch)

    devices = _blocking(operations.devices)
    launch = _blocking(operations.launch)
    tune = _blocking(operations.tune)
    upload = _blocking(operations.upload)
    download = _blocking(operations.download)
    buffers = _blocking(operations.buffers)
    delete = _blocking(operations.delete)
    ptx = _blocking(operations.ptx)
    sass = _blocking(operations.sass)
    cubin = _blocking(operations.cubin)

    def close(self) -> None:
        """Close the connections, and stop the server if it is this client's own."""
        self._pool.close()
        if self._server:
            self._server.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
