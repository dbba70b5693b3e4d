"""What the two transports share: a request, the record of one attempt to send it, and their sockets' options."""

import select
import socket
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from launchbay.client.encoding import JSON, EncodedBody

CONNECT_SECONDS = 10
IDLE_SECONDS = 50  # below the server's 75, and the 60 that is usual for load balancers

_JOIN_BELOW = 1 << 16


class HttpRequest(NamedTuple):
    """`runs_kernels` marks a request that is not repeated if the server may have begun it."""

    method: str
    path: str
    body: EncodedBody | None = None
    accept: str = JSON
    runs_kernels: bool = False
    on_line: Callable[[bytes], object] | None = None


class Attempt:
    """One sending of a request. A transport sends `slices()`, and fills in the reply or `error`."""

    reused = False  # the connection had served an earlier request
    sent = False  # the last byte of the request has left
    cancelled = False  # by another thread
    in_callback = False  # so an error is the caller's own
    error: OSError | None = None
    status = 0
    header: Callable[[str], str | None]
    body = memoryview(b"")

    def __init__(self, request: HttpRequest, on_upload: Callable[[int, int], object] | None) -> None:
        self.request = request
        media_type, self._pieces = request.body or (None, [])
        self.size = sum(map(len, self._pieces))
        self.headers = {"Accept": request.accept}
        if media_type:
            self.headers |= {"Content-Type": media_type, "Content-Length": str(self.size)}
        self._on_upload = on_upload

    def slices(self, limit: int, head: bytes = b"") -> Iterator[memoryview]:
        """The head and the body, in writes of at most `limit` bytes."""
        position, pieces = -len(head), [head, *self._pieces]
        for piece in [memoryview(b"".join(pieces))] if self.size < _JOIN_BELOW else _join_small(pieces):
            for start in range(0, len(piece), limit):
                part = piece[start : start + limit]
                yield part
                position += len(part)
                if self._on_upload and position > 0:
                    self.notify(self._on_upload, position, self.size)
        self.sent = True

    def notify(self, callback: Callable[..., object], *arguments: object) -> None:
        self.in_callback = True
        callback(*arguments)
        self.in_callback = False


def _join_small(pieces: list[bytes | memoryview]) -> Iterator[memoryview]:
    """Only small pieces are copied, to save system calls."""
    small: list[bytes | memoryview] = []
    for piece in pieces:
        if len(piece) < _JOIN_BELOW:
            small.append(piece)
        else:
            yield from (memoryview(b"".join(small)), memoryview(piece))
            small = []
    yield memoryview(b"".join(small))


def allocate(size: int) -> memoryview:
    return np.empty(size, np.uint8).data  # NumPy asks for huge pages, and does not zero them


def configure(sock: socket.socket, timeout: float | None) -> None:
    """Notice a host that has vanished during a long launch."""
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    options = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}
    if timeout:  # megabytes that are still leaving the socket's buffer would count as the server's silence
        options["TCP_NOTSENT_LOWAT"] = 1 << 17
    for name, value in options.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def readable(sock: socket.socket) -> bool:
    """Whether the peer has sent anything or closed its end."""
    if not hasattr(select, "poll"):  # Windows
        return bool(select.select([sock], [], [], 0)[0])
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(0))
