"""Sharing between API keys. Whatever is scarce goes next to the owner that has had the least of it."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterator
from typing import Generic, TypeVar

from launchbay.protocol.errors import Busy

T = TypeVar("T")


class FairQueue(Generic[T]):
    """A line for each owner. Whoever serves the lines keeps `usage`, in a unit of its own."""

    def __init__(self) -> None:
        self.lines: dict[str, deque[T]] = {}  # the owner that was served longest ago comes first
        self.usage: defaultdict[str, float] = defaultdict(int)

    def __len__(self) -> int:
        return sum(map(len, self.lines.values()))

    def __iter__(self) -> Iterator[T]:
        """Every item, those of the owner with the least usage first. The queue may be changed meanwhile."""
        return iter([item for line in self.in_order() for item in line])

    def in_order(self) -> list[deque[T]]:
        if len(self.lines) < 2:
            return list(self.lines.values())
        return [self.lines[owner] for owner in sorted(self.lines, key=self.usage.__getitem__)]

    def add(self, owner: str, item: T, *, first: bool = False) -> None:
        line = self.lines.setdefault(owner, deque())
        (line.appendleft if first else line.append)(item)

    def remove(self, owner: str, item: T) -> bool:
        if item not in self.lines.get(owner, ()):
            return False
        line = self.lines.pop(owner)
        line.remove(item)
        if line:
            self.lines[owner] = line
        return True


class FairLimit:
    """A `total` of slots or bytes, of which no owner holds more than `share`. What fits passes what waits.

    An owner that holds none may take the sum to `overdraft` beyond the total, so that it need not wait for others' long
    jobs. After `patience` seconds, a wait ends in Busy, which says that other requests held `what`.
    """

    def __init__(self, what: str, total: int, share: int, patience: float, *, overdraft: int = 0) -> None:
        self.what = what
        self.total = total
        self.share = share
        self.used = 0
        self.queue = FairQueue[tuple[str, int, asyncio.Future[None]]]()
        self._patience = patience
        self._overdraft = overdraft

    def _take(self, owner: str, amount: int) -> bool:
        held = self.queue.usage[owner]
        if held + amount > self.share or self.used + amount > self.total + (0 if held else self._overdraft):
            return False
        self.queue.usage[owner] += amount
        self.used += amount
        return True

    async def acquire(self, owner: str, amount: int) -> None:
        if self._take(owner, amount):
            return
        granted = asyncio.get_running_loop().create_future()
        self.queue.add(owner, waiter := (owner, amount, granted))
        try:
            await asyncio.wait([granted], timeout=self._patience)
        except asyncio.CancelledError:
            if granted.done():
                self.release(owner, amount)
            raise
        finally:
            self.queue.remove(owner, waiter)
        if not granted.done():
            raise Busy(f"other requests held {self.what} for {self._patience:g} seconds. Try again later.")

    def release(self, owner: str, amount: int) -> None:
        self.queue.usage[owner] -= amount
        self.used -= amount
        while self.queue.lines and (waiter := next((each for each in self.queue if self._take(*each[:2])), None)):
            self.queue.remove(waiter[0], waiter)
            waiter[2].set_result(None)

    @contextlib.asynccontextmanager
    async def slot(self, owner: str) -> AsyncIterator[None]:
        await self.acquire(owner, 1)
        try:
            yield
        finally:
            self.release(owner, 1)
