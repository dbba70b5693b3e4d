"""Carries out launchers' device work: what was recorded, or for one that reads device memory, what it does now."""

import os
import struct
from collections.abc import Callable
from functools import partial
from math import prod

import msgspec
import numpy as np

from launchbay.binding import plan
from launchbay.devices.base import Fault, Launch, LoadedModule
from launchbay.launchers.messages import LiveCall
from launchbay.launchers.recording import DeviceFailure, depends_on_data, interpret
from launchbay.launchers.views import MAX_COPY_RANK, copy_between
from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.results import RecordedLaunch
from launchbay.worker.arena import Arena
from launchbay.worker.contents import encode, upload_bytes
from launchbay.worker.resources import Resources
from launchbay.worker.tools import FORMATS

Start = Callable[[], None]
# The error for an access at an address, if it is near an array.
Outside = Callable[[int, "WorkPreparer", Fault | None], LaunchbayError | None]


class WorkPreparer:
    """Turns launches and copies into functions that start them, on a run's arrays and modules."""

    def __init__(
        self, resources: Resources, arrays: list[plan.Array], addresses: list[int], modules: list[LoadedModule]
    ) -> None:
        self._resources = resources
        self._device = resources.device
        self.arrays, self.addresses, self.modules = arrays, addresses, modules
        self.extents = [(address, array.size) for address, array in zip(addresses, arrays, strict=True)]
        self.kernels: list[tuple[LoadedModule, str, Launch]] = []

    def encode(self, value: plan.Parameter | plan.Patch) -> bytes:
        return encode(value, self._device, self.arrays, self.addresses, self.modules)

    def address(self, start: plan.Address | plan.VariableAddress | plan.Packed) -> int:
        assert not isinstance(start, plan.Packed)
        return int.from_bytes(self.encode(start), "little")

    def prepare(self, work: plan.Work) -> Start:
        if isinstance(work, plan.Copy):
            return self.prepare_copy(work)
        if isinstance(work, plan.OperatorCall):
            return self._resources.operators.preparer(self.arrays, self.addresses)(work)
        params = [self.encode(param) for param in work.params]
        launch = Launch(work.grid, work.block, params, work.shared_bytes, work.cluster, work.cooperative, self.extents)
        self.kernels.append((self.modules[work.module], work.symbol, launch))
        return self.modules[work.module].prepare(work.symbol, launch)

    def prepare_copy(self, copy: plan.Copy, uploaded: int | None = None) -> Start:
        """Bytes from the host are either a pattern, or have been `uploaded`."""
        target, source, count = copy.target, copy.source, prod(copy.shape)
        size = count * SIZES[target.dtype]
        if pattern := copy.pattern:
            return partial(self._device.fill, self.address(target.start), pattern, size)
        addresses = self.address(target.start), uploaded or self.address(source.start)
        if target.dtype == source.dtype and target.strides == source.strides == (1,):
            return partial(self._device.copy, *addresses, size)
        rank = len(copy.shape)
        padded = (each[::-1] + (0,) * (MAX_COPY_RANK - rank) for each in (copy.shape, target.strides, source.strides))
        axes = b"".join(struct.pack(f"{MAX_COPY_RANK}Q", *each) for each in padded)
        formats, converts = (FORMATS[target.dtype], FORMATS[source.dtype]), target.dtype != source.dtype
        params = (*addresses, count, rank, axes, *formats, converts, target.dtype == "bool")
        return self._resources.copy_tools.prepare("strided_copy", count, *params)


class LiveLauncher:
    """Interprets a launcher and does its work as it goes. Its scratch memory lasts for one call."""

    def __init__(
        self,
        resources: Resources,
        run: WorkPreparer,
        payload: bytes,
        outside: Outside,
    ) -> None:
        self._resources = resources
        self._device = resources.device
        self._run = run
        self._call = msgspec.msgpack.decode(payload, type=LiveCall)
        self._outside = outside
        self._arenas: list[Arena] = []
        self.launches: list[RecordedLaunch] = []

    def start(self) -> None:
        self.close()
        self._work = WorkPreparer(self._resources, list(self._run.arrays), list(self._run.addresses), self._run.modules)
        try:
            self._interpret()
        except (DeviceFailure, Fault) as failure:
            fault = failure.error if isinstance(failure, DeviceFailure) else failure
            outside = fault.address and self._outside(fault.address, self._work, fault)
            raise outside or fault from None

    def _interpret(self) -> None:
        recorder = interpret(self._call.job, self)
        self.launches = recorder.launches
        os.write(1, recorder.printed)
        planned = self._call.results
        if len(planned) != len(recorder.results):
            raise depends_on_data(recorder.read_back_at)
        for target, result in zip(planned, recorder.results, strict=True):
            if target and (target.shape, target.elements.dtype) != (result.shape, result.elements.dtype):
                raise depends_on_data(recorder.read_back_at)
            if target and prod(target.shape):
                self.run(copy_between(target.elements, result.elements, result.shape))
        for arena in self._arenas:
            arena.read_bands()
            self._device.synchronize()
            hit = arena.first_hit()
            if hit is not None and (error := self._outside(hit, self._work, None)):
                raise error

    def allocate(self, array: plan.Array) -> int:
        self._arenas.append(arena := Arena(self._device, self._resources.guards, [array.size]))
        arena.arm()
        self._device.fill(arena.addresses[0], plan.unwritten_pattern(array.dtype), array.size)
        self._work.arrays.append(array)
        self._work.addresses.append(arena.addresses[0])
        self._work.extents.append((arena.addresses[0], array.size))
        return len(self._work.arrays) - 1

    def run(self, work: plan.Work) -> None:
        try:
            if isinstance(work, plan.Copy) and isinstance(work.source.start, plan.Packed) and not work.pattern:
                self._copy_from_host(work, self._work.encode(work.source.start))
            else:
                self._work.prepare(work)()
        except Fault as fault:
            raise DeviceFailure(fault) from None

    def _copy_from_host(self, copy: plan.Copy, data: bytes) -> None:
        address = self._device.allocate(len(data))
        upload_bytes(self._device, address, data)
        self._work.prepare_copy(copy, address)()
        self._device.free(address)

    def read(self, start: plan.Address | plan.VariableAddress, size: int) -> bytes:
        data = np.empty(size, np.uint8)
        try:
            self._device.copy_out(data.ctypes.data, self._work.address(start), size)
            self._device.synchronize()
        except Fault as fault:
            raise DeviceFailure(fault) from None
        return data.tobytes()

    def close(self) -> None:
        while self._arenas:
            arena = self._arenas.pop()
            arena.scrub()
            arena.close()
