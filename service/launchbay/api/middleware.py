"""What happens to every request before and after its endpoint: its id, its errors, the log and the metrics."""

import asyncio
import itertools
import re
import secrets
import time
import traceback
from collections.abc import Awaitable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from launchbay.api.access import Access
from launchbay.api.exchange import Exchange
from launchbay.api.metrics import count_request
from launchbay.api.replies import problem_reply
from launchbay.log import log
from launchbay.protocol.errors import LaunchbayError, Unavailable

_REQUEST_ID = re.compile(rb"[\w.-]{1,64}")


def _as_problem(error: Exception, request_id: str) -> LaunchbayError:
    if isinstance(error, LaunchbayError):
        # The frames hold the request's arrays, and often the error: a cycle that would keep them until a collection.
        error.__traceback__ = error.__context__ = None
        return error
    # An exception's text may quote a request, so only its type and its frames are logged.
    log(
        "error",
        "request_failed",
        id=request_id,
        type=type(error).__name__,
        frames=traceback.format_tb(error.__traceback__),
    )
    kind = Unavailable if isinstance(error, OSError | MemoryError) else LaunchbayError
    return kind(f"the request failed. The server's log has it as {request_id}.")


class RequestMiddleware:
    """The paths in `probes` answer anyone, from anywhere."""

    def __init__(self, app: ASGIApp, access: Access, probes: frozenset[str]) -> None:
        self._app = app
        self._access = access
        self._probes = probes
        self._id_prefix = secrets.token_hex(4)
        self._numbers = itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        offered = scope["body"].headers.get(b"x-request-id")
        id = (
            offered.decode()
            if offered and _REQUEST_ID.fullmatch(offered)
            else f"{self._id_prefix}-{next(self._numbers)}"
        )
        exchange = scope["exchange"] = Exchange(id, scope["body"])
        probe = scope["path"] in self._probes

        def send_with_headers(message: Message) -> Awaitable[None]:
            if message["type"] == "http.response.start":
                exchange.status = message["status"]
                own = (b"x-request-id", id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message["headers"], *own]
            return send(message)

        try:
            try:
                if not probe:
                    self._access.check_place(exchange.body)
                await self._app(scope, receive, send_with_headers)
            except Exception as error:
                problem = _as_problem(error, id)
                exchange.code, reply = problem.code, problem_reply(problem)
                if not exchange.status:
                    await reply(scope, receive, send_with_headers)
        except asyncio.CancelledError:
            exchange.code = "client_gone"
        finally:
            scope.pop("exchange").close()
            route = scope["route"].path if "route" in scope else "other"
            seconds = time.monotonic() - exchange.started
            count_request(route, exchange.code or "ok", seconds)
            log(
                "debug" if probe else "info",
                "request",
                id=id,
                key=exchange.owner[:8],
                method=scope["method"],
                route=route,
                status=exchange.status,
                code=exchange.code,
                ms=round(1000 * seconds, 3),
            )
