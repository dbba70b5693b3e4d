"""What both clients share: their settings, and when a request is sent again.

A flow is a generator that does no I/O. It yields an Attempt or BlockingWork to perform, a Background flow to start, or
seconds to sleep.
"""

import errno
import os
import random
import time
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NamedTuple, ParamSpec, Self, TypeVar, cast

import msgspec

from launchbay.client.address import ServerAddress
from launchbay.client.errors import ConnectionFailed
from launchbay.client.transport import Attempt, HttpRequest
from launchbay.protocol.errors import LaunchbayError, from_problem

if TYPE_CHECKING:
    from ssl import SSLContext

    from launchbay.client.local import LocalServer

P = ParamSpec("P")
T = TypeVar("T")
Flow = Generator["Attempt | BlockingWork | Background | float", None, T]
Drive = Callable[[Flow[Any]], Any]  # performs a flow to its end

DEFAULT_URL = "http://127.0.0.1:8000"

_SHORTEST_PAUSE = 0.05


class Background(NamedTuple):
    """A flow to run beside the one that yields it. `on_end` gets its result or its exception."""

    flow: Flow[Any]
    on_end: Callable[[Any], object]


class BlockingWork:
    """What an event loop must leave to a thread. It reaches the server through the `drive` that it is given."""

    def __init__(self, work: Callable[[Drive], Any]) -> None:
        self._work = work
        self.result: Any = None
        self.error: Exception | None = None

    def perform(self, drive: Drive) -> None:
        try:
            self.result = self._work(drive)
        except Exception as error:
            self.error = error


def blocking_work(work: Callable[[Drive], T]) -> Flow[T]:
    yield (step := BlockingWork(work))
    if step.error is not None:
        raise step.error
    return cast(T, step.result)


class BaseClient:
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
        self._address = ServerAddress(url or os.environ.get("LAUNCHBAY_URL") or DEFAULT_URL, self.key, tls)
        self.url = self._address.url
        self.retry_seconds = retry_seconds
        self.on_upload = on_upload
        self._server: LocalServer | None = None
        self._timeout = timeout
        self._open()

    def _open(self) -> None:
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

    def _request(self, request: HttpRequest) -> Flow[memoryview]:
        """The body of a successful reply."""
        deadline = time.monotonic() + self.retry_seconds
        while True:
            attempt = Attempt(request, self.on_upload)
            yield attempt
            if attempt.error is not None:
                if attempt.in_callback:
                    raise attempt.error
                if not _was_stale(attempt):
                    raise self._no_reply(attempt) from attempt.error
            elif 200 <= attempt.status < 300:
                return attempt.body
            else:
                pause = _retry_after(attempt)
                if pause is None or time.monotonic() + pause > deadline:
                    raise self._refusal(attempt)
                yield pause * random.uniform(1, 1.25)  # so that clients refused together do not return together

    def _no_reply(self, attempt: Attempt) -> ConnectionFailed:
        cause = str(attempt.error) or "timed out"
        if not attempt.sent:
            advice = "Check the URL, start a server with `launchbay serve`, or use Client.local()."
            proxy = self._address.proxy
            route = f" through the proxy {proxy.host}:{proxy.port} (see NO_PROXY)" if proxy else ""
            return ConnectionFailed(f"cannot reach {self.url}{route}: {cause}. {advice}")
        note = " The launch may have run, so it was not sent again." if attempt.request.runs_kernels else ""
        return ConnectionFailed(f"no complete reply from {self.url}: {cause}.{note}")

    def _refusal(self, attempt: Attempt) -> LaunchbayError:
        if (attempt.header("content-type") or "").startswith("application/problem+json"):
            try:
                return from_problem(msgspec.json.decode(attempt.body))
            except (ValueError, KeyError, TypeError):
                pass
        text = attempt.header("location") or bytes(attempt.body[:200]).decode(errors="replace")
        return ConnectionFailed(
            f"{self.url} answered HTTP {attempt.status} with {text!r}, which is not from Launchbay. "
            "Check the URL and any proxy on the way.",
            http_status=attempt.status,
        )


def _was_stale(attempt: Attempt) -> bool:
    """Whether a kept connection failed in a way that makes it safe to send the request on another."""
    if not attempt.reused or attempt.status or isinstance(attempt.error, TimeoutError):
        return False
    # A peer that closes with bytes unread sends a reset. One that read the request and then died closes plainly.
    unread = not attempt.sent or getattr(attempt.error, "errno", None) in (errno.ECONNRESET, errno.EPIPE)
    return unread or not attempt.request.runs_kernels


def _retry_after(attempt: Attempt) -> float | None:
    seconds = attempt.header("retry-after") or ""
    if attempt.status not in (429, 503) or not seconds.isdecimal():
        return None
    return max(float(seconds), _SHORTEST_PAUSE)
