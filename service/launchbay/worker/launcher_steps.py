"""Prepares kernel launches, and the copies and operators that launchers make."""

import struct
from collections.abc import Callable
from functools import partial
from math import prod

from launchbay.binding import plan
from launchbay.devices.base import Launch, LoadedModule
from launchbay.launchers.views import MAX_COPY_RANK
from launchbay.protocol.dtypes import SIZES
from launchbay.worker.contents import encode
from launchbay.worker.resources import Resources
from launchbay.worker.tools import FORMATS

Start = Callable[[], None]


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
