"""The parts of a running service, and their life cycle."""

import time
from collections import Counter
from importlib.resources import files

from launchbay.api.access import SERVICE_OWNER, Access
from launchbay.api.translator import Translator
from launchbay.compiler.service import Compiler
from launchbay.protocol.code import Code
from launchbay.protocol.errors import Busy
from launchbay.protocol.results import DeviceInfo
from launchbay.scheduler.budget import Budget
from launchbay.scheduler.fleet import Fleet
from launchbay.scheduler.inspection import Inspector
from launchbay.scheduler.staging import Segment, Staging
from launchbay.settings import Settings
from launchbay.store import Store
from launchbay.worker.messages import Forget

_TOOLS = Code(source=(files("launchbay.worker") / "tools.cu").read_text(), options=("-fmad=false",))
_BODY_SHARE = 4  # bodies that are parsed in ordinary memory may take a quarter as much as staging


def arch_of(device: DeviceInfo) -> str:
    return "sm_" + device.compute_capability.replace(".", "")


class Service:
    def __init__(self, settings: Settings, store: Store, access: Access) -> None:
        self.settings = settings
        self.store = store
        self.access = access
        self.draining = False
        self.fleet = Fleet(settings, self._tools)
        self.compiler = Compiler(settings, store.modules)
        self.translator = Translator(settings)
        self.inspector = Inspector()
        self.staging = Staging(self._budget("its arrays", int(settings.staging_bytes)), self._forget)
        self.bodies = self._budget("its body", settings.staging_bytes // _BODY_SHARE)
        self.admitted: Counter[str] = Counter()

    def _budget(self, what: str, total: int) -> Budget:
        return Budget(what, total, total // 2 if len(self.access.owners) > 1 else total, self.settings.queue_seconds)

    def _forget(self, segment: Segment) -> None:
        self.fleet.forget(segment.owner, Forget(segments=[segment.id]))

    async def _tools(self, device: DeviceInfo) -> bytes:
        artifact, _ = await self.compiler.build(SERVICE_OWNER, _TOOLS, arch_of(device))
        return (artifact.image or b"") if device.backend == "cuda" else (artifact.ptx or "").encode()

    def admit(self, owner: str) -> None:
        if self.admitted[owner] >= self.settings.max_queue:
            raise Busy(
                f"this key has {self.settings.max_queue} requests in progress, which is the limit. Send fewer at once."
            )
        self.admitted[owner] += 1

    def dismiss(self, owner: str) -> None:
        self.admitted[owner] -= 1

    async def start(self) -> None:
        await self.compiler.start()
        await self.fleet.start()
        self.translator.start()

    def sweep(self) -> None:
        self.fleet.sweep()
        self.staging.sweep(time.monotonic())

    async def close(self) -> None:
        self.fleet.close()
        self.translator.close()
        await self.compiler.close()
