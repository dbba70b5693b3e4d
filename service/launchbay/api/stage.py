"""A request's arrays in shared memory, from their upload until its reply has left."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from launchbay.api.exchange import Exchange
from launchbay.api.preparation import Recipe
from launchbay.binding.plan import Plan, Staged
from launchbay.scheduler.staging import Segment
from launchbay.scheduler.ticket import Ticket

T = TypeVar("T")
_LARGEST_INLINE_COPY = 4 << 20


def _copy(target: memoryview, source: memoryview) -> None:
    np.copyto(np.asarray(target), np.asarray(source))  # unlike assigning to the view, this lets other threads run


class Stage:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._segments: list[Segment] = []
        exchange.on_close(exchange.service.staging.release, self._segments)

    async def fill(self, recipe: Recipe) -> None:
        """Reserve room for the recipe's inputs and outputs, and put the inputs there."""
        if recipe.areas:
            self._segments += await self._exchange.service.staging.lease(
                self._exchange.owner, recipe.areas, self._segments
            )
        for area in recipe.areas:
            view = self._segments[area.number].view
            for offset, content in area.contents:
                if len(content) <= _LARGEST_INLINE_COPY:
                    view[offset : offset + len(content)] = content
                else:
                    await self.in_thread(_copy, view[offset : offset + len(content)], content)
        if recipe.uploads:
            await self._receive(recipe.uploads)

    async def _receive(self, uploads: Sequence[tuple[Staged, int]]) -> None:
        body = self._exchange.body
        for place, size in uploads:
            await body.read_into(self.view(place, size))
        await body.require_end()

    def view(self, place: Staged, size: int) -> memoryview:
        return self._segments[place.segment].view[place.offset : place.offset + size]

    async def in_thread(self, work: Callable[..., T], *arguments: Any) -> T:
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

    def ticket(self, recipe: Recipe, plan: Plan, session: int | None = None) -> Ticket:
        exchange = self._exchange
        open_buffer = exchange.service.store.buffers.open
        return Ticket(exchange.owner, plan, self._segments[:], recipe.images, open_buffer, session)
