"""HTTP/1.1 without I/O: what to send, and where to put what arrives. Both transports drive this."""

import select
import socket
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

import numpy as np
from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from launchbay.protocol.errors import InvalidRequest

if TYPE_CHECKING:
    from ssl import SSLContext

CONNECT_SECONDS = 10
IDLE_SECONDS = 50  # below the server's 75, and the 60 that is usual for load balancers
SCRATCH_BYTES = 1 << 16

_JOIN_BELOW = 1 << 16
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Endpoint:
    """A server's address, and the headers that every request to it has."""

    def __init__(self, url: str, key: str | None, tls: "SSLContext | None") -> None:
        try:
            parts = urlsplit(url.strip())
            port = parts.port
            authority = parts.netloc.encode("idna").decode()
        except ValueError as error:
            raise InvalidRequest(f"the URL is malformed: {error}") from None
        if "@" in authority or parts.query:
            raise InvalidRequest("the URL has a user name or a query. Give the API key as `key` or LAUNCHBAY_KEY.")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InvalidRequest(f'the URL "{url}" is not of the form http://host:8000 or https://host.')
        key = (key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidRequest("the API key has a character that is not printable ASCII.")
        secure = parts.scheme == "https"
        if secure and tls is None:
            import ssl

            tls = ssl.create_default_context()
        self.tls = tls if secure else None
        self.host = parts.hostname
        self.port = port or (443 if secure else 80)
        self._prefix = quote(parts.path.rstrip("/"), safe="/%")
        self._headers = f"Host: {authority}\r\n" + (f"Authorization: Bearer {key}\r\n" if key else "")
        self.url = f"{parts.scheme}://{parts.netloc}{self._prefix}"

    def head(self, method: str, path: str, accept: str, media_type: str | None, length: int) -> bytes:
        content = f"Content-Type: {media_type}\r\nContent-Length: {length}\r\n" if media_type else ""
        return f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}Accept: {accept}\r\n{content}\r\n".encode()


def configure(sock: socket.socket) -> None:
    """Send at once, and notice a host that has vanished during a long launch."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def readable(sock: socket.socket) -> bool:
    """Whether the peer has sent anything or closed its end."""
    if not hasattr(select, "poll"):  # Windows
        return bool(select.select([sock], [], [], 0)[0])
    poller = select.poll()
    poller.register(sock, select.POLLIN)
    return bool(poller.poll(0))


class Exchange:
    """One request and its reply.

    A transport sends `slices()`, then receives into `buffer()` and calls `received()` until `done`.
    It reports a broken connection with `fail`.
    """

    reused = False  # the connection had served an earlier request
    sent = False  # the last byte of the request has left
    done = False
    error: OSError | None = None
    status = 0
    keep_alive = False
    body: memoryview

    _filled = 0
    _sized = False
    _parser: HttpResponseParser | None = None

    def __init__(
        self,
        pieces: list[bytes | memoryview],
        size: int,
        on_upload: Callable[[int, int], object] | None,
        on_line: Callable[[bytearray], object] | None,
    ) -> None:
        self.headers: dict[bytes, bytes] = {}
        self._pieces = pieces
        self._size = size
        self._on_upload = on_upload
        self._on_line = on_line

    def slices(self, limit: int) -> Iterator[bytes | memoryview]:
        """The request in writes of about `limit` bytes at most. Only small pieces are copied, to save system calls."""
        position = 0
        small: list[bytes | memoryview] = []
        for piece in self._pieces:
            if len(piece) < _JOIN_BELOW:
                small.append(piece)
                position += len(piece)
                continue
            if small:
                yield b"".join(small)
                small = []
            for start in range(0, len(piece), limit):
                part = memoryview(piece)[start : start + limit]
                yield part
                position += len(part)
                if self._on_upload:
                    self._on_upload(position, self._size)
        if small:
            yield b"".join(small)
            if self._on_upload:
                self._on_upload(position, self._size)

    def buffer(self, scratch: bytearray) -> memoryview:
        """Where the next bytes belong: the body's final place once its length is known, else `scratch`."""
        return (self.body if self._sized else memoryview(scratch))[self._filled :]

    def received(self, scratch: bytearray, count: int) -> None:
        if count == 0:
            self.fail(None)
        elif self._sized:
            self._filled += count
            self.done = self._filled == len(self.body)
        elif self.status:
            self._stream(scratch[:count])
        else:
            self._filled += count
            end = scratch.find(b"\r\n\r\n", 0, self._filled)
            if end >= 0:
                self._start(memoryview(scratch)[: self._filled], end + 4)
            elif self._filled == len(scratch):
                self.fail(OSError("the reply is not HTTP"))

    def fail(self, error: OSError | None) -> None:
        """The connection has ended: with an error, or by a plain close."""
        if self.done:
            return
        self.done, self.keep_alive = True, False
        ends_by_closing = self._parser is not None and b"transfer-encoding" not in self.headers
        if ends_by_closing and error is None:
            self.body = memoryview(self._streamed)
        else:
            self.error = error or OSError("the connection was closed")

    def reusable(self) -> bool:
        """Whether the connection is fit for another request."""
        return self.done and self.sent and self.keep_alive

    def _start(self, data: memoryview, head_length: int) -> None:
        self._streamed = bytearray()
        parser = HttpResponseParser(self)
        if not self._feed(parser, data[:head_length]):
            return
        self.status = parser.get_status_code()
        self.keep_alive = parser.get_http_version() == "1.1" and b"close" not in self.headers.get(b"connection", b"")
        rest = data[head_length:]
        length = self.headers.get(b"content-length")
        if length is None:
            self._parser, self._filled = parser, 0
            self._stream(rest)
        elif len(rest) > int(length):
            self.fail(OSError("the reply is longer than its Content-Length"))
        else:
            self.body = np.empty(int(length), np.uint8).data  # NumPy asks for huge pages, and does not zero them
            self.body[: len(rest)] = rest
            self._sized, self._filled = True, len(rest)
            self.done = len(rest) == len(self.body)

    def _stream(self, data: bytearray | memoryview) -> None:
        assert self._parser is not None
        searched = len(self._streamed)
        self._feed(self._parser, data)
        while self._on_line and self.status == 200 and (end := self._streamed.find(b"\n", searched)) >= 0:
            line, self._streamed, searched = self._streamed[:end], self._streamed[end + 1 :], 0
            self._on_line(line)
        if self.done:
            self.body, self._parser = memoryview(self._streamed), None

    def _feed(self, parser: HttpResponseParser, data: bytearray | memoryview) -> bool:
        try:
            parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self.fail(OSError(f"the reply is not HTTP ({error})"))
        return self.error is None

    # The parser's callbacks.

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_body(self, data: bytes) -> None:
        self._streamed += data

    def on_message_complete(self) -> None:
        self.done = True
