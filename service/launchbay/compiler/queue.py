"""The queue for compilers."""

import contextlib
from collections import Counter
from collections.abc import AsyncIterator

from launchbay.fairness import FairLimit
from launchbay.protocol.errors import Busy

MAX_QUEUED_BYTES = 512 << 20


class CompileQueue:
    """Lets `slots` jobs run at once. A key with none running may start one beyond that, until twice as many run."""

    def __init__(self, slots: int, max_queue: int, queue_seconds: float) -> None:
        self._slots = FairLimit("every compiler", slots, slots, queue_seconds, overdraft=slots)
        self._max_queue = max_queue
        self._waiting_bytes: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._slots.queue)

    @property
    def owners(self) -> set[str]:
        """The keys that have jobs running or waiting."""
        return {owner for owner, running in self._slots.queue.usage.items() if running} | self._slots.queue.lines.keys()

    @contextlib.asynccontextmanager
    async def take(self, owner: str, size: int) -> AsyncIterator[None]:
        """Raises Busy if the key's queue is full, or the wait too long."""
        waiting, waiting_bytes = len(self._slots.queue.lines.get(owner, ())), self._waiting_bytes[owner]
        if waiting >= self._max_queue or (waiting and waiting_bytes + size > MAX_QUEUED_BYTES):
            raise Busy(
                f"this key has {waiting} compiles waiting, with {waiting_bytes:,} bytes of code. "
                f"The limits are {self._max_queue} and {MAX_QUEUED_BYTES:,}. Try again when some have finished."
            )
        self._waiting_bytes[owner] += size
        try:
            await self._slots.acquire(owner, 1)
        finally:
            self._waiting_bytes[owner] -= size
        try:
            yield
        finally:
            self._slots.release(owner, 1)
