"""Runs a launcher that reads device memory back. Importing this loads the interpreter."""

import os
from collections.abc import Callable
from dataclasses import replace
from math import prod

import msgspec
import numpy as np

from launchbay.binding import plan
from launchbay.devices.base import Fault
from launchbay.launchers.messages import LiveCall
from launchbay.launchers.recording import DeviceFailure, depends_on_data, interpret
from launchbay.launchers.views import copy_between
from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.results import RecordedLaunch
from launchbay.worker.arena import Arena
from launchbay.worker.contents import upload_bytes
from launchbay.worker.launcher_steps import WorkPreparer
from launchbay.worker.resources import Resources

# The error for an access at an address, if it is near an array.
Outside = Callable[[int, WorkPreparer, Fault | None], LaunchbayError | None]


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
            raise self._explained(failure.error if isinstance(failure, DeviceFailure) else failure) from None
        except LaunchbayError as error:
            error.extra["started"] = True  # its text may hold what the launcher read
            raise

    def _explained(self, fault: Fault) -> Exception:
        """Never the fault itself, which would make a cycle with the failure that carries it."""
        return (fault.address and self._outside(fault.address, self._work, fault)) or replace(fault)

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
