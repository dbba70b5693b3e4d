"""Grants one device to one job at a time, so that timings and deadlines mean something."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

from launchbay.fairness import FairQueue
from launchbay.processes.forkserver import ForkServer
from launchbay.processes.polling import LoopPoller
from launchbay.protocol.errors import Busy, LaunchbayError, Unavailable, from_problem
from launchbay.protocol.results import DeviceInfo
from launchbay.scheduler.queued_job import QueuedJob
from launchbay.scheduler.worker_pool import WorkerPool
from launchbay.scheduler.worker_process import Outcome, State, WorkerProcess
from launchbay.settings import Settings
from launchbay.worker.messages import Done

_MOST_ATTEMPTS = 4
_MOST_EARLY = 4
_ABANDONED_SECONDS = 0.25  # a job whose client has gone may still finish in this time, which saves its worker
_KILL_SECONDS = 5
_REST_SECONDS = 1.0


class DeviceScheduler:
    def __init__(
        self,
        device_id: str,
        settings: Settings,
        forks: ForkServer,
        tools: Callable[[DeviceInfo, str], Awaitable[bytes]],
    ) -> None:
        self.id = device_id
        self._forks = forks
        self.pool = WorkerPool(device_id, settings, forks, tools, self._on_outcome, self._dispatch)
        self.queue = FairQueue[QueuedJob]()  # by the seconds of device time that each owner has had
        self._usage_floor = 0.0
        self.busy_seconds = 0.0
        self._poller = LoopPoller() if settings.busy_poll else None
        self._patience = settings.queue_seconds
        self._running: tuple[QueuedJob, WorkerProcess] | None = None
        self._early: deque[QueuedJob] = deque()  # sent to the running worker, to follow its job
        self._own_workers: dict[QueuedJob, WorkerProcess] = {}
        self._last_served: dict[str, float] = {}
        self._last_loss: dict[str, float] = {}
        self._resting: set[str] = set()

    @property
    def waiting(self) -> int:
        return len(self.queue) + sum(not job.result.done() for job in self._early)

    @property
    def load(self) -> int:
        return self.waiting + (self._running is not None)

    @property
    def failed(self) -> bool:
        return self.pool.stuck and not self.pool.workers

    @property
    def ready(self) -> bool:
        """A device whose workers were lost is still ready, until starting another has failed."""
        return bool(self.pool.workers or self.pool.spares) or not self.pool.failures

    async def run(self, job: QueuedJob, worker: WorkerProcess | None = None) -> Done:
        """`worker` is one that was started for this job alone."""
        if worker is not None:
            self._own_workers[job] = worker
        if job.plan.has_operators:
            self._forks.preload("launchbay.operators.replay")  # or each new worker would spend seconds importing it
        if self._running is not None:
            self._running[1].hurry()
        self._enqueue(job)
        self._dispatch()
        try:
            outcome = await job.result
        except asyncio.CancelledError:
            if job in self._early:
                job.abandon_segments()
            elif not self.queue.remove(job.owner, job) and self._running and self._running[0] is job:
                self._abandon(*self._running)
            raise
        finally:
            self._own_workers.pop(job, None)
        if isinstance(outcome, Done):
            return outcome
        raise from_problem(outcome)

    def _abandon(self, job: QueuedJob, worker: WorkerProcess) -> None:
        job.abandon_segments()
        asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, worker.drop, job)

    def _enqueue(self, job: QueuedJob, *, first: bool = False) -> None:
        if job.owner not in self.queue.lines:  # being idle earns no credit
            self.queue.usage[job.owner] = max(self.queue.usage[job.owner], self._usage_floor)
        self.queue.add(job.owner, job, first=first)

    def _dispatch(self) -> None:
        if self._poller is not None:
            self._poller.note_event()
        while self._running is None and self._start_next():
            pass
        if self._running is not None and len(self.queue.lines) == 1:
            self._send_early(*self._running)

    def _start_next(self) -> bool:
        """False if no job could be started or failed."""
        for line in self.queue.in_order():
            job = line[0]
            if job.owner in self._resting:
                continue
            worker = self._own_workers.get(job) or self.pool.worker_for(job.owner)
            if worker is None and not self.pool.stuck:
                continue
            self.queue.remove(job.owner, job)
            if worker is None or worker.gone.is_set() or job.result.done():
                job.fail(Unavailable(f"no worker can be started on {self.id}. The server's log has the reason."))
            else:
                worker.send_job(job, hurried=bool(self.queue.lines), early=False)
                self._grant(job, worker)
            return True
        return False

    def _grant(self, job: QueuedJob, worker: WorkerProcess) -> None:
        self._usage_floor = self.queue.usage[job.owner]
        self._running = job, worker
        job.started_at = time.monotonic()
        job.attempts += 1
        worker.await_outcome(job)

    def _send_early(self, running: QueuedJob, worker: WorkerProcess) -> None:
        """While one key's short jobs are all that waits, the worker need not wait for the event loop between them.

        It goes on only after a short job. So a key that comes meanwhile waits for a few of those, and one other.
        """
        line = self.queue.lines.get(running.owner)
        if worker.ended_quickly and worker.state is State.RUNNING and running.plan.measurement is None:
            while line and len(self._early) < _MOST_EARLY and not self._own_workers:
                if (job := line[0]).plan.measurement is not None or job.result.done():
                    return
                self.queue.remove(job.owner, job)
                self._early.append(job)
                worker.send_job(job, hurried=True, early=True)

    def _on_outcome(self, worker: WorkerProcess, job: QueuedJob, outcome: Outcome) -> None:
        while self._early and not worker.ended_quickly:
            if not (skipped := self._early.pop()).result.done():
                self._enqueue(skipped, first=True)
        again = job.attempts < _MOST_ATTEMPTS and not job.result.done() and job not in self._own_workers
        if (worker.state is State.ENDING or job.plan.spoils_context) and job not in self._own_workers:
            self._lose(worker, job.owner)
        if isinstance(outcome, Done) and job.fault is not None:
            return self._release(job, error=from_problem(job.fault))  # a fault that does not come again was still one
        if isinstance(outcome, Done):
            if not job.result.done():
                job.result.set_result(outcome)
            return self._release(job)
        if outcome == "unstarted":
            return self._release(job, retry=again, error=Unavailable("the worker died. Send the request again."))
        error = from_problem(job.fault if job.fault and outcome.problem["code"] != "kernel_fault" else outcome.problem)
        if outcome.running:
            job.fail(error)
            self.pool.background(self._release_after(worker.gone.wait(), job))
        elif error.code == "out_of_memory" and job.attempts == 1 and again:
            self.pool.background(self._release_after(self.pool.trim_all(), job, retry=True))
        else:
            if outcome.in_graph and not outcome.borrowed:
                job.fault = outcome.problem
            rerun = outcome.borrowed or outcome.in_graph
            job.borrow = job.borrow and not rerun
            self._release(job, retry=again and rerun, error=error)

    async def _release_after(self, event: Awaitable[object], job: QueuedJob, *, retry: bool = False) -> None:
        await asyncio.wait([asyncio.ensure_future(event)], timeout=_KILL_SECONDS)
        self._release(job, retry=retry and not job.result.done())

    def _release(self, job: QueuedJob, *, retry: bool = False, error: LaunchbayError | None = None) -> None:
        now = self._last_served[job.owner] = time.monotonic()
        self.queue.usage[job.owner] += now - job.started_at
        self.busy_seconds += now - job.started_at
        assert self._running is not None
        worker, self._running = self._running[1], None
        if self._early:
            self._grant(following := self._early.popleft(), worker)
            if following.result.done():
                self._abandon(following, worker)
        if retry:
            self._enqueue(job, first=True)
        elif error is not None:
            job.fail(error)
        self._dispatch()

    def _lose(self, worker: WorkerProcess, owner: str) -> None:
        """Replacing workers slows the whole device, so a key that keeps losing them waits while others are about."""
        now = time.monotonic()
        repeated = now - self._last_loss.get(owner, 0) < 2 * _REST_SECONDS
        shared = any(other != owner and now - served < _REST_SECONDS for other, served in self._last_served.items())
        self._last_loss[owner] = now
        self.pool.retire(worker, lost=not (repeated and shared))
        if repeated and shared:
            self._resting.add(owner)
            asyncio.get_running_loop().call_later(_REST_SECONDS, self._wake, owner)

    def _wake(self, owner: str) -> None:
        self._resting.discard(owner)
        self._dispatch()

    def sweep(self, now: float) -> None:
        for job in (*self.queue, *self._early):
            if now - job.queued_at > self._patience:
                if not self.queue.remove(job.owner, job):
                    job.abandon_segments()
                job.fail(Busy(f"the request waited {self._patience:g} s for {self.id}, and did not run."))
        self.pool.sweep(now, quiet=self._running is None or self._running[0].plan.measurement is None)
