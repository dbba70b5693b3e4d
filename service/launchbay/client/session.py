"""What both clients share: their settings, and when a request is sent again.

A flow is a generator that does no I/O. It yields an Exchange to perform or a number of seconds to sleep.
"""

import os
import random
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import msgspec

from launchbay.client.encoding import JSON, Body
from launchbay.client.errors import ConnectionFailed
from launchbay.client.wire import Endpoint, Exchange
from launchbay.protocol.errors import LaunchbayError, from_problem

if TYPE_CHECKING:
    from ssl import SSLContext

    from launchbay.client.local import LocalServer

T = TypeVar("T")
Flow = Generator[Exchange | float, None, T]

DEFAULT_URL = "http://127.0.0.1:8000"

_SHORTEST_PAUSE = 0.05


class Call(NamedTuple):
    """`runs_kernels` marks a request that is not repeated if the server may have begun it."""

    method: str
    path: str
    body: Body | None = None
    accept: str = JSON
    runs_kernels: bool = False
    on_line: Callable[[bytearray], object] | None = None


class Session:
    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float | None = None,
        retry_seconds: float = 60,
        tls: "SSLContext | None" = None,
        on_upload: Callable[[int, int], object] | None = None,
    ) -> None:
        """`url` and `key` default to LAUNCHBAY_URL and LAUNCHBAY_KEY.

        `timeout` is the longest silence to accept from the server, which has deadlines of its own.
        `retry_seconds` is how long to keep asking a busy server. `tls` replaces the system's trust for https.
        `on_upload(sent, total)` is called as a request's bytes leave.
        """
        self.key = os.environ.get("LAUNCHBAY_KEY") if key is None else key
        self._endpoint = Endpoint(url or os.environ.get("LAUNCHBAY_URL") or DEFAULT_URL, self.key, tls)
        self.url = self._endpoint.url
        self.retry_seconds = retry_seconds
        self.on_upload = on_upload
        self._server: LocalServer | None = None
        self._open(timeout)

    def _open(self, timeout: float | None) -> None:
        raise NotImplementedError

    @classmethod
    def local(cls, devices: str | None = None) -> Self:
        """A client with a private server, which ends when the client is closed or this process ends.

        `devices` is as for `launchbay serve`. The other settings come from the LAUNCHBAY_* variables.
        """
        from launchbay.client.local import LocalServer

        server = LocalServer(devices)
        client = cls(server.url, server.key)
        client._server = server
        return client

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.url}>"

    def _request(self, call: Call) -> Flow[memoryview]:
        """The body of a successful reply."""
        media_type, pieces = call.body or (None, [])
        length = sum(map(len, pieces))
        head = self._endpoint.head(call.method, call.path, call.accept, media_type, length)
        deadline = time.monotonic() + self.retry_seconds
        while True:
            exchange = Exchange([head, *pieces], len(head) + length, self.on_upload, call.on_line)
            yield exchange
            if exchange.error is not None:
                if not _was_stale(exchange, call):
                    raise self._no_reply(exchange, call) from exchange.error
            elif 200 <= exchange.status < 300:
                return exchange.body
            else:
                pause = _retry_after(exchange)
                if pause is None or time.monotonic() + pause > deadline:
                    raise self._refusal(exchange)
                yield pause * random.uniform(1, 1.25)  # so that clients refused together do not return together

    def _no_reply(self, exchange: Exchange, call: Call) -> ConnectionFailed:
        cause = str(exchange.error) or "timed out"
        if not exchange.sent:
            advice = "Check the URL, start a server with `launchbay serve`, or use Client.local()."
            return ConnectionFailed(f"cannot reach {self.url}: {cause}. {advice}")
        note = " The launch may have run, so it was not sent again." if call.runs_kernels else ""
        return ConnectionFailed(f"no complete reply from {self.url}: {cause}.{note}")

    def _refusal(self, exchange: Exchange) -> LaunchbayError:
        if exchange.headers.get(b"content-type", b"").startswith(b"application/problem+json"):
            try:
                return from_problem(msgspec.json.decode(exchange.body))
            except (ValueError, KeyError, TypeError):
                pass
        text = bytes(exchange.headers.get(b"location") or exchange.body[:200]).decode(errors="replace")
        return ConnectionFailed(
            f"{self.url} answered HTTP {exchange.status} with {text!r}, which is not from Launchbay. "
            "Check the URL and any proxy on the way.",
            http_status=exchange.status,
        )


def _was_stale(exchange: Exchange, call: Call) -> bool:
    """Whether a kept connection failed in a way that makes it safe to send the request on another."""
    if not exchange.reused or exchange.status or isinstance(exchange.error, TimeoutError):
        return False
    # A peer that closes with bytes unread sends a reset. One that read the request and then died closes plainly.
    unread = not exchange.sent or isinstance(exchange.error, ConnectionResetError | BrokenPipeError)
    return unread or not call.runs_kernels


def _retry_after(exchange: Exchange) -> float | None:
    seconds = exchange.headers.get(b"retry-after", b"")
    if exchange.status not in (429, 503) or not seconds.isdigit():
        return None
    return max(float(seconds), _SHORTEST_PAUSE)
