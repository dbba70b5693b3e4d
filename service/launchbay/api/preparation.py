"""Compiles and binds a request: all that launching and tuning do before they move an array."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

import msgspec

from launchbay.api.bodies import Received
from launchbay.api.service import Service, arch_of
from launchbay.binding.binder import Bound, Built, bind
from launchbay.binding.calls import CallTree, NeededModule, reference_of
from launchbay.binding.inputs import Inputs
from launchbay.binding.layout import Area
from launchbay.binding.plan import Staged, trial_seed
from launchbay.compiler.architectures import cubin_runs_on, ptx_builds_for
from launchbay.protocol.code import Code
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, Unsupported, blame, from_problem
from launchbay.protocol.requests import VerifiedRequest
from launchbay.protocol.signatures import Artifact
from launchbay.scheduler.lane import Lane

T = TypeVar("T")
_MOST_INLINE_CALLS = 16


@dataclass(slots=True)
class Recipe:
    """A bound launch, with the room that it needs beyond its request's earlier recipes, and the bytes still to come."""

    bound: Bound
    images: dict[str, bytes]
    areas: list[Area]
    uploads: list[tuple[Staged, int]]


async def _all(work: Sequence[Awaitable[T]]) -> list[T]:
    """The results of coroutines that run side by side. Of several errors, the first in order is raised."""
    if len(work) == 1:
        return [await work[0]]
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[T], results)


def _joined(pieces: list[tuple[Staged, int]]) -> list[tuple[Staged, int]]:
    """Places and sizes, with those that follow each other in a segment made one."""
    joined = pieces[:1]
    for place, size in pieces[1:]:
        last, last_size = joined[-1]
        if place == Staged(last.segment, last.offset + last_size):
            joined[-1] = last, last_size + size
        else:
            joined.append((place, size))
    return joined


class Preparation:
    def __init__(self, service: Service, owner: str, received: Received, request: VerifiedRequest) -> None:
        if request.timeout > service.settings.max_timeout:
            limit = service.settings.max_timeout
            raise InvalidRequest(f'"timeout" is {request.timeout:g}, and the limit is {limit:g} s.', fields=["timeout"])
        self.request = request
        self.compile_seconds = 0.0
        self._service = service
        self._owner = owner
        self._heavy = received.heavy
        self._first_lane = service.fleet.choose(request.device)
        self.device = self._first_lane.crew.info
        self._arch = arch_of(self.device)
        self._needs: list[NeededModule] = []
        self._reference: Built | None = None
        self.inputs = Inputs(request, received.parts, partial(service.store.buffers.stat, owner))
        self._uploads = _joined([(self.inputs.places[each.name], each.end - each.start) for each in received.pending])

    async def _artifact(self, need: NeededModule) -> Artifact:
        compiler, arch = self._service.compiler, self._arch
        artifact, _ = await compiler.build(self._owner, need.code, arch, need.instances)
        if self.device.backend == "cpu":
            if artifact.ptx is None:
                raise Unsupported("the binary has only machine code, and the CPU device runs PTX. Send source or PTX.")
        elif artifact.image is None or not cubin_runs_on(artifact.arch, arch):
            if artifact.ptx is None or not ptx_builds_for(artifact.arch, arch):
                detail = f"the code is built for {artifact.arch}, and {self.device.id} is {arch}. Build it for that."
                raise Unsupported(detail)
            assembled, _ = await compiler.build(self._owner, Code(ptx=artifact.ptx), arch)
            return msgspec.structs.replace(artifact, id=assembled.id, image=assembled.image)
        return artifact

    async def _blamed_artifact(self, need: NeededModule, tree: CallTree) -> Artifact:
        try:
            return await self._artifact(need)
        except LaunchbayError as error:
            problem = error.problem()  # every request that waits for this build gets the same exception
            error.__traceback__ = None  # which must not keep their frames, and with those their arrays
        raise blame(from_problem(problem), tree.origin, need.step)

    async def _build(self, tree: CallTree) -> Built:
        self._needs += tree.needs
        return tree, await _all([self._blamed_artifact(need, tree) for need in tree.needs])

    async def build(self, request: VerifiedRequest) -> Built:
        """Compile the request's code, and beside it the reference's."""
        started = time.monotonic()
        outlines = [CallTree(request, "kernel")]
        if self._reference is None and (reference := reference_of(self.request)):
            outlines.insert(0, CallTree(reference, "reference"))
        *others, built = await _all([self._build(tree) for tree in outlines])
        self._reference = others[0] if others else self._reference
        self.compile_seconds += time.monotonic() - started
        return built

    async def bind(self, request: VerifiedRequest, built: Built) -> Recipe:
        """One call at a time, and each recipe is staged before the next is made."""
        arguments = request, self.request, self.inputs, self.device, built, self._reference
        calls = sum(len(each[0].calls) for each in (built, self._reference) if each)
        bound = (
            await asyncio.to_thread(bind, *arguments) if self._heavy or calls > _MOST_INLINE_CALLS else bind(*arguments)
        )
        cpu = self.device.backend == "cpu"
        images = {each.id: (each.ptx or "").encode() if cpu else each.image or b"" for each in bound.artifacts}
        uploads, self._uploads = self._uploads, []
        return Recipe(bound, images, self.inputs.layout.take(), uploads)

    async def still_holds(self) -> bool:
        """Whether the same request would be bound the same way now: nothing that it names has gone."""
        service = self._service
        self.compile_seconds = 0.0
        try:
            for need in self._needs:
                await service.compiler.build(self._owner, need.code, self._arch, need.instances)
            for id in self.inputs.buffers:
                service.store.buffers.stat(self._owner, id)
            return service.fleet.choose(self.request.device).crew.info.name == self.device.name
        except LaunchbayError:
            return False

    def lane(self) -> Lane:
        return self._service.fleet.choose(self.request.device, like=self._first_lane)

    def seeds(self, trial: int) -> dict[str, int] | None:
        return {name: trial_seed(seed, trial) for name, seed in self.inputs.seeds.items()} or None
