"""Compiles and binds a request: all that launching and tuning do before they move an array."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import TypeVar, cast

import msgspec

from launchbay.binding.binder import Built, PreparedLaunch, bind
from launchbay.binding.calls import CallTree, NeededModule, reference_of
from launchbay.binding.inputs import Inputs, Uploads, needs_pointees
from launchbay.compiler.architectures import cubin_runs_on, ptx_builds_for
from launchbay.compiler.service import Compiler
from launchbay.protocol.code import Code
from launchbay.protocol.errors import LaunchbayError, Unsupported, blame, from_problem
from launchbay.protocol.requests import VerifiedRequest
from launchbay.protocol.results import DeviceInfo
from launchbay.protocol.signatures import Artifact
from launchbay.store import Store

T = TypeVar("T")
_MOST_INLINE_CALLS = 16


async def _all(work: Sequence[Awaitable[T]]) -> list[T]:
    """The results of coroutines that run side by side. Of several errors, the first in order is raised."""
    if len(work) == 1:
        return [await work[0]]
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return cast(list[T], results)


class Preparer:
    """Prepares a request, or each of its variants, which then share their inputs and their reference."""

    def __init__(
        self,
        compiler: Compiler,
        store: Store,
        device: DeviceInfo,
        owner: str,
        request: VerifiedRequest,
        uploads: Uploads,
    ) -> None:
        self.inputs = Inputs(request, uploads, partial(store.buffers.stat, owner))
        self._compiler = compiler
        self._device = device
        self._owner = owner
        self._request = request
        self._heavy = uploads.heavy
        self._reference: Built | None = None
        self._compile_seconds = 0.0
        self._pointees = needs_pointees(request, uploads.parts)

    async def _artifact(self, module: NeededModule) -> Artifact:
        arch = self._device.arch
        artifact, _ = await self._compiler.build(self._owner, module.code, arch, module.instances, self._pointees)
        if self._device.backend == "cpu":
            if artifact.ptx is None:
                raise Unsupported("the binary has only machine code, and the CPU device runs PTX. Send source or PTX.")
        elif artifact.image is None or not cubin_runs_on(artifact.arch, arch):
            if artifact.ptx is None or not ptx_builds_for(artifact.arch, arch):
                detail = f"the code is built for {artifact.arch}, and {self._device.id} is {arch}. Build it for that."
                raise Unsupported(detail)
            assembled, _ = await self._compiler.build(self._owner, Code(ptx=artifact.ptx), arch)
            return msgspec.structs.replace(artifact, id=assembled.id, image=assembled.image)
        return artifact

    async def _blamed_artifact(self, module: NeededModule, tree: CallTree) -> Artifact:
        try:
            return await self._artifact(module)
        except LaunchbayError as error:
            problem = error.problem()  # every request that waits for this build gets the same exception
            error.__traceback__ = None  # which must not keep their frames, and with those their arrays
        raise blame(from_problem(problem), tree.origin, module.step)

    async def _build(self, tree: CallTree) -> Built:
        return tree, await _all([self._blamed_artifact(module, tree) for module in tree.needs])

    async def build(self, request: VerifiedRequest) -> Built:
        """Compile the request's code, and beside it the reference's."""
        started = time.monotonic()
        trees = [CallTree(request, "kernel")]
        if self._reference is None and (reference := reference_of(self._request)):
            trees.insert(0, CallTree(reference, "reference"))
        *others, built = await _all([self._build(tree) for tree in trees])
        self._reference = others[0] if others else self._reference
        self._compile_seconds += time.monotonic() - started
        return built

    async def bind(self, request: VerifiedRequest, built: Built) -> PreparedLaunch:
        """One call at a time, and each launch is staged before the next is bound."""
        arguments = request, self._request, self.inputs, self._device, built, self._reference
        calls = sum(len(each[0].calls) for each in (built, self._reference) if each)
        slow = self._heavy or calls > _MOST_INLINE_CALLS
        launch = await asyncio.to_thread(bind, *arguments) if slow else bind(*arguments)
        launch.compile_seconds = self._compile_seconds
        return launch
