"""The shared-memory segments that hold requests' arrays."""

import os

from launchbay.devices.base import Device
from launchbay.worker.host import HostMemory, address_of
from launchbay.worker.link import Link

_LARGEST_READ_BYTES = 256 << 10  # for more, mapping the file is quicker


class Segments:
    """An open segment is mapped and pinned once. A sealed one is mapped only while it is being copied."""

    def __init__(self, device: Device, link: Link) -> None:
        self._device = device
        self._link = link
        self._open: dict[int, HostMemory] = {}
        self._sealed: dict[int, int] = {}

    def _fetch(self, segment: int) -> HostMemory | None:
        if segment not in self._open and segment not in self._sealed:
            fd, memory = self._link.memory("segment", segment)
            if memory.sealed:
                self._sealed[segment] = fd
            else:
                mapped = HostMemory(fd, memory.size, populate=True)
                os.close(fd)
                self._device.pin(mapped.address, mapped.size, optional=True)
                self._open[segment] = mapped
        return self._open.get(segment)

    def upload(self, address: int, segment: int, offset: int, size: int) -> None:
        mapped = self._open.get(segment) or self._fetch(segment)
        if mapped is None:
            upload_file(self._device, address, self._sealed[segment], offset, size)
        else:
            self._device.copy_in(address, mapped.address + offset, size)

    def download(self, segment: int, offset: int, address: int, size: int) -> None:
        mapped = self._open.get(segment) or self._fetch(segment)
        assert mapped is not None
        self._device.copy_out(mapped.address + offset, address, size)

    def view(self, segment: int, offset: int, size: int) -> memoryview | None:
        """None for a sealed segment."""
        mapped = self._open.get(segment) or self._fetch(segment)
        return None if mapped is None else memoryview(mapped.bytes)[offset : offset + size]

    def forget(self, segment: int) -> None:
        if mapped := self._open.pop(segment, None):
            self._device.unpin(mapped.address)
            mapped.close()
        if segment in self._sealed:
            os.close(self._sealed.pop(segment))


def upload_file(device: Device, address: int, fd: int, offset: int, size: int) -> None:
    if size <= _LARGEST_READ_BYTES:
        data = bytearray(size)
        os.preadv(fd, [data], offset)
        device.copy_in(address, address_of(data), size)
        device.synchronize()
        data[:] = bytes(size)
        return
    mapped = HostMemory(fd, offset + size, writable=False, populate=True)
    try:
        device.copy_in(address, mapped.address + offset, size)
        device.synchronize()
    finally:
        mapped.close()
