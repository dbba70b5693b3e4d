"""Reads a reply from a socket, with llhttp as its parser. `http.client` takes longer over one than a small launch."""

import socket

import httptools

from launchbay.client.transport import Attempt, allocate

_READ_BYTES = 1 << 16
_LONGEST_HEAD = 1 << 20


class ReplyReader:
    """Fills in an attempt. The methods named `on_...` are the parser's callbacks."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._headers: dict[str, str] = {}
        self._body = bytearray()
        self._in_head = True
        self._complete = self._keep_alive = False

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            return self._headers.clear()
        self._in_head, self._keep_alive = False, self._parser.should_keep_alive()
        self._attempt.status, self._attempt.header = status, self._headers.get

    def on_body(self, data: bytes) -> None:
        self._body += data

    def on_message_begin(self) -> None:
        if self._complete:
            raise httptools.HttpParserError  # what nobody asked for must not pass as the reply

    def on_message_complete(self) -> None:
        self._complete = not self._in_head

    def read(self, sock: socket.socket) -> bool:
        """Blocks until the whole reply is in. Returns whether the connection is fit for another request."""
        self._parser = httptools.HttpResponseParser(self)
        try:
            self._read(sock)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            cause = error.__context__ if isinstance(error, httptools.HttpParserCallbackError) else None
            if cause and not isinstance(cause, httptools.HttpParserError):
                raise cause from None  # such as a KeyboardInterrupt that came during a callback
            raise OSError("the reply is not HTTP") from None
        finally:
            del self._parser  # which refers to this reader, and so would keep the body until a collection
        return self._attempt.sent and self._keep_alive

    def _read(self, sock: socket.socket) -> None:
        attempt, head_bytes = self._attempt, 0
        while not self._complete:
            data = sock.recv(_READ_BYTES)
            if not data:
                if self._in_head or "content-length" in self._headers or "transfer-encoding" in self._headers:
                    raise OSError("the reply was cut short" if head_bytes else "the connection was closed")
                break
            head_bytes += len(data) * self._in_head
            self._parser.feed_data(data)
            if self._in_head:
                if head_bytes > _LONGEST_HEAD:
                    raise httptools.HttpParserError
            elif attempt.request.on_line and attempt.status == 200:
                *lines, self._body = self._body.split(b"\n")
                for line in lines:
                    attempt.notify(attempt.request.on_line, bytes(line))
            elif not self._complete and "content-length" in self._headers:
                return self._read_rest(sock, int(self._headers["content-length"]))
        attempt.body = memoryview(self._body)

    def _read_rest(self, sock: socket.socket, length: int) -> None:
        """Straight into the memory that the outputs will be views of."""
        body, filled = allocate(length), len(self._body)
        body[:filled] = self._body
        while filled < length:
            if not (count := sock.recv_into(body[filled:])):
                raise OSError("the reply was cut short")
            filled += count
        self._attempt.body = body
