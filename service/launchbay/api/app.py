"""The ASGI application: what happens to every request before and after its handler."""

import asyncio
import functools
import itertools
import re
import secrets
import time
import traceback

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from launchbay.api import openapi
from launchbay.api.exchange import Exchange
from launchbay.api.metrics import count_request
from launchbay.api.pages import add_pages
from launchbay.api.replies import problem_answer
from launchbay.api.routes import ROUTES, Route
from launchbay.api.service import Service
from launchbay.log import log
from launchbay.protocol.errors import LaunchbayError, MethodNotAllowed, NotFound, Unavailable

_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_CLIENT_GONE = "client_gone"


class _Endpoint:
    """A route as an ASGI application. Handlers read their own bodies, because FastAPI would copy and buffer them."""

    def __init__(self, route: Route) -> None:
        self.route = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route, exchange = self.route, scope["exchange"]
        service = exchange.service
        exchange.route = route.path
        if route.kind == "work":
            exchange.owner = service.access.owner(exchange.headers)
            service.admit(exchange.owner)
            exchange.on_close(service.dismiss, exchange.owner)
        await exchange.answer(await route.handler(exchange, **scope.get("path_params", {})))


async def _refuse(request: Request, error: Exception) -> None:
    if isinstance(error, HTTPException) and error.status_code == 405:
        routes = [route for route in request.app.routes if route.path_regex.match(request.scope["path"])]
        allow = ", ".join(sorted({method for route in routes for method in getattr(route, "methods", ["GET"])}))
        error = MethodNotAllowed(f"this route takes {allow}.", allow=allow)
    elif isinstance(error, HTTPException):
        error = NotFound("there is no such route. /docs lists them.")
    assert isinstance(error, LaunchbayError)
    await _answer_problem(request.scope["exchange"], error)


async def _answer_problem(exchange: Exchange, error: LaunchbayError) -> None:
    exchange.code = error.code
    # The frames hold the request's arrays, and often the error too: a cycle that would keep them until a collection.
    error.__traceback__ = error.__context__ = None
    if not exchange.status:
        await exchange.answer(problem_answer(error))


async def _unexpected(request: Request, error: Exception) -> None:
    raise error


class Application:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._id_prefix = secrets.token_hex(4)
        self._numbers = itertools.count(1)
        self._router = FastAPI(docs_url=None, redoc_url=None, redirect_slashes=False)
        self._router.openapi = functools.cache(openapi.document)  # type: ignore[method-assign]
        self._router.add_exception_handler(HTTPException, _refuse)  # type: ignore[arg-type]
        self._router.add_exception_handler(LaunchbayError, _refuse)  # type: ignore[arg-type]
        self._router.add_exception_handler(Exception, _unexpected)  # type: ignore[arg-type]
        endpoints = [_Endpoint(route) for route in ROUTES]
        for endpoint in endpoints:
            self._router.add_route(endpoint.route.path, endpoint, [endpoint.route.method])  # type: ignore[arg-type]
        add_pages(self._router)
        # A fixed path needs no routing, which would add a tenth to a small launch.
        self._fixed = {(each.route.method, each.route.path): each for each in endpoints if "{" not in each.route.path}
        self._probes = {route.path for route in ROUTES if route.kind == "probe"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope["exchange"] = Exchange(self._service, scope, send)
        offered = exchange.header(b"x-request-id")
        exchange.id = (
            offered if offered and _REQUEST_ID.fullmatch(offered) else f"{self._id_prefix}-{next(self._numbers)}"
        )
        probe = scope["path"] in self._probes
        try:
            if exchange.body.cycle.disconnected:
                raise asyncio.CancelledError
            try:
                if not probe:
                    self._service.access.check_place(exchange.headers)
                await self._fixed.get((scope["method"], scope["path"]), self._router)(scope, receive, exchange.send)
            except LaunchbayError as error:
                await _answer_problem(exchange, error)
            except Exception as error:
                # An exception's text may quote a request, so only its type and its frames are logged.
                frames = traceback.format_tb(error.__traceback__)
                log("error", "request_failed", id=exchange.id, type=type(error).__name__, frames=frames)
                kind = Unavailable if isinstance(error, OSError | MemoryError) else LaunchbayError
                await _answer_problem(exchange, kind(f"the request failed. The server's log has it as {exchange.id}."))
        except asyncio.CancelledError:
            exchange.code = _CLIENT_GONE
        finally:
            exchange.close()
            seconds = time.monotonic() - exchange.started
            count_request(exchange.route, exchange.code or "ok", seconds)
            log(
                "debug" if probe else "info",
                "request",
                id=exchange.id,
                key=exchange.owner[:8],
                method=scope["method"],
                route=exchange.route,
                status=exchange.status,
                code=exchange.code,
                ms=round(1000 * seconds, 3),
            )
