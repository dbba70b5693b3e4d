"""A request's arrays in shared memory, from their upload until its outputs have been read."""

import asyncio
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import numpy as np

from launchbay.binding.binder import PreparedLaunch
from launchbay.binding.plan import Array, Staged
from launchbay.scheduler.queued_job import QueuedJob
from launchbay.scheduler.staging import Segment, Staging
from launchbay.store.buffers import BufferStore

T = TypeVar("T")
_LARGEST_INLINE_COPY = 4 << 20


class ByteStream(Protocol):
    """Uploaded arrays' bytes, one array after another. Each method raises InvalidRequest if the length is wrong."""

    async def read_into(self, view: memoryview) -> None: ...

    async def require_end(self) -> None: ...


def _copy(target: memoryview, source: memoryview) -> None:
    np.copyto(np.asarray(target), np.asarray(source))  # unlike assigning to the view, this lets other threads run


class StagedArrays:
    def __init__(self, staging: Staging, buffers: BufferStore, owner: str, stream: ByteStream | None) -> None:
        self.owner = owner
        self._staging = staging
        self._buffers = buffers
        self._stream = stream
        self._segments: list[Segment] = []

    async def fill(self, launch: PreparedLaunch) -> None:
        """Reserve room for the launch's inputs and outputs, and put the inputs there."""
        if launch.areas:
            self._segments += await self._staging.lease(self.owner, launch.areas, self._segments)
        for area in launch.areas:
            for offset, content in area.contents:
                view = self._segments[area.number].view[offset : offset + len(content)]
                if len(content) <= _LARGEST_INLINE_COPY:
                    view[:] = content
                else:
                    await self._in_thread(_copy, view, content)
        if launch.streamed:
            assert self._stream is not None
            for place, size in launch.streamed:
                await self._stream.read_into(self.view(place, size))
            await self._stream.require_end()

    def view(self, place: Staged, size: int) -> memoryview:
        return self._segments[place.segment].view[place.offset : place.offset + size]

    def job(self, launch: PreparedLaunch, session: int | None = None) -> QueuedJob:
        return QueuedJob(self.owner, launch.plan, self._segments[:], launch.images, self._buffers.open, session)

    async def keep(self, array: Array, place: Staged) -> str:
        """Store an output as a buffer, and return its id."""
        content = self.view(place, array.size)
        return (await self._in_thread(self._buffers.put, self.owner, array.dtype, array.shape, content)).id

    async def _in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
        """For work on views: a thread goes on even if the request ends."""
        try:
            return await asyncio.to_thread(work, *arguments)
        except asyncio.CancelledError:
            self.abandon()
            raise

    def abandon(self) -> None:
        """Something may still touch the segments after the request has ended, so nobody else may have them."""
        for segment in self._segments:
            segment.reusable = False

    def close(self) -> None:
        segments, self._segments = self._segments, []
        self._staging.release(segments)
