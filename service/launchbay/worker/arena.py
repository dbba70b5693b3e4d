"""A run's arrays in one allocation, with guard bands between them that show writes just outside an array."""

import random
from collections.abc import Callable, Sequence

from launchbay.devices.base import ALIGNMENT, Device, Gpu
from launchbay.protocol.requests import MAX_ARRAYS
from launchbay.worker.host import HostMemory
from launchbay.worker.tools import Span, Tools

GUARD_BYTES = 2048
_JOINED_ARRAY_BYTES = 16 << 10  # copying this much costs less than a second copy
_JOINED_TOTAL_BYTES = 256 << 10
_PATTERN_BYTES = _JOINED_TOTAL_BYTES + _JOINED_ARRAY_BYTES + (MAX_ARRAYS + 1) * (2 * GUARD_BYTES + 2 * ALIGNMENT)


def _pattern() -> bytes:
    """Bytes that read as moderate numbers of any float type, so that `x[i] += 1` changes them.

    They vary with position, so that copying one array's band to another's shows too. None is 0, 1 or 255.
    """
    noise = random.Random(0).randbytes(_PATTERN_BYTES)
    pattern = bytearray(noise.translate(bytes(2 + byte % 253 for byte in range(256))))
    pattern[1::2] = noise[1::2].translate((b"\x3f\x40\x41\xbf\xc0\xc1" * 43)[:256])
    return bytes(pattern)


_PATTERN = _pattern()
_FOUND, _DRAFT = _PATTERN_BYTES, 2 * _PATTERN_BYTES  # places in the guards' memory


class Guards:
    """The bands' content, room to read them back, and room for a draft of them with small arrays between."""

    def __init__(self, device: Device) -> None:
        self.memory = HostMemory(-1, 3 * _PATTERN_BYTES)
        self.view = memoryview(self.memory.bytes)
        self.memory.bytes[:_PATTERN_BYTES] = _PATTERN
        device.pin(self.memory.address, self.memory.size)


class Arena:
    """With no `guards`, each array is an allocation of its exact size, for a tool that checks accesses itself."""

    def __init__(self, device: Device, guards: Guards | None, sizes: Sequence[int]) -> None:
        self._device = device
        self._guards = guards
        self._sizes = sizes
        self._blocks: list[tuple[int, int]] = []
        self._spans: list[list[int]] = []  # [address, place in the pattern, size] of each copy
        self._bands: list[tuple[int, int, int]] = []  # the same for each band
        self._places: list[int | None] = [None] * len(sizes)  # in the pattern, of the arrays that a copy includes
        self._readers: list[Callable[[], None]] | None = None
        self.addresses: list[int] = []
        if guards is None:
            self.addresses = [self._allocate(size) for size in sizes]
        elif sizes:
            self._lay_out()

    def _allocate(self, size: int) -> int:
        address = self._device.allocate(size)
        self._blocks.append((address, size))
        return address

    def _lay_out(self) -> None:
        strides = [size + -size % ALIGNMENT + 2 * GUARD_BYTES for size in self._sizes]
        address = self._allocate(sum(strides) + GUARD_BYTES)
        span = [address, 0, GUARD_BYTES]
        self._spans.append(span)
        self._bands.append((address, 0, GUARD_BYTES))
        address += GUARD_BYTES
        for index, stride in enumerate(strides):
            self.addresses.append(address)
            size = self._sizes[index]
            end, used = address + size, span[1] + span[2]
            if size > _JOINED_ARRAY_BYTES or used > _JOINED_TOTAL_BYTES:
                span = [end, used + end % ALIGNMENT, 0]
                self._spans.append(span)
            else:
                self._places[index] = used
            address += stride
            span[2] = address - span[0]
            self._bands.append((end, span[1] + end - span[0], address - end))

    @property
    def extent(self) -> tuple[int, int]:
        """The address and size of an arena with bands."""
        return self._blocks[0] if self._blocks else (0, 0)

    def read_bands_with(self, gpu: Gpu, tools: Tools) -> None:
        """For many runs, have one kernel fetch all the bands, which is quicker than a copy for each."""
        if self._guards is not None:
            found = gpu.reach(self._guards.memory.address) + _FOUND
            spans = [Span(found + place, size, address) for address, place, size in self._bands]
            self._readers = tools.over_spans("copy", spans, 1, GUARD_BYTES)

    def read_bands_with_copies(self) -> None:
        self._readers = None

    def arm(self) -> None:
        """Write the bands. This overwrites small arrays, so it comes before they are filled."""
        if self._guards is not None:
            for address, place, size in self._spans:
                self._device.copy_in(address, self._guards.memory.address + place, size)

    def arm_with(self, write: Callable[[int, memoryview], bool]) -> list[int]:
        """Write the bands, and in the same copies each small array that `write` can make. Returns the other arrays.

        All arenas share the draft, so the device must have finished before another is armed in this way.
        """
        assert self._guards is not None
        if not self._spans:
            return []
        view, end = self._guards.view, sum(self._spans[-1][1:])
        view[_DRAFT : _DRAFT + end] = memoryview(_PATTERN)[:end]
        others = []
        for index, place in enumerate(self._places):
            if place is None or not write(index, view[_DRAFT + place : _DRAFT + place + self._sizes[index]]):
                others.append(index)
        for address, place, size in self._spans:
            self._device.copy_in(address, self._guards.memory.address + _DRAFT + place, size)
        return others

    def read_with_bands(self, index: int) -> memoryview | None:
        """A small array as the last `read_bands` found it, if no other arena's have been read since."""
        if (place := self._places[index]) is None or self._guards is None or self._readers is not None:
            return None
        return self._guards.view[_FOUND + place : _FOUND + place + self._sizes[index]]

    def erase_read_arrays(self) -> None:
        """Those that came with the bands, into memory that kernels can reach."""
        for index, size in enumerate(self._sizes):
            if found := self.read_with_bands(index):
                found[:] = bytes(size)

    def read_bands(self) -> None:
        if self._readers is not None:
            for start in self._readers:
                start()
        elif self._guards is not None:
            for address, place, size in self._spans:
                self._device.copy_out(self._guards.memory.address + _FOUND + place, address, size)

    def first_hit(self) -> int | None:
        """The lowest changed address in any band, after `read_bands` and a synchronize."""
        if self._guards is not None:
            memory = self._guards.memory.bytes
            for address, place, size in self._bands:
                found = memory[_FOUND + place : _FOUND + place + size]
                if not _PATTERN.startswith(found, place):
                    memory[:_PATTERN_BYTES] = _PATTERN  # a kernel can reach pinned memory, and may have changed it
                    return address + next(i for i, byte in enumerate(found) if byte != _PATTERN[place + i])
        return None

    def scrub(self) -> None:
        for address, size in self._blocks:
            self._device.zero(address, size)

    def close(self) -> None:
        while self._blocks:
            self._device.free(self._blocks.pop()[0])
