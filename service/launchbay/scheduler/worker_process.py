"""One worker process, as the scheduler sees it."""

import asyncio
import enum
import itertools
import mmap
import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Literal

from launchbay.binding.plan import Plan, Staged, Stored
from launchbay.log import log
from launchbay.processes.forkserver import Child, ForkServer
from launchbay.processes.shared_memory import memory_file
from launchbay.protocol.errors import KernelFault, LaunchbayError, Unavailable, blame, from_problem
from launchbay.protocol.results import DeviceInfo
from launchbay.scheduler.queued_job import QueuedJob
from launchbay.worker import messages

_START_SECONDS = 60
_POLL_SECONDS = 0.02
_LOADING_SECONDS, _LOADING_PYTORCH_SECONDS = 5, 60
_SLOWEST_BYTES_PER_SECOND = 2e8  # of a stored buffer that comes from a disk
_SMALL_IMAGE_BYTES = 64 << 10
_MOST_REMEMBERED_IMAGES = 4096
_serials = itertools.count(1)

# "unstarted" means that the worker had died before it saw the job.
Outcome = messages.Done | messages.Failed | Literal["unstarted"]


def _longest_hold(plan: Plan) -> float:
    """A worker ends its trials and its benchmark by itself when their time is spent. This is for one long round."""
    sent = sum(array.size for run in plan.runs for array in run.arrays if isinstance(array.source, Staged | Stored))
    loading = (_LOADING_PYTORCH_SECONDS if plan.has_operators else _LOADING_SECONDS) + sent / _SLOWEST_BYTES_PER_SECOND
    return plan.allowance * (2 if plan.measurement else 1) + loading


class State(enum.Enum):
    STARTING = enum.auto()
    IDLE = enum.auto()
    RUNNING = enum.auto()
    ENDING = enum.auto()


