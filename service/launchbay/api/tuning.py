"""POST /tune. Each variant is a job of its own, so one that faults or hangs costs only itself."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator
from typing import Any

from launchbay.api.bodies import read_request
from launchbay.api.exchange import Answer, Exchange
from launchbay.api.preparation import Preparation
from launchbay.api.replies import encode_json, json_answer
from launchbay.api.stage import Stage
from launchbay.api.timings import summarise
from launchbay.binding.variants import apply_variant
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, from_problem
from launchbay.protocol.requests import TUNE_REQUEST, BenchmarkSettings, TuneRequest
from launchbay.protocol.results import Notice, TuneResult, Variant
from launchbay.worker.messages import Forget

NDJSON = "application/x-ndjson"
_sessions = itertools.count()


class Tuning:
    def __init__(self, exchange: Exchange, work: Preparation, request: TuneRequest, settings: list[Any]) -> None:
        self._exchange = exchange
        self._work = work
        self._stage = Stage(exchange)
        self._request = request
        self._settings = settings
        self._session = next(_sessions)
        self._warnings: dict[str, Notice] = {}
        self._results: list[Variant] = []
        service = exchange.service
        self._under_way = asyncio.Semaphore(2 * (service.settings.compilers + len(service.fleet.lanes)))
        self._binding = asyncio.Lock()
        self._running = asyncio.Semaphore(2 * len(service.fleet.lanes))  # leaves the key's other launches a turn
        exchange.on_close(service.fleet.forget, exchange.owner, Forget(sessions=[self._session]))
        self._tasks = [asyncio.create_task(self._judge_in_turn(index)) for index in range(len(settings))]
        exchange.on_close(self._cancel)

    def _cancel(self) -> None:
        while self._tasks:
            task = self._tasks.pop()
            if task.cancel():
                self._stage.abandon()
            elif not task.cancelled():
                task.exception()  # only the first error is reported

    async def _judge_in_turn(self, index: int) -> Variant:
        async with self._under_way:
            await asyncio.sleep(0)  # a variant that waits for nothing must still let other requests run
            return await self._judge(index)

    async def _judge(self, index: int) -> Variant:
        work = self._work
        result = Variant(index, self._settings[index], "ok", None)
        try:
            request = apply_variant(self._request, self._request.variants[index])
            built = await work.build(request)
            async with self._binding:
                recipe = await work.bind(request, built)
                await self._stage.fill(recipe)
            async with self._running:
                lane = work.lane()
                result.device = lane.id
                done = await lane.run(self._stage.ticket(recipe, recipe.bound.plan, self._session))
        except LaunchbayError as error:
            if error.extra.get("origin") != "kernel" or error.status != 422:
                raise
            result.status, result.error = error.code, error.problem()
            return result
        self._warnings |= {warning.message: warning for warning in recipe.bound.warnings + done.warnings}
        result.verification = done.verification
        if done.verification is not None and done.verification.passed:
            result.benchmark = summarise(done, request.benchmark, work.device)
        else:
            result.status = "mismatch"
        return result

    async def finished(self) -> AsyncIterator[Variant]:
        for task in asyncio.as_completed(self._tasks):
            self._results.append(result := await task)
            yield result
        first = self._results[0]
        if first.status == InvalidRequest.code and all(each.error == first.error for each in self._results):
            raise from_problem(first.error or {})  # what every variant has wrong is the request's own mistake

    def ranking(self) -> TuneResult:
        ranked = sorted(
            self._results, key=lambda each: (0, each.benchmark.median_us) if each.benchmark else (1, each.index)
        )
        best = ranked[0] if ranked[0].status == "ok" else None
        total_ms = round(1000 * (time.monotonic() - self._exchange.started), 3)
        return TuneResult(ranked, best, list(self._warnings.values()), total_ms, self._work.seeds(0))

    async def lines(self, first: Variant, rest: AsyncIterator[Variant]) -> AsyncIterator[bytes]:
        """The last line is the ranking, or the problem that ended the request."""
        yield encode_json(first) + b"\n"
        try:
            async for result in rest:
                yield encode_json(result) + b"\n"
        except LaunchbayError as error:
            self._exchange.code = error.code
            yield encode_json(error.problem()) + b"\n"
        else:
            yield encode_json(self.ranking()) + b"\n"


async def tune(exchange: Exchange) -> Answer:
    """Try variants of one launch, and rank the correct ones by their time."""
    received = await read_request(exchange)
    request = await received.validate(TUNE_REQUEST)
    if request.expect is None and request.reference is None:
        raise InvalidRequest('tuning needs "expect" or "reference", so that only correct variants are ranked.')
    request = request.model_copy(update={"benchmark": request.benchmark or BenchmarkSettings()})
    work = Preparation(exchange.service, exchange.owner, received, request)
    tuning = Tuning(exchange, work, request, received.fields["variants"])
    results = tuning.finished()
    if NDJSON in exchange.header(b"accept"):
        return Answer(NDJSON, tuning.lines(await anext(results), results))
    async for _ in results:
        pass
    return json_answer(tuning.ranking())
