"""The blocking client."""

import contextlib
import functools
import os
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Concatenate, Self, cast

from launchbay.client import calls, operations, transport
from launchbay.client.address import ServerAddress
from launchbay.client.base import Background, BaseClient, BlockingWork, Flow, P, T
from launchbay.client.batches import IN_FLIGHT, Batch, Batcher, Outcome
from launchbay.client.handles import Module
from launchbay.client.reply_reader import ReplyReader
from launchbay.client.results import Result
from launchbay.client.search import methods
from launchbay.client.transport import Attempt

_SLICE_BYTES = 8 << 20


def _lines(headers: dict[str, str]) -> str:
    return "".join(map("%s: %s\r\n".__mod__, headers.items()))


def _connect_securely(address: ServerAddress, host: str, port: int, seconds: float) -> socket.socket:
    from http.client import HTTPException, HTTPSConnection

    connection = HTTPSConnection(host, port, timeout=seconds, context=address.tls)
    if address.proxy:
        connection.set_tunnel(address.host, address.port, address.proxy.headers)
    try:
        connection.connect()
    except HTTPException:
        raise OSError("the proxy's reply is not HTTP") from None
    return cast(socket.socket, connection.sock)


class _SocketPool:
    """Threads share it without a lock, since a socket is out of the deque while it is in use."""

    def __init__(self, address: ServerAddress, timeout: float | None) -> None:
        self._address = address
        self._timeout = timeout
        self._idle: deque[tuple[socket.socket, float, int]] = deque()
        self._in_use: dict[Attempt, socket.socket] = {}
        self._prefix, self._lines = address.prefix, _lines(address.headers)
        if address.proxy and not address.tls:
            self._prefix, self._lines = address.url, _lines(address.headers | address.proxy.headers)

    def perform(self, attempt: Attempt) -> None:
        sock = self._take()
        attempt.reused = sock is not None
        try:
            sock = self._in_use[attempt] = sock or self._connect()
            if attempt.cancelled:
                raise ConnectionAbortedError
            self._send(sock, attempt)
            if ReplyReader(attempt).read(sock) and self._in_use.pop(attempt, None) is sock:
                self._idle.append((sock, time.monotonic() + transport.IDLE_SECONDS, os.getpid()))
                sock = None
        except OSError as error:
            attempt.error = error
        finally:
            if sock:
                self._in_use.pop(attempt, None)
                sock.close()

    def cancel(self, attempt: Attempt) -> None:
        """From another thread. The server sees the client leave, and drops the request."""
        attempt.cancelled = True
        if sock := self._in_use.pop(attempt, None):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # a TLS socket's own method turns encryption off first

    def _connect(self) -> socket.socket:
        address, seconds = self._address, self._timeout or transport.CONNECT_SECONDS
        host, port = (address.proxy or address).host, (address.proxy or address).port
        if address.tls:
            sock = _connect_securely(address, host, port, seconds)
        else:
            sock = socket.create_connection((host, port), seconds)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport.configure(sock, self._timeout)
        sock.settimeout(self._timeout)
        return sock

    def _send(self, sock: socket.socket, attempt: Attempt) -> None:
        """Stops if the server refuses the request or leaves."""
        request = attempt.request
        head = f"{request.method} {self._prefix}{request.path} HTTP/1.1\r\n{self._lines}{_lines(attempt.headers)}\r\n"
        # Under TLS, bytes to read may be the protocol's own and no reply.
        watch = attempt.size > _SLICE_BYTES and not self._address.tls
        for data in attempt.slices(_SLICE_BYTES, head.encode()):
            while data:
                if watch and transport.readable(sock):
                    return
                try:
                    data = data[sock.send(data) :]
                except TimeoutError:
                    raise
                except OSError:
                    return

    def _take(self) -> socket.socket | None:
        """A socket that is recent, still open at the other end, and not inherited through a fork."""
        while True:
            try:
                sock, expiry, process = self._idle.pop()
            except IndexError:
                return None
            if time.monotonic() < expiry and process == os.getpid() and not transport.readable(sock):
                return sock
            sock.close()

    def close(self) -> None:
        while sock := self._take():
            sock.close()


class _Cancellation:
    """Ends flows that other threads drive."""

    def __init__(self, pool: _SocketPool) -> None:
        self._pool = pool
        self._steps: set[object] = set()
        self._cancelled = False

    def covering(self, flow: Flow[T]) -> Flow[T]:
        while True:
            try:
                step = next(flow)
            except StopIteration as finished:
                return cast(T, finished.value)
            self._steps.add(step)
            if self._cancelled:
                raise ConnectionAbortedError
            yield step
            self._steps.discard(step)

    def cancel(self) -> None:
        self._cancelled = True
        for step in self._steps.copy():
            if isinstance(step, Attempt):
                self._pool.cancel(step)


def _blocking(operation: Callable[Concatenate[BaseClient, P], Flow[T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(operation)
    def method(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return client._drive(operation(client, *args, **kwargs))

    return method


class Client(BaseClient):
    """A connection to a Launchbay server. Threads and forked processes may share one."""

    def _open(self) -> None:
        self._pool = _SocketPool(self._address, self._timeout)
        weakref.finalize(self, self._pool.close)

    def _drive(self, flow: Flow[T]) -> T:
        try:
            while True:
                try:
                    step = next(flow)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                if isinstance(step, Attempt):
                    self._pool.perform(step)
                elif isinstance(step, BlockingWork):
                    step.perform(self._drive)
                elif isinstance(step, Background):
                    threading.Thread(target=self._drive_beside, args=[step], daemon=True).start()
                else:
                    time.sleep(step)
        finally:
            flow.close()  # after an interrupt, the traceback would keep it open

    def _drive_beside(self, step: Background) -> None:
        try:
            step.on_end(self._drive(step.flow))
        except Exception as error:
            step.on_end(error)

    def compile(self, **code: Any) -> Module[Result]:
        """Build code, and describe its kernels. The keywords are the fields of POST /kernels/compile."""
        return Module(*self._drive(operations.describe(self, code)), self.launch)

    def map(self, launches: Iterable[Mapping[str, Any]]) -> Iterator[Outcome]:
        """Run independent launches, each a dict of `launch`'s keywords. Yields each one's result or error, in order."""
        from concurrent.futures import Future

        def send(batch: Batch, future: Future[list[Outcome]]) -> None:
            try:
                future.set_result(self._drive(cancellation.covering(batch)))
            except BaseException as error:
                future.set_exception(error)

        batcher, cancellation = Batcher(self), _Cancellation(self._pool)
        sent = deque[Future[list[Outcome]]]()
        try:
            for batch in batcher.batches(launches):
                sent.append(Future())
                # At its exit, a program that still holds this iterator would wait for an executor's threads.
                threading.Thread(target=send, args=[batch, sent[-1]], daemon=True).start()
                while sent and (len(sent) >= IN_FLIGHT or sent[0].done()):
                    yield from sent.popleft().result()
            while sent:
                yield from sent.popleft().result()
        finally:
            cancellation.cancel()

    devices = _blocking(operations.devices)
    launch = _blocking(calls.launch)
    tune = _blocking(methods.tune)
    sweep = _blocking(methods.sweep)
    call = _blocking(calls.call)
    import_file = _blocking(calls.import_file)
    upload = _blocking(operations.upload)
    record = _blocking(operations.record)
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
