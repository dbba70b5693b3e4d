"""The FastAPI application."""

from typing import Any, NoReturn

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException

from launchbay import __version__
from launchbay.api import openapi
from launchbay.api.access import Access
from launchbay.api.bodies import BodyReader
from launchbay.api.middleware import RequestMiddleware
from launchbay.api.routes import buffers, launches, modules, pages, status
from launchbay.engine.engine import Engine
from launchbay.protocol.errors import MethodNotAllowed, NotFound

_ROUTERS = (launches.router, modules.router, buffers.router, status.router, status.probes, pages.router)
_ROUTES: list[Any] = [route for router in _ROUTERS for route in router.routes]


async def _no_route(request: Request, error: Exception) -> NoReturn:
    matching = [route for route in request.app.routes if route.path_regex.match(request.scope["path"])]
    if allow := ", ".join(sorted({method for route in matching for method in route.methods})):
        raise MethodNotAllowed(f"this route takes {allow}.", allow=allow)
    raise NotFound("there is no such route. /docs lists them.")


class Application(FastAPI):
    def __init__(self, engine: Engine, access: Access, reader: BodyReader) -> None:
        super().__init__(
            title="Launchbay",
            version=__version__,
            summary="Compiles, runs, verifies and times GPU kernels.",
            docs_url=None,  # FastAPI's own page would fetch its viewer from the internet
            redoc_url=None,
            redirect_slashes=False,
            exception_handlers={HTTPException: _no_route},
            telemetry={"tracing": False, "metrics": False, "logs": False},  # it would export users' text
        )
        self.state.engine, self.state.access, self.state.reader, self.state.draining = engine, access, reader, False
        self.add_middleware(RequestMiddleware, access=access, probes=status.PROBE_PATHS)
        self.router.routes[:0] = _ROUTES  # include_router would match every request twice

    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema is None:
            super().openapi()["components"]["schemas"] = openapi.schemas()
        return super().openapi()
