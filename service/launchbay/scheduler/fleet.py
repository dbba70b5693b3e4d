"""Every device that the service drives."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from launchbay.log import log
from launchbay.processes.forkserver import ForkServer
from launchbay.protocol.errors import LaunchbayError, Unavailable, UnknownDevice
from launchbay.protocol.results import DeviceInfo
from launchbay.protocol.wording import brief
from launchbay.scheduler.discovery import choose_devices
from launchbay.scheduler.lane import Lane
from launchbay.settings import Settings
from launchbay.worker.messages import Forget

_WORKER_ENVIRONMENT = {
    "CUDA_CACHE_DISABLE": "1",
    "CUDA_DEVICE_MAX_CONNECTIONS": "1",  # a worker has one stream, and this halves the time to make or end its context
    "CUPY_CACHE_DIR": "/",  # CuPy compiles nothing here, but makes its cache folder on import unless that exists
}


class Fleet:
    def __init__(self, settings: Settings, tools: Callable[[DeviceInfo], Awaitable[bytes]]) -> None:
        self.lanes: dict[str, Lane] = {}
        self._settings = settings
        self._tools = tools
        self._wanted = choose_devices(settings.devices)
        backends = {f"launchbay.devices.{name.partition(':')[0]}" for name in self._wanted}
        self._forks = ForkServer("launchbay.worker.main", sorted(backends), _WORKER_ENVIRONMENT)

    async def start(self) -> None:
        """A card that cannot be opened is left out if others can be, unless it was asked for by its id."""
        every_gpu = self._wanted == ["cuda"]
        errors = await self._open(["cuda:0"] if every_gpu else self._wanted)
        if every_gpu:
            count = next((lane.crew.opened.gpus for lane in self.lanes.values()), None) or errors[0].extra.get(
                "gpus", 0
            )
            errors += await self._open([f"cuda:{ordinal}" for ordinal in range(1, count)])
        if errors and not (every_gpu and self.lanes):
            hint = " To run without a GPU, pass --devices cpu." if self._wanted[0].startswith("cuda") else ""
            raise Unavailable(errors[0].detail + hint)
        for error in errors:
            log("error", "device_left_out", reason=error.detail)

    async def _open(self, ids: list[str]) -> list[LaunchbayError]:
        lanes = [Lane(id, self._settings, self._forks, self._tools) for id in ids]
        errors = []
        for lane, failure in zip(
            lanes, await asyncio.gather(*(lane.crew.start() for lane in lanes), return_exceptions=True), strict=True
        ):
            if isinstance(failure, LaunchbayError):
                errors.append(failure)
            elif failure is not None:
                raise failure
            else:
                self.lanes[lane.id] = lane
        return errors

    @property
    def working(self) -> list[Lane]:
        return [lane for lane in self.lanes.values() if not lane.failed]

    def choose(self, device: str | None, like: Lane | None = None) -> Lane:
        """The device of this id, or else the least busy, GPUs first. With `like`, only its model counts."""
        if device is not None:
            if device not in self.lanes:
                raise UnknownDevice(
                    f'"device" is {brief(device)}. This service has {", ".join(self.lanes)}.', fields=["device"]
                )
            return self.lanes[device]
        if len(self.lanes) == 1:
            return next(iter(self.lanes.values()))
        lanes = [lane for lane in self.working if like is None or lane.crew.info.name == like.crew.info.name]
        if not lanes:
            raise Unavailable("no device is working. The server's log has the reason.")
        return min(lanes, key=lambda lane: (lane.crew.stuck, lane.crew.info.backend == "cpu", lane.load))

    def forget(self, owner: str, message: Forget) -> None:
        for lane in self.lanes.values():
            if worker := lane.crew.workers.get(owner):
                worker.send(message)

    def sweep(self) -> None:
        now = time.monotonic()
        for lane in self.lanes.values():
            lane.sweep(now)

    def close(self) -> None:
        for lane in self.lanes.values():
            lane.crew.close()
        self._forks.close()
