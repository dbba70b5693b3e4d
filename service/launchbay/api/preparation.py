"""What launching and tuning both do before a device is asked: compile, bind, and stage the arrays."""

import asyncio
import functools
import time
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar, cast

import msgspec
import numpy as np

from launchbay.api.bodies import Received
from launchbay.api.exchange import Exchange
from launchbay.api.service import arch_of
from launchbay.binding.binder import Bound, Built, bind
from launchbay.binding.inputs import Inputs
from launchbay.binding.outline import Need, Outline, reference_of
from launchbay.binding.plan import Plan, Staged, trial_seed
from launchbay.compiler.architectures import cubin_runs_on, ptx_builds_for
from launchbay.compiler.code import Code
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, Unsupported, blame
from launchbay.protocol.requests import Judged
from launchbay.protocol.signatures import Artifact
from launchbay.scheduler.lane import Lane
from launchbay.scheduler.staging import Segment
from launchbay.scheduler.ticket import Ticket

T = TypeVar("T")
_LARGEST_INLINE_COPY = 4 << 20


def _copy(target: memoryview, source: memoryview) -> None:
    np.copyto(np.asarray(target), np.asarray(source))  # unlike assigning to the view, this lets other threads run


class Preparation:
    def __init__(self, exchange: Exchange, received: Received, request: Judged) -> None:
        self.request = request
        self.compile_seconds = 0.0
        self._exchange = exchange
        self._service = service = exchange.service
        self._received = received
        if request.timeout > service.settings.max_timeout:
            raise InvalidRequest(
                f'"timeout" is {request.timeout:g}, and the limit is {service.settings.max_timeout:g} s.'
            )
        self._first_lane = service.fleet.choose(request.device)
        self.device = self._first_lane.crew.info
        self.inputs = Inputs(request, received.parts, functools.partial(service.store.buffers.stat, exchange.owner))
        self._segments: list[Segment] = []
        self._reference: Built | None = None
        exchange.on_close(service.staging.release, self._segments)

    async def _artifact(self, need: Need) -> Artifact:
        compiler, owner, arch = self._service.compiler, self._exchange.owner, arch_of(self.device)
        artifact, _ = await compiler.build(owner, need.code, arch, need.instances)
        if self.device.backend == "cpu":
            if artifact.ptx is None:
                raise Unsupported("the binary has only machine code, and the CPU device runs PTX. Send source or PTX.")
        elif artifact.image is None or not cubin_runs_on(artifact.arch, arch):
            if artifact.ptx is None or not ptx_builds_for(artifact.arch, arch):
                raise Unsupported(
                    f"the code is built for {artifact.arch}, and {self.device.id} is {arch}. Build it for that."
                )
            assembled, _ = await compiler.build(owner, Code(ptx=artifact.ptx), arch)
            return msgspec.structs.replace(artifact, id=assembled.id, image=assembled.image)
        return artifact

    async def _blamed_artifact(self, need: Need, outline: Outline) -> Artifact:
        try:
            return await self._artifact(need)
        except LaunchbayError as error:
            raise blame(error, outline.origin, need.step) from None

    async def _build(self, outline: Outline) -> Built:
        return outline, await _all([self._blamed_artifact(need, outline) for need in outline.needs])

    async def build(self, request: Judged) -> Built:
        """Compile the request's code, and beside it the reference's."""
        started = time.monotonic()
        outlines = [Outline(request, "kernel")]
        if self._reference is None and (reference := reference_of(self.request)):
            outlines.insert(0, Outline(reference, "reference"))
        *others, built = await _all([self._build(outline) for outline in outlines])
        self._reference = others[0] if others else self._reference
        self.compile_seconds += time.monotonic() - started
        return built

    async def bind(self, request: Judged, built: Built) -> Bound:
        """Returns once all the plan's inputs are in shared memory. One call at a time."""
        arguments = request, self.request, self.inputs, self.device, built, self._reference
        bound = await asyncio.to_thread(bind, *arguments) if self._received.heavy else bind(*arguments)
        await self._stage()
        return bound

    async def _stage(self) -> None:
        areas = self.inputs.layout.pending()
        segments = await self._service.staging.lease(self._exchange.owner, areas) if areas else []
        self.inputs.layout.advance()
        self._segments += segments
        for area, segment in zip(areas, segments, strict=True):
            for offset, content in area.contents:
                if len(content) <= _LARGEST_INLINE_COPY:
                    segment.view[offset : offset + len(content)] = content
                else:
                    with self.lent():
                        await asyncio.to_thread(_copy, segment.view[offset : offset + len(content)], content)
        pending, self._received.pending = self._received.pending, []
        for tensor in pending:
            await self._exchange.body.read_into(self.view(self.inputs.places[tensor.name], tensor.end - tensor.start))
        if pending:
            await self._exchange.body.require_end()

    @contextmanager
    def lent(self) -> Iterator[None]:
        """A thread cannot be cancelled, so the segments must not be reused if the request ends first."""
        try:
            yield
        except asyncio.CancelledError:
            self.abandon()
            raise

    def abandon(self) -> None:
        """Something may still touch the segments after the request has ended, so nobody else may have them."""
        for segment in self._segments:
            segment.reusable = False

    def view(self, place: Staged, size: int) -> memoryview:
        return self._segments[place.segment].view[place.offset : place.offset + size]

    def lane(self) -> Lane:
        return self._service.fleet.choose(self.request.device, like=self._first_lane)

    def ticket(self, bound: Bound, plan: Plan, session: int | None = None) -> Ticket:
        cpu = self.device.backend == "cpu"
        images = {each.id: (each.ptx or "").encode() if cpu else each.image or b"" for each in bound.artifacts}
        return Ticket(self._exchange.owner, plan, self._segments[:], images, self._service.store.buffers.open, session)


async def _all(work: Sequence[Awaitable[T]]) -> list[T]:
    """The results of coroutines that run side by side. Of several errors, the first in order is raised."""
    if len(work) == 1:
        return [await work[0]]
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[T], results)


def seeds_of(inputs: Inputs, trial: int) -> dict[str, int] | None:
    return {name: trial_seed(seed, trial) for name, seed in inputs.seeds.items()} or None
