"""POST /launch, POST /launches and POST /tune."""

import asyncio
from collections.abc import AsyncIterator

from fastapi import Request

from launchbay.api.bodies import FORM, BodyReader
from launchbay.api.dependencies import Authorized, Reader, TheEngine
from launchbay.api.openapi import gives, router_for, takes
from launchbay.api.replies import JSON, Reply, encode_json, json_reply, launch_reply, launches_pieces, wants_safetensors
from launchbay.engine.engine import Engine
from launchbay.protocol import safetensors
from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.requests import (
    LAUNCHES_REQUEST,
    TUNE_REQUEST,
    LaunchesRequest,
    LaunchRequest,
    TuneRequest,
)
from launchbay.protocol.results import LaunchesResult, LaunchResult, TuneResult, Variant

router = router_for("Launches")
_NDJSON = "application/x-ndjson"
_FORMS = JSON, safetensors.MEDIA_TYPE, FORM


@router.post(
    "/launch", openapi_extra=takes(LaunchRequest, *_FORMS), responses=gives(LaunchResult, JSON, safetensors.MEDIA_TYPE)
)
async def launch(exchange: Authorized, request: Request) -> Reply:
    """Compile if needed, run, verify and return."""
    owner = exchange.owner
    engine: Engine = request.app.state.engine  # two more dependencies would add a tenth to a small launch
    reader: BodyReader = request.app.state.reader
    parsed = await reader.read_fields(exchange)
    prepared = await engine.prepare_fields(owner, parsed.fields, parsed.uploads)
    outcome = await engine.run(owner, prepared, exchange.body, exchange.started)
    exchange.on_close(outcome.close)
    return launch_reply(outcome, binary=wants_safetensors(exchange))


@router.post(
    "/launches",
    openapi_extra=takes(LaunchesRequest, *_FORMS),
    responses=gives(LaunchesResult, JSON, safetensors.SEQUENCE_MEDIA_TYPE),
)
async def launches(exchange: Authorized, engine: TheEngine, reader: Reader) -> Reply:
    """Run independent launches. Each has its own result or problem, in order."""
    # The whole body comes first: many clients read no reply until they have sent all of their request.
    request, uploads = await reader.request(exchange, LAUNCHES_REQUEST, whole=True)
    outcomes = engine.launch_each(exchange.owner, request.launches, uploads)
    exchange.on_close(lambda: asyncio.ensure_future(outcomes.aclose()))
    binary = exchange.prefers(safetensors.SEQUENCE_MEDIA_TYPE, JSON, by_default=wants_safetensors(exchange))
    return Reply(launches_pieces(outcomes, binary=binary), safetensors.SEQUENCE_MEDIA_TYPE if binary else JSON)


@router.post("/tune", openapi_extra=takes(TuneRequest, *_FORMS), responses=gives(TuneResult, JSON, _NDJSON))
async def tune(exchange: Authorized, engine: TheEngine, reader: Reader) -> Reply:
    """Try variants of one launch, and rank the correct ones by their time."""
    request, uploads = await reader.request(exchange, TUNE_REQUEST)
    if not exchange.prefers(_NDJSON, JSON):
        return json_reply(await engine.tune(exchange.owner, request, uploads, exchange.body))

    finished: asyncio.Queue[Variant | None] = asyncio.Queue()
    ranking = asyncio.create_task(engine.tune(exchange.owner, request, uploads, exchange.body, finished.put_nowait))
    ranking.add_done_callback(lambda _: finished.put_nowait(None))
    exchange.on_close(lambda: ranking.cancel() or ranking.cancelled() or ranking.exception())

    async def lines(variant: Variant | None) -> AsyncIterator[bytes]:
        """The last line is the ranking, or the problem that ended the request."""
        while variant is not None:
            yield encode_json(variant) + b"\n"
            variant = await finished.get()
        try:
            yield encode_json(ranking.result()) + b"\n"
        except LaunchbayError as error:
            exchange.code = error.code
            yield encode_json(error.problem()) + b"\n"

    if (first := await finished.get()) is None:
        ranking.result()  # a request that fails before any variant finishes gets its error's status
    return Reply(lines(first), _NDJSON)
