"""Puts arrays' initial content on the device."""

import math
from collections.abc import Hashable, Sequence
from typing import cast

from launchbay.binding import plan
from launchbay.devices.base import Access, Device, Gpu, LoadedModule
from launchbay.worker.host import address_of
from launchbay.worker.messages import Timings
from launchbay.worker.resources import Resources
from launchbay.worker.tools import FORMATS


class ProtectedArrays:
    """What a job uses more than once, in pages that kernels cannot change: uploads to restore, and expected values."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.addresses: dict[Hashable, int] = {}
        self.reference_timings: Timings | None = None
        self.fastest_us = math.inf  # the least median among a tuning's variants so far

    def store(self, key: Hashable, source: int, size: int, access: Access) -> None:
        address = self.addresses[key] = self._device.allocate(size, protectable=True)
        self._device.copy(address, source, size)
        self._device.protect(address, access)

    def close(self) -> None:
        while self.addresses:
            self._device.free(self.addresses.popitem()[1])


class Contents:
    """One round's inputs. `draw` chooses the random ones, and `repeats` says that later rounds will have the same.

    With `protected`, an upload is brought to the device once, and copied from there afterwards.
    """

    def __init__(
        self,
        resources: Resources,
        segments: Sequence[int],
        draw: int,
        protected: ProtectedArrays | None,
        *,
        repeats: bool = False,
    ) -> None:
        self._resources = resources
        self._device = resources.device
        self._segments = segments
        self.draw = draw
        self.protected = protected
        self.repeats = repeats

    def redrawn(self, draw: int) -> "Contents":
        return Contents(self._resources, self._segments, draw, self.protected)

    def restore(self, array: plan.Array, address: int) -> None:
        source = array.source.original.source if isinstance(array.source, plan.Converted) else array.source
        if self.protected is None or not array.size or not isinstance(source, plan.Staged):
            return self.make(array, address)
        key = "input", array
        if key in self.protected.addresses:
            self._device.copy(address, self.protected.addresses[key], array.size)
        else:
            self.make(array, address)
            self.protected.store(key, address, array.size, "read")

    def write(self, array: plan.Array, target: memoryview) -> bool:
        """Into host memory that kernels can reach. False where the content must be made on the device."""
        source = array.source
        if source is None:
            target[:] = bytes(array.size)
        elif type(source) is plan.Empty:
            pattern = plan.unwritten_pattern(array.dtype)
            target[:] = pattern * (array.size // len(pattern))
        elif type(source) is plan.Staged and (
            sent := self._resources.segments.view(self._segments[source.segment], source.offset, array.size)
        ):
            target[:] = sent
        else:
            return False
        return True

    def make(self, array: plan.Array, address: int) -> None:
        if not array.size:
            return
        match source := array.source:
            case None:
                self._device.zero(address, array.size)
            case plan.Empty():
                self._device.fill(address, plan.unwritten_pattern(array.dtype), array.size)
            case plan.Staged():
                self._resources.segments.upload(address, self._segments[source.segment], source.offset, array.size)
            case plan.Stored():
                self._device.copy(address, self._resources.buffers.address(source.buffer), array.size)
            case plan.Converted(original):
                temporary = self._device.allocate(original.size)
                try:
                    self.make(original, temporary)
                    self._resources.tools.over("convert", array, address, temporary, FORMATS[original.dtype])
                finally:
                    self._device.free(temporary)
            case plan.Fill() | plan.Range() | plan.Random():
                self._resources.tools.generate(array, address, source, self.draw)
            case _:
                raise AssertionError("content that holds addresses is written by its run")


def encode(
    value: plan.Parameter | plan.Patch,
    device: Device,
    arrays: Sequence[plan.Array],
    addresses: Sequence[int],
    modules: Sequence[LoadedModule],
) -> bytes:
    """A parameter's bytes, now that its arrays have addresses."""
    if isinstance(value, plan.Address):
        return (addresses[value.array] + value.offset).to_bytes(8, "little")
    if isinstance(value, bytes):
        return value
    if isinstance(value, plan.VariableAddress):
        return (modules[value.module].variable(value.symbol) + value.offset).to_bytes(8, "little")
    if isinstance(value, plan.TensorMapPlan):
        array = arrays[value.array]
        return cast(Gpu, device).tensor_map(addresses[value.array], array.dtype, array.shape, value.box, value.swizzle)
    if isinstance(value, plan.TiledMap):
        address = addresses[value.base.array] + value.base.offset
        return cast(Gpu, device).encode_tiled(address, value.data_type, value.axes, value.modes)
    data = bytearray(value.data)
    for offset, pointer in value.pointers:
        patch = encode(pointer, device, arrays, addresses, modules)
        data[offset : offset + len(patch)] = patch
    return bytes(data)


def upload_bytes(device: Device, address: int, data: bytes) -> None:
    device.copy_in(address, address_of(data), len(data))
    device.synchronize()