class WorkerProcess:
    """`on_outcome` is called once for each job, and `on_gone` once when the process has ended."""

    def __init__(
        self,
        tools: Callable[[DeviceInfo, str], Awaitable[bytes]],
        on_outcome: Callable[["WorkerProcess", QueuedJob, Outcome], None],
        on_gone: Callable[["WorkerProcess"], None],
    ) -> None:
        self.state = State.STARTING
        self.last_used = time.monotonic()
        self.trimmed = True
        self.ended_quickly = False  # its last job
        self.opened: messages.Opened | None = None
        self.gone = asyncio.Event()
        self._tools = tools
        self._on_outcome = on_outcome
        self._on_gone = on_gone
        self._loop = asyncio.get_running_loop()
        self._child: Child[messages.FromWorker] | None = None
        self._statuses: list[asyncio.Future[int]] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._job: QueuedJob | None = None
        self._sent: set[str] = set()  # artifact ids
        self._timer: asyncio.TimerHandle | None = None

    async def start(self, forks: ForkServer, arguments: Sequence[object]) -> int:
        """Returns the device's free memory once the worker is ready. Raises Unavailable."""
        try:
            async with asyncio.timeout(_START_SECONDS):
                self._child = await forks.spawn(arguments, messages.FromWorker, self._receive, self._closed)
                self._status_fd = memory_file("status", messages.STATUS_BYTES)
                self._status = mmap.mmap(self._status_fd, messages.STATUS_BYTES)
                free = await self._ask_status(messages.Attach(), [self._status_fd])
        except BaseException as error:
            self.kill()
            if isinstance(error, OSError):
                raise Unavailable(f"a worker could not be started: {error or 'it took too long'}.") from None
            raise
        if self.state is State.STARTING:
            self.state = State.IDLE
        return free

    def send(self, message: messages.ToWorker, fds: Sequence[int] = ()) -> None:
        if self._child is not None:
            self._child.channel.send(message, fds)

    def _ask_status(self, message: messages.ToWorker, fds: Sequence[int] = ()) -> asyncio.Future[int]:
        self._statuses.append(status := self._loop.create_future())
        self.send(message, fds)
        return status

    async def trim(self, *, buffers: bool) -> int | None:
        """The device's free memory afterwards, or None if the worker has ended."""
        self.trimmed = True
        try:
            return None if self.gone.is_set() else await self._ask_status(messages.Trim(buffers))
        except LaunchbayError:
            return None

    def kill(self) -> None:
        self.state = State.ENDING
        if self._child is not None:
            self._child.kill()

    def quit(self) -> None:
        self.state = State.ENDING
        self.send(messages.Quit())

    def send_job(self, job: QueuedJob, *, hurried: bool, early: bool) -> None:
        job.serial = next(_serials)
        self._status[messages.HURRIED_AT] = hurried
        segments = [segment.id for segment in job.segments]
        images = {}
        if not self._sent.issuperset(job.images):
            if len(self._sent) > _MOST_REMEMBERED_IMAGES:
                self._sent.clear()
            new = job.images.keys() - self._sent
            images = {id: job.images[id] for id in new if len(job.images[id]) <= _SMALL_IMAGE_BYTES}
            self._sent |= new
        self.send(messages.Job(job.serial, job.plan, segments, job.session, job.borrow, images, early))

    def await_outcome(self, job: QueuedJob) -> None:
        """Of a job that has been sent, and that the worker now runs."""
        self.state = State.RUNNING
        self.trimmed = False
        self._job = job
        self._timer = self._loop.call_later(job.plan.timeout, self._watch)

    def hurry(self) -> None:
        if self.state is State.RUNNING:
            self._status[messages.HURRIED_AT] = True

    def drop(self, job: QueuedJob) -> None:
        """End the worker if it is still running this job."""
        if self._job is job:
            self._abort(Unavailable("the client went away."))

    def _finish(self, outcome: Outcome) -> None:
        job, self._job = self._job, None
        if job is not None and self._timer is not None:
            self._timer.cancel()
            self.last_used = time.monotonic()
            self.ended_quickly = type(outcome) is messages.Done and outcome.quickly and self.state is State.RUNNING
            if self.state is State.RUNNING:
                self.state = State.ENDING if isinstance(outcome, messages.Failed) and outcome.fatal else State.IDLE
            self._on_outcome(self, job, outcome)

    def _abort(self, error: LaunchbayError) -> None:
        assert self._job is not None
        self._job.abandon_segments()
        self.kill()
        self._finish(messages.Failed(error.problem(), fatal=True, running=True))

    def _progress(self) -> tuple[bool, Literal["kernel", "reference"], float]:
        assert self._job is not None
        serial, in_reference, deadline = messages.STATUS.unpack_from(self._status)
        return serial == self._job.serial, "reference" if in_reference else "kernel", deadline

    def _watch(self) -> None:
        assert self._job is not None
        plan, now = self._job.plan, time.monotonic()
        started, origin, deadline = self._progress()
        if started and 0 < deadline < now:
            self._abort(messages.timed_out(plan.timeout, origin, messages.marked_step(self._status)))
        elif now - self._job.started_at > _longest_hold(plan):
            self._abort(messages.held_too_long(plan, "the launch"))
        else:
            self._timer = self._loop.call_later(_POLL_SECONDS, self._watch)

    def _receive(self, message: messages.FromWorker) -> None:
        match message:
            case messages.Done():
                self._finish(message)
            case messages.Need():
                self._supply(message)
            case messages.Status():
                if not (status := self._statuses.pop(0)).done():
                    status.set_result(message.free_memory_bytes)
            case messages.Opened():
                self.opened = message
            case messages.Failed():
                if self.state is State.STARTING:
                    self._fail_statuses(from_problem(message.problem))
                self._finish(message)

    def _fail_statuses(self, error: LaunchbayError) -> None:
        for status in self._statuses:
            if not status.done():
                status.set_exception(error)

    def _supply(self, need: messages.Need) -> None:
        """A worker gets only what its own job names."""
        job = self._job
        if need.kind == "tools":
            self._supply_later(self._supply_tools(str(need.id)))
        elif job is None or job.result.done():
            self.send(messages.Refusal(Unavailable("the request has ended.").problem()))
        elif need.kind == "image":
            self.send(messages.Image(job.images[str(need.id)]))
        elif need.kind == "segment":
            segment = next(segment for segment in job.segments if segment.id == need.id)
            self.send(messages.Memory(0, segment.size, segment.sealed), [segment.fd])
        else:
            self._supply_later(self._supply_buffer(job, str(need.id)))

    def _supply_later(self, supplying: Coroutine[Any, Any, None]) -> None:
        async def supply() -> None:
            try:
                await supplying
            except LaunchbayError as error:
                self.send(messages.Refusal(error.problem()))

        self._tasks.add(task := self._loop.create_task(supply()))
        task.add_done_callback(self._tasks.discard)

    async def _supply_tools(self, name: str) -> None:
        assert self.opened is not None
        self.send(messages.Image(await self._tools(self.opened.device, name)))

    async def _supply_buffer(self, job: QueuedJob, buffer_id: str) -> None:
        with await asyncio.to_thread(job.open_buffer, job.owner, buffer_id) as buffer:
            self.send(messages.Memory(buffer.offset, buffer.size), [buffer.fd])

    def _closed(self) -> None:
        expected, self.state = self.state is State.ENDING, State.ENDING
        crash = os.pread(self._status_fd, 4096, messages.STATUS_BYTES).decode(errors="replace")
        if not expected:
            log("warning", "worker_died", traceback=crash or None)
        self._fail_statuses(Unavailable("the worker ended before it was ready."))
        if self._job is not None:
            started, origin, _ = self._progress()
            self._job.abandon_segments()
            error: LaunchbayError = Unavailable("the worker was killed while it ran this request. Send it again.")
            if crash:
                detail = f"the {origin}'s code crashed the device's driver, as it was loaded or run."
                error = blame(KernelFault(detail, stdout=""), origin, messages.marked_step(self._status))
            self._finish(messages.Failed(error.problem(), fatal=True) if started else "unstarted")
        self._status.close()
        os.close(self._status_fd)
        self.gone.set()
        self._on_gone(self)
