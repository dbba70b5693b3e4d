"""Every device that the service drives, and the shared memory that their workers use."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from launchbay.log import log
from launchbay.processes.forkserver import ForkServer
from launchbay.protocol.errors import LaunchbayError, Unavailable, UnknownDevice
from launchbay.protocol.results import DeviceInfo
from launchbay.protocol.wording import brief
from launchbay.scheduler.budget import MemoryBudget
from launchbay.scheduler.device_scheduler import DeviceScheduler
from launchbay.scheduler.discovery import choose_devices, start_driver
from launchbay.scheduler.inspection import Inspector
from launchbay.scheduler.staging import Segment, Staging
from launchbay.settings import Settings
from launchbay.worker.messages import Forget

_SWEEP_SECONDS = 1
_NO_ROOM = (
    " Another process has filled the card, or holds it in exclusive mode. If that is MPS, stop it: "
    "under MPS one key's fault would end every key's work, so workers never connect to it."
)
_WORKER_ENVIRONMENT = {
    "CUDA_CACHE_DISABLE": "1",
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",  # a worker has one stream, and this halves the time to make or end its context
    "CUPY_CACHE_DIR": "/",  # CuPy compiles nothing here, but makes its cache folder on import unless that exists
}


class Scheduler:
    def __init__(self, settings: Settings, tools: Callable[[DeviceInfo, str], Awaitable[bytes]]) -> None:
        self.devices: dict[str, DeviceScheduler] = {}
        self.staging = Staging(MemoryBudget("its arrays", int(settings.staging_bytes), settings), self._forget_segment)
        self.inspector = Inspector(settings.max_timeout)
        self._settings = settings
        self._sweeping: asyncio.Task[None] | None = None
        self._tools = tools
        self._wanted = choose_devices(settings.devices)
        backends = {f"launchbay.devices.{name.partition(':')[0]}" for name in self._wanted}
        self._forks = ForkServer("worker", "launchbay.worker.main", sorted(backends), _WORKER_ENVIRONMENT)

    async def start(self) -> None:
        """A card that cannot be opened is left out if others can be, unless it was asked for by its id."""
        every_gpu = self._wanted == ["cuda"]
        first = ["cuda:0"] if every_gpu else self._wanted
        errors = await self._open(first)
        if errors and self._settings.sandbox and any(id.startswith("cuda") for id in first):
            await asyncio.to_thread(start_driver)
            errors = await self._open([id for id in first if id not in self.devices])
        if every_gpu:
            count = next((device.pool.opened.gpus for device in self.devices.values()), None) or errors[0].extra.get(
                "gpus", 0
            )
            errors += await self._open([f"cuda:{ordinal}" for ordinal in range(1, count)])
        if errors and not (every_gpu and self.devices):
            hint = _NO_ROOM if errors[0].extra.get("no_room") else ""
            hint += " To run without a GPU, use --devices cpu." if self._wanted[0].startswith("cuda") else ""
            raise Unavailable(errors[0].detail + hint)
        for error in errors:
            log("error", "device_left_out", reason=error.detail)
        self._sweeping = asyncio.create_task(self._sweep())

    async def _open(self, ids: list[str]) -> list[LaunchbayError]:
        devices = [DeviceScheduler(id, self._settings, self._forks, self._tools) for id in ids]
        errors = []
        for device, failure in zip(
            devices,
            await asyncio.gather(*(device.pool.start() for device in devices), return_exceptions=True),
            strict=True,
        ):
            if isinstance(failure, LaunchbayError):
                device.pool.close()
                errors.append(failure)
            elif failure is not None:
                raise failure
            else:
                self.devices[device.id] = device
        return errors

    @property
    def working(self) -> list[DeviceScheduler]:
        return [device for device in self.devices.values() if not device.failed]

    def choose(self, id: str | None, like: DeviceInfo | None = None) -> DeviceScheduler:
        """The device of this id, or else the least busy, GPUs first. With `like`, only its model counts."""
        if id is not None:
            if id not in self.devices:
                raise UnknownDevice(
                    f'"device" is {brief(id)}. This service has {", ".join(self.devices)}.', fields=["device"]
                )
            return self.devices[id]
        if len(self.devices) == 1:
            return next(iter(self.devices.values()))
        devices = [device for device in self.working if like is None or device.pool.info.name == like.name]
        if not devices:
            raise Unavailable("no device is working. The server's log has the reason.")
        return min(devices, key=lambda device: (device.pool.stuck, device.pool.info.backend == "cpu", device.load))

    def forget(self, owner: str, message: Forget) -> None:
        for device in self.devices.values():
            if worker := device.pool.workers.get(owner):
                worker.send(message)

    def _forget_segment(self, segment: Segment) -> None:
        self.forget(segment.owner, Forget(segments=[segment.id]))

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            now = time.monotonic()
            self.staging.sweep(now)
            for device in self.devices.values():
                device.sweep(now)

    def close(self) -> None:
        if self._sweeping is not None:
            self._sweeping.cancel()
        for device in self.devices.values():
            device.pool.close()
        self._forks.close()
