"""Shared memory for requests' arrays. A segment only ever serves one API key, and is reused so that it stays pinned."""

import itertools
import mmap
import os
import time
from collections.abc import Callable, Sequence
from operator import attrgetter

from launchbay.binding.layout import Area
from launchbay.processes.shared_memory import memory_file
from launchbay.scheduler.budget import MemoryBudget

_SMALLEST = 128 << 10
_IDLE_SECONDS = 30
_MOST_IDLE = 256
_ids = itertools.count()
_size = attrgetter("size")


def _size_class(size: int) -> int:
    """Sizes go up in eighths of a power of two, so at most a ninth is spare."""
    if size <= _SMALLEST:
        return _SMALLEST
    step = max(_SMALLEST, 1 << max(0, size.bit_length() - 4))
    return size + -size % step


class Segment:
    def __init__(self, owner: str, size: int, sealed: bool) -> None:
        self.id = next(_ids)
        self.owner = owner
        self.size = size
        self.sealed = sealed
        self.reusable = True  # False once a worker or a socket that nobody waits for may still touch it
        self.idle_since = 0.0
        self.fd = memory_file("staging", size)
        self.view = memoryview(mmap.mmap(self.fd, size))

    def close(self) -> None:
        """The mapping goes with the last view of it."""
        os.close(self.fd)
        self.fd = -1
        self.view = memoryview(b"")


class Staging:
    def __init__(self, budget: MemoryBudget, on_close: Callable[[Segment], None]) -> None:
        self.budget = budget
        self.idle_bytes = 0
        self._on_close = on_close
        self._idle: list[Segment] = []  # the most recently used last

    async def lease(self, owner: str, areas: Sequence[Area], held: Sequence[Segment]) -> list[Segment]:
        """A segment for each area, reserved together so that no two requests wait for each other."""
        sizes = [_size_class(area.size) for area in areas]
        self.budget.check(sum(sizes, sum(map(_size, held))))  # or the request would wait for itself
        await self.budget.acquire(owner, sum(sizes))
        segments: list[Segment] = []
        try:
            for area, size in zip(areas, sizes, strict=True):
                segments.append(self._reuse(owner, size, area.sealed) or Segment(owner, size, area.sealed))
        except OSError:
            self.budget.release(owner, sum(sizes[len(segments) :]))
            self.release(segments)
            raise
        while self._idle and self.budget.used + self.idle_bytes > self.budget.total:
            self._close_oldest()
        return segments

    def _reuse(self, owner: str, size: int, sealed: bool) -> Segment | None:
        for segment in reversed(self._idle):
            if segment.size == size and segment.owner == owner and segment.sealed == sealed:
                self._idle.remove(segment)
                self.idle_bytes -= size
                return segment
        return None

    def release(self, segments: Sequence[Segment]) -> None:
        for segment in segments:
            self.budget.release(segment.owner, segment.size)
            if segment.reusable:
                segment.idle_since = time.monotonic()
                self._idle.append(segment)
                self.idle_bytes += segment.size
            else:
                self._close(segment)
        while len(self._idle) > _MOST_IDLE:
            self._close_oldest()

    def _close(self, segment: Segment) -> None:
        self._on_close(segment)
        segment.close()

    def _close_oldest(self) -> None:
        segment = self._idle.pop(0)
        self.idle_bytes -= segment.size
        self._close(segment)

    def sweep(self, now: float) -> None:
        while self._idle and now - self._idle[0].idle_since > _IDLE_SECONDS:
            self._close_oldest()
