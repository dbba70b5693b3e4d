"""What a worker keeps between requests: loaded modules, and read-only copies of stored buffers."""

import os
from collections import OrderedDict
from dataclasses import dataclass

from launchbay.binding import plan
from launchbay.devices.base import Device, LoadedModule
from launchbay.worker.arena import GUARD_BYTES
from launchbay.worker.link import Link
from launchbay.worker.segments import upload_file

_MOST_MODULES = 512
_MOST_IMAGE_BYTES = 256 << 20
_MOST_BUFFERS = 256


@dataclass(slots=True)
class _Entry:
    image: bytes
    loaded: LoadedModule | None = None


class ModuleCache:
    def __init__(self, device: Device, link: Link) -> None:
        self._device = device
        self._link = link
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._bytes = 0

    def add(self, artifact: str, image: bytes) -> None:
        if artifact not in self._entries:
            self._entries[artifact] = _Entry(image)
            self._bytes += len(image)

    def load(self, module: plan.ModuleUse) -> LoadedModule:
        """The caller unloads a fresh module. Any other stays loaded at least until `shrink`."""
        if module.artifact not in self._entries:
            self.add(module.artifact, self._link.image(module.artifact))
        entry = self._entries[module.artifact]
        self._entries.move_to_end(module.artifact)
        if module.fresh:
            return self._device.load(entry.image)
        if entry.loaded is None:
            entry.loaded = self._device.load(entry.image)
        return entry.loaded

    @property
    def overfull(self) -> bool:
        return len(self._entries) > _MOST_MODULES or self._bytes > _MOST_IMAGE_BYTES

    def shrink(self) -> None:
        while self.overfull:
            _, entry = self._entries.popitem(last=False)
            self._bytes -= len(entry.image)
            if entry.loaded is not None:
                entry.loaded.unload()


class BufferCache:
    """Each copy is in read-only pages, with a read-only margin on both sides, so no kernel can change it."""

    def __init__(self, device: Device, link: Link, capacity: int) -> None:
        self._device = device
        self._link = link
        self._capacity = capacity
        self._copies: OrderedDict[str, tuple[int, int]] = OrderedDict()
        self._bytes = 0

    def address(self, buffer: str) -> int:
        """Valid at least until `shrink`."""
        if buffer not in self._copies:
            self._load(buffer)
        self._copies.move_to_end(buffer)
        return self._copies[buffer][0] + GUARD_BYTES

    def _load(self, buffer: str) -> None:
        fd, memory = self._link.memory("buffer", buffer)
        try:
            size = memory.size + 2 * GUARD_BYTES
            base = self._device.allocate(size, protectable=True)
            self._device.zero(base, GUARD_BYTES)
            self._device.zero(base + size - GUARD_BYTES, GUARD_BYTES)
            upload_file(self._device, base + GUARD_BYTES, fd, memory.offset, memory.size)
        finally:
            os.close(fd)
        self._device.protect(base, "read")
        self._copies[buffer] = base, size
        self._bytes += size

    def shrink(self, *, empty: bool = False) -> None:
        while self._copies and (empty or self._bytes > self._capacity or len(self._copies) > _MOST_BUFFERS):
            _, (base, size) = self._copies.popitem(last=False)
            self._bytes -= size
            self._device.free(base)
