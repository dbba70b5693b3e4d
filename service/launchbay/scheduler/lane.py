"""Grants one device to one job at a time, so that timings and deadlines mean something."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from launchbay.processes.forkserver import ForkServer
from launchbay.processes.polling import LoopPoller
from launchbay.protocol.errors import Busy, LaunchbayError, Unavailable, from_problem
from launchbay.protocol.results import DeviceInfo
from launchbay.scheduler.crew import Crew
from launchbay.scheduler.process import Outcome, State, WorkerProcess
from launchbay.scheduler.queue import FairQueue
from launchbay.scheduler.ticket import Ticket
from launchbay.settings import Settings
from launchbay.worker.messages import Done

_MOST_ATTEMPTS = 4
_ABANDONED_SECONDS = 0.25  # a job whose client has gone may still finish in this time, which saves its worker
_KILL_SECONDS = 5
_REST_SECONDS = 1.0


class Lane:
    def __init__(
        self, device_id: str, settings: Settings, forks: ForkServer, tools: Callable[[DeviceInfo], Awaitable[bytes]]
    ) -> None:
        self.id = device_id
        self.crew = Crew(device_id, settings, forks, tools, self._on_outcome, self._dispatch)
        self.queue = FairQueue()
        self.busy_seconds = 0.0
        self._poller = LoopPoller() if settings.busy_poll else None
        self._patience = settings.queue_seconds
        self._running: tuple[Ticket, WorkerProcess] | None = None
        self._own_workers: dict[Ticket, WorkerProcess] = {}
        self._last_served: dict[str, float] = {}
        self._last_loss: dict[str, float] = {}
        self._resting: set[str] = set()

    @property
    def load(self) -> int:
        return len(self.queue) + (self._running is not None)

    @property
    def failed(self) -> bool:
        return self.crew.stuck and not self.crew.workers

    @property
    def ready(self) -> bool:
        """A lane whose workers were lost is still ready, until starting another has failed."""
        return bool(self.crew.workers or self.crew.spares) or not self.crew.failures

    async def run(self, ticket: Ticket, worker: WorkerProcess | None = None) -> Done:
        """`worker` is one that was started for this ticket alone."""
        if worker is not None:
            self._own_workers[ticket] = worker
        self.queue.add(ticket)
        self._dispatch()
        try:
            outcome = await ticket.result
        except asyncio.CancelledError:
            if not self.queue.remove(ticket) and self._running and self._running[0] is ticket:
                ticket.abandon_segments()
                asyncio.get_running_loop().call_later(_ABANDONED_SECONDS, self._running[1].drop, ticket)
            raise
        finally:
            self._own_workers.pop(ticket, None)
        if isinstance(outcome, Done):
            return outcome
        raise from_problem(outcome)

    def _dispatch(self) -> None:
        if self._poller is not None:
            self._poller.note_event()
        while self._running is None:
            for ticket in self.queue.heads():
                if ticket.owner in self._resting:
                    continue
                worker = self._own_workers.get(ticket) or self.crew.worker_for(ticket.owner)
                if worker is not None and not worker.gone.is_set() and not ticket.result.done():
                    self.queue.take(ticket)
                    self._running = ticket, worker
                    ticket.started_at = time.monotonic()
                    ticket.attempts += 1
                    return worker.run(ticket)
                if worker is not None or self.crew.stuck:
                    self.queue.remove(ticket)
                    ticket.fail(Unavailable(f"no worker can be started on {self.id}. The server's log has the reason."))
                    break
            else:
                return

    def _on_outcome(self, worker: WorkerProcess, ticket: Ticket, outcome: Outcome) -> None:
        again = ticket.attempts < _MOST_ATTEMPTS and not ticket.result.done() and ticket not in self._own_workers
        if (worker.state is State.ENDING or ticket.plan.spoils_context) and ticket not in self._own_workers:
            self._lose(worker, ticket.owner)
        if isinstance(outcome, Done):
            if not ticket.result.done():
                ticket.result.set_result(outcome)
            return self._release(ticket)
        if outcome == "unstarted":
            return self._release(ticket, retry=again, error=Unavailable("the worker died. Send the request again."))
        error = from_problem(outcome.problem)
        if outcome.running:
            ticket.fail(error)
            self.crew.background(self._release_after(worker.gone.wait(), ticket))
        elif error.code == "out_of_memory" and ticket.attempts == 1 and again:
            self.crew.background(self._release_after(self.crew.trim_all(), ticket, retry=True))
        else:
            ticket.borrow = ticket.borrow and not outcome.borrowed
            self._release(ticket, retry=again and outcome.borrowed, error=error)

    async def _release_after(self, event: Awaitable[object], ticket: Ticket, *, retry: bool = False) -> None:
        await asyncio.wait([asyncio.ensure_future(event)], timeout=_KILL_SECONDS)
        self._release(ticket, retry=retry and not ticket.result.done())

    def _release(self, ticket: Ticket, *, retry: bool = False, error: LaunchbayError | None = None) -> None:
        now = self._last_served[ticket.owner] = time.monotonic()
        self.queue.charge(ticket.owner, now - ticket.started_at)
        self.busy_seconds += now - ticket.started_at
        self._running = None
        if retry:
            self.queue.add(ticket, first=True)
        elif error is not None:
            ticket.fail(error)
        self._dispatch()

    def _lose(self, worker: WorkerProcess, owner: str) -> None:
        """Replacing workers slows the whole device, so a key that keeps losing them waits while others are about."""
        now = time.monotonic()
        repeated = now - self._last_loss.get(owner, 0) < 2 * _REST_SECONDS
        shared = any(other != owner and now - served < _REST_SECONDS for other, served in self._last_served.items())
        self._last_loss[owner] = now
        self.crew.retire(worker, lost=not (repeated and shared))
        if repeated and shared:
            self._resting.add(owner)
            asyncio.get_running_loop().call_later(_REST_SECONDS, self._wake, owner)

    def _wake(self, owner: str) -> None:
        self._resting.discard(owner)
        self._dispatch()

    def sweep(self, now: float) -> None:
        for ticket in self.queue:
            if now - ticket.queued_at > self._patience:
                self.queue.remove(ticket)
                ticket.fail(Busy(f"the request waited {self._patience:g} s for {self.id}, and did not run."))
        self.crew.sweep(now, quiet=self._running is None or self._running[0].plan.measurement is None)
