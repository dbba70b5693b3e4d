"""What endpoints ask FastAPI for."""

from typing import Annotated, cast

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from launchbay.api.bodies import BodyReader
from launchbay.api.exchange import Exchange
from launchbay.engine.engine import Engine


class _KeyCheck(HTTPBearer):
    async def __call__(self, request: Request) -> Exchange:  # type: ignore[override]
        exchange: Exchange = request.scope["exchange"]
        request.app.state.access.admit(exchange)
        return exchange


async def _engine(request: Request) -> Engine:
    return cast(Engine, request.app.state.engine)


async def _reader(request: Request) -> BodyReader:
    return cast(BodyReader, request.app.state.reader)


Authorized = Annotated[Exchange, Depends(_KeyCheck(scheme_name="key", description="Needed where the server has keys."))]
TheEngine = Annotated[Engine, Depends(_engine)]
Reader = Annotated[BodyReader, Depends(_reader)]
