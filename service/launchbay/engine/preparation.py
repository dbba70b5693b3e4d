"""Compiles and binds a request: all that launching and tuning do before they move an array."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any, cast

import msgspec

from launchbay.binding.binder import Built, PreparedLaunch, bind
from launchbay.binding.calls import Call, CallTree, NeededModule, reference_of
from launchbay.binding.inputs import Inputs, Uploads
from launchbay.binding.plan import Origin
from launchbay.compiler.architectures import cubin_runs_on, ptx_builds_for
from launchbay.compiler.service import Compiler
from launchbay.engine.peaks import arithmetic_of
from launchbay.engine.sharing import give_way, in_thread
from launchbay.launchers.binding import BindableLauncher, NeedsRecording
from launchbay.launchers.messages import BuiltLauncher
from launchbay.launchers.service import Launchers
from launchbay.protocol.code import Code
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, LauncherFailed, Unsupported, blame, from_problem
from launchbay.protocol.requests import Program, VerifiedRequest
from launchbay.protocol.results import DeviceInfo
from launchbay.protocol.signatures import Artifact
from launchbay.store import Store

MAX_RECORDED_BYTES = 64 << 20
_MOST_INLINE_CALLS = 16
_MOST_INLINE_RECORDED_BYTES = 1 << 20


async def side_by_side(work: Sequence[Awaitable[Any]]) -> list[Any]:
    """The results of coroutines that run side by side. Of several errors, the first in order is raised."""
    if len(work) == 1:
        return [await work[0]]
    results = await asyncio.gather(*work, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


class Preparer:
    """Prepares a request, or each of its variants, which then share their inputs and their reference."""

    def __init__(
        self,
        compiler: Compiler,
        launchers: Launchers,
        store: Store,
        device: DeviceInfo,
        owner: str,
        request: VerifiedRequest,
        uploads: Uploads,
    ) -> None:
        self.inputs = Inputs(request, uploads, partial(store.buffers.stat, owner))
        self._compiler = compiler
        self._launchers = launchers
        self._device = device
        self._owner = owner
        self._request = request
        self._heavy = uploads.heavy
        self._reference: Built | None = None
        self._compile_seconds = 0.0

    async def _artifact(self, module: NeededModule) -> Artifact:
        arch = self._device.arch
        artifact, _ = await self._compiler.build(self._owner, module.code, arch, module.instances, self.inputs.structs)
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

    async def _with_launchers(self, module: NeededModule, calls: list[Call], tree: CallTree) -> Artifact:
        """Builds the launchers that these calls need, and the module with the template instances that they name."""
        code = await self._compiler.code(self._owner, module.code)
        entries = [entry for entry in dict.fromkeys(call.step.entry for call in calls) if entry or code.may_launch]
        if entries and code.source is None:
            raise InvalidRequest('"entry" names a host function, which only "source" can have.', fields=["entry"])
        building = side_by_side(
            [self._launchers.build(self._owner, code, self._device.arch, entry) for entry in entries]
        )
        built: list[BuiltLauncher | None]
        if any("template" in text for text in (code.source or "", *code.headers.values())):
            try:
                built = await building
            except LaunchbayError:
                await self._artifact(module)  # a fault in the kernels is the one to report
                raise
            names = [name for launcher in built if launcher for name in launcher.instances.values()]
            module.instances = list(dict.fromkeys([*module.instances, *names]))
            artifact = await self._artifact(module)
        else:
            artifact, built = await side_by_side([self._artifact(module), building])
        found = {
            entry: BindableLauncher(launcher, artifact, self._device, tree.origin)
            for entry, launcher in zip(entries, built, strict=True)
            if launcher
        }
        for call in calls:
            call.launcher = found.get(call.step.entry)
        return artifact

    async def _blamed_artifact(self, module: NeededModule, tree: CallTree) -> Artifact:
        calls = [call for call in tree.launcher_calls if tree.needs[call.module or 0] is module]
        try:
            return await (self._with_launchers(module, calls, tree) if calls else self._artifact(module))
        except LaunchbayError as error:
            problem = error.problem()  # every request that waits for this build gets the same exception
            error.__traceback__ = None  # which must not keep their frames, and with those their arrays
        raise blame(from_problem(problem), tree.origin, module.step)

    async def _build(self, tree: CallTree) -> Built:
        return tree, await side_by_side([self._blamed_artifact(module, tree) for module in tree.needs])

    async def _call_tree(self, program: Program, origin: Origin) -> CallTree:
        steps = program.steps or ()
        if len(steps) > _MOST_INLINE_CALLS or any(step.steps for step in steps):
            return await in_thread(self._owner, CallTree, program, origin)
        return CallTree(program, origin)

    async def build(self, request: VerifiedRequest) -> Built:
        """Compile the request's code, and beside it the reference's."""
        await give_way()
        started = time.monotonic()
        trees = [await self._call_tree(request, "kernel")]
        if self._reference is None and (reference := reference_of(self._request)):
            trees.insert(0, await self._call_tree(reference, "reference"))
        *others, built = await side_by_side([self._build(tree) for tree in trees])
        self._reference = others[0] if others else self._reference
        self._compile_seconds += time.monotonic() - started
        return cast(Built, built)

    async def bind(self, request: VerifiedRequest, built: Built) -> PreparedLaunch:
        """One call at a time, and each launch is staged before the next is bound."""
        arguments = request, self._request, self.inputs, self._device, built, self._reference
        calls = sum(len(each[0].calls) for each in (built, self._reference) if each)
        slow = self._heavy or calls > _MOST_INLINE_CALLS
        recorded = 0
        while True:
            await give_way()
            slow |= recorded > _MOST_INLINE_RECORDED_BYTES
            try:
                launch = await in_thread(self._owner, bind, *arguments) if slow else bind(*arguments)
            except NeedsRecording as needed:
                recorded += await self._record(needed, MAX_RECORDED_BYTES - recorded)
            else:
                launch.compile_seconds, launch.recorded_bytes = self._compile_seconds, recorded
                if request.benchmark and request.benchmark.flops:
                    launch.arithmetic = await arithmetic_of(self._compiler, self._owner, launch)
                return launch

    async def _record(self, needed: NeedsRecording, room: int) -> int:
        """Returns the memory that the recording takes."""
        started = time.monotonic()
        try:
            recording, size = await self._launchers.record(self._owner, needed.job)
            if size > room:
                detail = (
                    f"the launchers of all steps together record more than the limit of {MAX_RECORDED_BYTES:,} bytes."
                )
                raise LauncherFailed(detail, file=None, line=None, stdout="")
        except LaunchbayError as error:
            raise blame(error, needed.origin, needed.job.number) from None
        needed.keep(recording)
        self._compile_seconds += time.monotonic() - started
        return size
