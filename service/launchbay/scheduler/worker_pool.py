"""One device's workers: one for each active API key, and warm spares that have served nobody."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import msgspec

from launchbay.log import log
from launchbay.processes.forkserver import ForkServer
from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.results import DeviceInfo
from launchbay.scheduler.queued_job import QueuedJob
from launchbay.scheduler.worker_process import Outcome, State, WorkerProcess
from launchbay.settings import Settings
from launchbay.worker.messages import Opened

_MOST_SPARES = 4
_DEMAND_SECONDS = 5  # spares are kept for as many workers as were lost in this time
_SETTLE_SECONDS = 0.02  # making or ending a context stalls the driver, so the next launch gets a head start
_FAILURES_TO_GIVE_UP = 3
_LONGEST_BACKOFF = 30
_TRIM_AFTER_SECONDS = 5
_PROBE_SECONDS = 20
_RETRY_ROOM_SECONDS = 60


class WorkerPool:
    info: DeviceInfo
    opened: Opened

    def __init__(
        self,
        device_id: str,
        settings: Settings,
        forks: ForkServer,
        tools: Callable[[DeviceInfo, str], Awaitable[bytes]],
        on_outcome: Callable[[WorkerProcess, QueuedJob, Outcome], None],
        on_change: Callable[[], None],
    ) -> None:
        self.id = device_id
        self.workers: dict[str, WorkerProcess] = {}
        self.spares: list[WorkerProcess] = []
        self.started = 0
        self._settings = settings
        self._forks = forks
        self._tools = tools
        self._on_outcome = on_outcome
        self._on_change = on_change
        self._everyone: set[WorkerProcess] = set()
        self._starting = 0
        self.failures = 0
        self._losses: deque[float] = deque(maxlen=_MOST_SPARES - 1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._room = math.inf  # how many contexts the card holds, once it has refused one more
        self._room_found_at = 0.0
        self._closed = False

    @property
    def stuck(self) -> bool:
        """No new worker can be had, although those that are running may still serve."""
        return self.failures >= _FAILURES_TO_GIVE_UP and not self.spares

    async def start_worker(self, tool: list[str] | None = None, folder: str | None = None) -> WorkerProcess:
        worker = WorkerProcess(self._tools, self._on_outcome, self._gone)
        victim = self._evictable() if tool and len(self._everyone) >= self._room else None
        self._everyone.add(worker)
        try:
            if victim is not None:
                self.retire(victim)
                await victim.gone.wait()
            free = await worker.start(
                self._forks, [self.id, self._settings.sandbox, self._settings.busy_poll, tool or [], folder]
            )
        except BaseException:
            self._everyone.discard(worker)
            raise
        assert worker.opened is not None
        self.opened = worker.opened
        self.info = msgspec.structs.replace(worker.opened.device, free_memory_bytes=free)
        self.started += 1
        return worker

    async def start(self) -> None:
        self.spares.append(await self.start_worker())

    def background(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def worker_for(self, owner: str) -> WorkerProcess | None:
        worker = self.workers.get(owner)
        if worker is None and self.spares:
            if len(self.workers) >= self._settings.max_workers:
                self.retire(min(self.workers.values(), key=lambda each: each.last_used))
            worker = self.workers[owner] = self.spares.pop(0)
            self._replenish()
        elif worker is None and self._full() and (victim := self._evictable()):
            self.retire(victim)
        return worker

    def _full(self) -> bool:
        """The card has no room for another worker, and none is about to start or to end."""
        settled = len(self.workers) + len(self.spares)
        return settled == len(self._everyone) >= self._room and not self._starting

    def _evictable(self) -> WorkerProcess | None:
        idle = [worker for worker in (*self.spares, *self.workers.values()) if worker.state is State.IDLE]
        return min(idle, key=lambda each: (each not in self.spares, each.last_used), default=None)

    def retire(self, worker: WorkerProcess, *, lost: bool = False) -> None:
        self._forget(worker)
        worker.state = State.ENDING
        asyncio.get_running_loop().call_later(_SETTLE_SECONDS, worker.kill)
        if lost:
            self._losses.append(time.monotonic())
            self._replenish()

    def _forget(self, worker: WorkerProcess) -> None:
        self.workers = {owner: each for owner, each in self.workers.items() if each is not worker}
        if worker in self.spares:
            self.spares.remove(worker)

    def _gone(self, worker: WorkerProcess) -> None:
        self._everyone.discard(worker)
        self._forget(worker)
        self._replenish()
        self._on_change()

    def _spares_wanted(self) -> int:
        """One loss is covered by the usual spare. More in a row call for more."""
        now = time.monotonic()
        recent = sum(now - lost < _DEMAND_SECONDS for lost in self._losses)
        return 1 + (recent if recent > 1 else 0)

    def _replenish(self) -> None:
        while not self._closed and len(self.spares) + self._starting < self._spares_wanted():
            if len(self._everyone) + self._starting >= self._room:
                return
            self._starting += 1
            self.background(self._add_spare())

    async def _add_spare(self) -> None:
        failures, others = self.failures, 0
        try:
            await asyncio.sleep(min(_LONGEST_BACKOFF, 0.25 * 2 ** min(failures, 9)) if failures else _SETTLE_SECONDS)
            others = sum(each.state is not State.STARTING for each in self._everyone)
            worker = await self.start_worker()
            if worker.state is State.IDLE:
                self.spares.append(worker)
            self.failures = 0
        except LaunchbayError as error:
            if others and error.extra.get("no_room"):
                self._room, self._room_found_at = max(1, len(self.workers) + len(self.spares)), time.monotonic()
                log("warning", "no_room_for_a_spare", device=self.id, reason=error.detail)
            else:
                self.failures = max(self.failures, failures + 1)  # starts that fail together count once
                log("error", "worker_start_failed", device=self.id, reason=error.detail)
            await self.trim_all()
        finally:
            self._starting -= 1
        self._replenish()
        self._on_change()

    async def trim_all(self) -> None:
        """Have every idle worker give back all the device memory that it can."""
        idle = [worker for worker in self.workers.values() if worker.state is State.IDLE]
        await asyncio.gather(*(self._probe(worker, buffers=True) for worker in idle))

    async def _probe(self, worker: WorkerProcess, *, buffers: bool = False) -> None:
        try:
            async with asyncio.timeout(_PROBE_SECONDS):
                free = await worker.trim(buffers=buffers)
        except TimeoutError:
            log("error", "worker_unresponsive", device=self.id)
            worker.kill()
        else:
            if free is not None:
                self.info = msgspec.structs.replace(self.info, free_memory_bytes=free)

    def sweep(self, now: float, *, quiet: bool) -> None:
        """A spare is asked for the free memory, which also shows whether the device still answers."""
        for worker in list(self.workers.values()):
            if worker.state is State.IDLE and now - worker.last_used > self._settings.idle_seconds:
                self.retire(worker)
            elif worker.state is State.IDLE and not worker.trimmed and now - worker.last_used > _TRIM_AFTER_SECONDS:
                self.background(self._probe(worker))
        if quiet and now - self._room_found_at > _RETRY_ROOM_SECONDS:
            self._room = math.inf
        if len(self.spares) > self._spares_wanted():
            self.retire(self.spares[-1])
        if self.spares and quiet:
            self.background(self._probe(self.spares[0]))
        if self.workers or not self.spares:
            self._replenish()

    def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        for worker in self._everyone:
            worker.kill()
