"""A plan on its way through a queue and a worker."""

import asyncio
import time
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, field

from launchbay.binding.plan import Plan
from launchbay.protocol.errors import LaunchbayError
from launchbay.scheduler.staging import Segment
from launchbay.store import StoredBuffer
from launchbay.worker.messages import Done

Problem = dict[str, Any]


class QueuedJob(Struct, eq=False):
    owner: str
    plan: Plan
    segments: list[Segment]
    images: Mapping[str, bytes]  # by artifact id
    open_buffer: Callable[[str, str], StoredBuffer]  # blocks
    session: int | None = None
    borrow: bool = True
    fault: Problem | None = None  # of a run with graphs, while one without them looks for its step
    attempts: int = 0
    serial: int = 0  # of its last sending
    queued_at: float = field(default_factory=time.monotonic)
    started_at: float = 0.0
    result: asyncio.Future[Done | Problem] = field(default_factory=asyncio.Future)

    def fail(self, error: LaunchbayError) -> None:
        if not self.result.done():
            self.result.set_result(error.problem())  # an exception here would be in a cycle with its request's frames

    def abandon_segments(self) -> None:
        for segment in self.segments:
            segment.reusable = False
