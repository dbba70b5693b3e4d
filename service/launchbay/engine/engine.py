"""The engine's calls, and the life cycle of its parts.

An `owner` is the hexadecimal id of an API key. Owners share no module, buffer, memory or process.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable, Iterable
from functools import partial
from typing import Any

from launchbay.binding.binder import PreparedLaunch
from launchbay.binding.calls import code_of
from launchbay.binding.inputs import Inputs, Uploads
from launchbay.compiler import toolkit
from launchbay.compiler.service import Compiler, describe
from launchbay.engine.batches import Outcome, run_in_order
from launchbay.engine.launch_cache import LaunchCache, key_of
from launchbay.engine.launching import LaunchOutcome, run_launch
from launchbay.engine.preparation import Preparer, side_by_side
from launchbay.engine.staged_arrays import ByteStream, StagedArrays
from launchbay.engine.tuning import Tuner
from launchbay.launchers.service import Launchers
from launchbay.protocol.code import Code
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.model import validate
from launchbay.protocol.requests import LAUNCH_REQUEST, CompileRequest, LaunchRequest, RecordRequest, TuneRequest
from launchbay.protocol.results import DeviceInfo, ModuleInfo, RecordResult, TuneResult, Variant
from launchbay.protocol.signatures import Artifact
from launchbay.scheduler.scheduler import Scheduler
from launchbay.settings import Settings
from launchbay.store import Store
from launchbay.worker.messages import TOOLS, tools_source

_TOOLS_OWNER = "f" * 32
_TOOLS = {name: Code(source=tools_source(name), options=("-fmad=false",)) for name in TOOLS}
_NO_UPLOADS = Uploads({})


class Engine:
    """Use it as `async with Engine(settings, store) as engine`."""

    def __init__(self, settings: Settings, store: Store) -> None:
        self.settings = settings
        self.store = store
        self.scheduler = Scheduler(settings, self._tools)
        self.compiler = Compiler(settings, store.modules)
        self.launchers = Launchers(self.compiler)
        self._launches = LaunchCache(self.compiler, self.scheduler, store)

    async def __aenter__(self) -> "Engine":
        try:
            await self.compiler.start()
            await self.scheduler.start()
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        self.scheduler.close()
        await self.compiler.close()

    @property
    def _window(self) -> int:
        """How many of one request's launches it takes to keep every compiler and device busy."""
        return 2 * (self.settings.compilers + len(self.scheduler.devices))

    async def _tools(self, device: DeviceInfo, name: str) -> bytes:
        toolkit.require_card(device.arch)
        # So that the first benchmark does not hold the device while it waits for a compiler.
        names = [name, "timing"] if name == "arrays" and device.backend == "cuda" else [name]
        builds = [self.compiler.build(_TOOLS_OWNER, _TOOLS[each], device.arch) for each in names]
        (artifact, _), *_ = await asyncio.gather(*builds)
        return artifact.image_for(device)

    async def build(self, owner: str, code: Code | str) -> tuple[Artifact, bool]:
        """The code, or the module of this id, built for the default device. Also whether it came from a cache."""
        return await self.compiler.build(owner, code, self.scheduler.choose(None).pool.info.arch)

    async def compile(self, owner: str, request: CompileRequest) -> ModuleInfo:
        info = await self.describe(owner, code_of(request), request.device)
        await self.compiler.flush(owner, info.module)
        return info

    async def describe(self, owner: str, code: Code | str, device: str | None = None) -> ModuleInfo:
        arch = self.scheduler.choose(device).pool.info.arch
        entries = self.launchers.describe(owner, await self.compiler.code(owner, code), arch)
        (artifact, cached), signatures = await side_by_side([self.compiler.build(owner, code, arch), entries])
        return describe(artifact, cached, signatures)

    async def record(self, owner: str, request: RecordRequest) -> RecordResult:
        """What a launcher would do. No device is used."""
        fields = {name: getattr(request, name) for name in request.model_fields_set}
        launch = await self.prepare(owner, LaunchRequest.model_construct(**fields, outputs=[]))
        assert launch.entry is not None  # with no geometry, nothing else can have been bound
        (call,) = launch.launcher_calls
        reads_back = bool(call.read_back_at)
        return RecordResult(
            launch.entry, call.launches, call.returns, call.returned, call.written, reads_back, call.keeps_state
        )

    def _preparer(self, owner: str, request: LaunchRequest | TuneRequest, uploads: Uploads) -> Preparer:
        if request.timeout > (limit := self.settings.max_timeout):
            if "timeout" in request.model_fields_set:
                detail = f'"timeout" is {request.timeout:g}, and the limit is {limit:g} s.'
                raise InvalidRequest(detail, fields=["timeout"])
            request.timeout = limit
        device = self.scheduler.choose(request.device).pool.info
        return Preparer(self.compiler, self.launchers, self.store, device, owner, request, uploads)

    def _staged(self, owner: str, stream: ByteStream | None) -> StagedArrays:
        return StagedArrays(self.scheduler.staging, self.store.buffers, owner, stream)

    async def prepare(self, owner: str, request: LaunchRequest, uploads: Uploads = _NO_UPLOADS) -> PreparedLaunch:
        """Compile and bind: all that can be refused without a device is refused here, before any array moves."""
        preparer = self._preparer(owner, request, uploads)
        return await preparer.bind(request, await preparer.build(request))

    async def prepare_fields(self, owner: str, fields: Any, uploads: Uploads = _NO_UPLOADS) -> PreparedLaunch:
        """The same for a request that is not yet validated. One that is like a recent one takes less time."""
        key = key_of(owner, fields, uploads)
        known = key and await self._launches.get(key, fields)
        if isinstance(known, PreparedLaunch):
            return known
        arguments = LAUNCH_REQUEST, fields
        request = await asyncio.to_thread(validate, *arguments) if uploads.heavy else validate(*arguments)
        if known and (launch := known.bind(request, Inputs(request, uploads, partial(self.store.buffers.stat, owner)))):
            return launch
        launch = await self.prepare(owner, request, uploads)
        if key:
            self._launches.put(key, launch)
        return launch

    async def run(
        self, owner: str, launch: PreparedLaunch, stream: ByteStream | None = None, started: float | None = None
    ) -> LaunchOutcome:
        """`stream` has the bytes of the uploads that came without values. `started` is where `total_ms` counts from."""
        arrays = self._staged(owner, stream)
        try:
            await arrays.fill(launch)
            return await run_launch(self.scheduler, launch, arrays, started or time.monotonic())
        except BaseException:
            arrays.close()
            raise

    async def launch(self, owner: str, request: LaunchRequest, uploads: Uploads = _NO_UPLOADS) -> LaunchOutcome:
        started = time.monotonic()
        return await self.run(owner, await self.prepare(owner, request, uploads), started=started)

    def launch_each(
        self, owner: str, requests: Iterable[object], uploads: Uploads = _NO_UPLOADS
    ) -> AsyncGenerator[Outcome]:
        """Independent launches, in order. They are validated here, so that a bad one costs only itself."""
        started, shared = time.monotonic(), uploads._replace(shared=True)
        return run_in_order(
            requests,
            lambda fields: self.prepare_fields(owner, fields, shared),
            lambda: self._staged(owner, None),
            lambda launch, arrays: run_launch(self.scheduler, launch, arrays, started),
            self._window,
        )

    async def tune(
        self,
        owner: str,
        request: TuneRequest,
        uploads: Uploads = _NO_UPLOADS,
        stream: ByteStream | None = None,
        on_variant: Callable[[Variant], object] = lambda _: None,
    ) -> TuneResult:
        """`on_variant` is called with each variant as it finishes."""
        arrays = self._staged(owner, stream)
        try:
            preparer = self._preparer(owner, request, uploads)
            return await Tuner(self.scheduler, preparer, arrays, request, self._window).run(on_variant)
        finally:
            arrays.close()
