"""The queue for compilers, which is fair between API keys."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from launchbay.protocol.errors import Busy

MAX_QUEUED_BYTES = 512 << 20


@dataclass
class _Line:
    waiting: deque[asyncio.Future[None]] = field(default_factory=deque)
    waiting_bytes: int = 0
    running: int = 0


class Turns:
    """Lets `slots` jobs run at once, and gives a free slot to the key with the fewest running.

    A key with none running need not wait for another key's long compiles: it may start one job beyond `slots`, until
    twice that many run. Each key has a queue of its own, so none can fill another's.
    """

    def __init__(self, slots: int, max_queue: int, queue_seconds: float) -> None:
        self._slots = slots
        self._max_queue = max_queue
        self._queue_seconds = queue_seconds
        self._lines: dict[str, _Line] = {}  # the key that was served longest ago comes first
        self._running = 0

    @property
    def queued(self) -> int:
        return sum(len(line.waiting) for line in self._lines.values())

    @property
    def owners(self) -> set[str]:
        """The keys that have jobs running or waiting."""
        return set(self._lines)

    @contextlib.asynccontextmanager
    async def take(self, owner: str, size: int) -> AsyncIterator[None]:
        """Raises Busy if the key's queue is full, or the wait too long."""
        line = self._lines.setdefault(owner, _Line())
        if len(line.waiting) >= self._max_queue or (line.waiting and line.waiting_bytes + size > MAX_QUEUED_BYTES):
            raise Busy(
                f"this key has {len(line.waiting)} compiles waiting, with {line.waiting_bytes:,} bytes of code. "
                f"The limits are {self._max_queue} and {MAX_QUEUED_BYTES:,}. Try again when some have finished."
            )
        turn = asyncio.get_running_loop().create_future()
        line.waiting.append(turn)
        self._grant()
        try:
            if not turn.done():
                await self._wait(line, turn, size)
            yield
        finally:
            if turn.done():
                line.running -= 1
                self._running -= 1
            else:
                line.waiting.remove(turn)
            if not line.running and not line.waiting:
                del self._lines[owner]
            self._grant()

    async def _wait(self, line: _Line, turn: asyncio.Future[None], size: int) -> None:
        line.waiting_bytes += size
        try:
            await asyncio.wait([turn], timeout=self._queue_seconds)
        finally:
            line.waiting_bytes -= size
        if not turn.done():
            raise Busy(f"no compiler came free within {self._queue_seconds:g} seconds. Try again later.")

    def _grant(self) -> None:
        while waiting := [owner for owner, line in self._lines.items() if line.waiting]:
            owner = min(waiting, key=lambda owner: self._lines[owner].running)
            line = self._lines[owner]
            if self._running >= (self._slots if line.running else 2 * self._slots):
                return
            self._lines[owner] = self._lines.pop(owner)
            line.running += 1
            self._running += 1
            line.waiting.popleft().set_result(None)
