"""All that a worker holds for as long as it lives."""

import contextlib
import os
import time
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, cast

from launchbay.binding import plan
from launchbay.devices.base import Device, Gpu
from launchbay.protocol.results import DeviceInfo
from launchbay.worker import messages
from launchbay.worker.arena import Guards
from launchbay.worker.caches import BufferCache, ModuleCache
from launchbay.worker.clock import Clock
from launchbay.worker.host import HostMemory
from launchbay.worker.link import Link
from launchbay.worker.printed import Printed
from launchbay.worker.segments import Segments
from launchbay.worker.tools import Tools

if TYPE_CHECKING:
    from launchbay.operators.replay import OperatorRunner

_BUFFER_SHARE = 4  # a worker's cached buffers take at most a quarter of the device's memory
_SCRATCH_BYTES = 1 << 16


class Resources:
    def __init__(self, device: Device, info: DeviceInfo, link: Link, printed: Printed, *, guarded: bool) -> None:
        self.device = device
        self.info = info
        self.printed = printed
        self._link = link
        self.tools = self.load_tools("arrays")
        self._clock: Clock | None = None
        self._loading_seconds = 0.0
        self.guards = Guards(device) if guarded else None
        self.segments = Segments(device, link)
        self.modules = ModuleCache(device, link)
        self.buffers = BufferCache(device, link, info.memory_bytes // _BUFFER_SHARE)
        self.status = HostMemory(link.status_fd, messages.STATUS_BYTES, populate=True)
        self.step_marker = self.status.address + messages.PAGE_BYTES
        device.pin(self.step_marker, messages.PAGE_BYTES)
        self.scratch = HostMemory(-1, _SCRATCH_BYTES)
        device.pin(self.scratch.address, self.scratch.size)
        os.lseek(link.status_fd, messages.STATUS_BYTES, os.SEEK_SET)

    @cached_property
    def operators(self) -> "OperatorRunner":
        with self.loading():
            from launchbay.operators.replay import OperatorRunner

            return OperatorRunner(self.device, self.info.id, self.loading)

    def load_tools(self, name: str) -> Tools:
        return Tools(self.device.load(self._link.image(name, "tools")), self.info.backend)

    @property
    def gpu(self) -> Gpu:
        """For requests that binding refuses on any other device."""
        return cast(Gpu, self.device)

    @cached_property
    def timing_tools(self) -> Tools:
        return self.load_tools("timing")

    @cached_property
    def copy_tools(self) -> Tools:
        return self.load_tools("copy")

    @property
    def clock(self) -> Clock:
        if self._clock is None:
            self._clock = Clock(self.gpu, self.timing_tools, self.scratch, self.info.l2_cache_bytes or 0)
        return self._clock

    def trim(self) -> None:
        if self._clock is not None:
            self._clock.trim()
        self.device.trim()

    def now(self) -> float:
        """The time by which a request's `timeout` goes. It stands still during `loading`."""
        return time.monotonic() - self._loading_seconds

    def publish(self, serial: int, origin: plan.Origin = "kernel", deadline: float | None = None) -> None:
        """`deadline` is a time of `now`."""
        due = 0 if deadline is None else deadline + self._loading_seconds
        messages.STATUS.pack_into(self.status.bytes, 0, serial, origin == "reference", due)

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        """While PyTorch loads or builds its code. Only the scheduler's limit on the whole job holds meanwhile."""
        self.device.synchronize()  # what is already running gains no time
        *job, due = messages.STATUS.unpack_from(self.status.bytes)
        messages.STATUS.pack_into(self.status.bytes, 0, *job, 0)
        started = time.monotonic()
        try:
            yield
        finally:
            seconds = time.monotonic() - started
            self._loading_seconds += seconds
            messages.STATUS.pack_into(self.status.bytes, 0, *job, due and due + seconds)

    @property
    def hurried(self) -> bool:
        return bool(self.status.bytes[messages.HURRIED_AT])

    @property
    def step(self) -> int | None:
        return messages.marked_step(self.status.bytes)

    @step.setter
    def step(self, number: int | None) -> None:
        marker = messages.NO_STEP if number is None else number
        self.status.bytes[messages.PAGE_BYTES : messages.PAGE_BYTES + 4] = marker.to_bytes(4, "little")
