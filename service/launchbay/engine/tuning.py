"""Ranks a request's variants. Each is a job of its own, so one that faults or hangs costs only itself."""

import asyncio
import secrets
import time
from collections.abc import Callable

from launchbay.binding.variants import apply_variant
from launchbay.engine.preparation import Preparer
from launchbay.engine.staged_arrays import StagedArrays
from launchbay.engine.timings import summarise
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, from_problem
from launchbay.protocol.requests import TuneRequest
from launchbay.protocol.results import Notice, TuneResult, Variant, rank
from launchbay.scheduler.scheduler import Scheduler
from launchbay.worker.messages import Forget


class Tuner:
    def __init__(
        self, scheduler: Scheduler, preparer: Preparer, arrays: StagedArrays, request: TuneRequest, window: int
    ) -> None:
        self._scheduler = scheduler
        self._preparer = preparer
        self._arrays = arrays
        self._request = request
        self._session = secrets.randbits(63)
        self._warnings: dict[str, Notice] = {}
        self._under_way = asyncio.Semaphore(window)
        self._binding = asyncio.Lock()
        self._running = asyncio.Semaphore(2 * len(scheduler.devices))  # leaves the key's other launches a turn

    async def run(self, on_variant: Callable[[Variant], object]) -> TuneResult:
        started = time.monotonic()
        results: list[Variant] = []
        tasks = [asyncio.create_task(self._try_in_turn(index)) for index in range(len(self._request.variants))]
        try:
            for finished in asyncio.as_completed(tasks):
                results.append(await finished)
                on_variant(results[-1])
        finally:
            self._end(tasks)
        if results[0].status == InvalidRequest.code and all(each.error == results[0].error for each in results):
            raise from_problem(results[0].error or {})  # what every variant has wrong is the request's own mistake
        total_ms = round(1000 * (time.monotonic() - started), 3)
        return TuneResult(*rank(results), list(self._warnings.values()), total_ms, self._preparer.inputs.seeds_of(0))

    def _end(self, tasks: list[asyncio.Task[Variant]]) -> None:
        while tasks:
            task = tasks.pop()
            if task.cancel():
                self._arrays.abandon()
            elif not task.cancelled():
                task.exception()  # only the first error is reported
        self._scheduler.forget(self._arrays.owner, Forget(sessions=[self._session]))

    async def _try_in_turn(self, index: int) -> Variant:
        async with self._under_way:
            return await self._try(index)

    async def _try(self, index: int) -> Variant:
        result = Variant(index, self._request.as_written(index), "ok", None)
        try:
            request = apply_variant(self._request, self._request.variants[index])
            built = await self._preparer.build(request)
            async with self._binding:
                launch = await self._preparer.bind(request, built)
                await self._arrays.fill(launch)
            async with self._running:
                device = self._scheduler.choose(request.device, like=launch.device)
                result.device = device.id
                done = await device.run(self._arrays.job(launch, self._session))
        except LaunchbayError as error:
            if error.extra.get("origin") != "kernel" or error.status != 422:
                raise
            result.status, result.error = error.code, error.problem()
            return result
        self._warnings |= {warning.message: warning for warning in launch.warnings + done.warnings}
        result.verification = done.verification
        if done.verification is not None and done.verification.passed:
            result.benchmark = summarise(done, launch)
        else:
            result.status = "mismatch"
        return result
