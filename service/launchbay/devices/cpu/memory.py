"""Global memory: allocations at addresses of their own, and the parts of them that one launch may touch."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from launchbay import host_limits
from launchbay.devices.base import Access
from launchbay.devices.cpu.ptx.syntax import BITS, Array, align_up
from launchbay.protocol.errors import OutOfMemory

# Where the other state spaces appear among generic addresses. Constants are in global memory.
WINDOWS = {"shared": 0x1000_0000_0000, "local": 0x1100_0000_0000, "param": 0x1200_0000_0000}
WINDOW_BYTES = 1 << 32
_FIRST_ADDRESS = 0x2000_0000_0000
_GAP = 1 << 30
# Read on import, before the process is confined. The rest is left to staging, the interpreter and other processes.
CAPACITY = host_limits.memory_bytes() // 4


@dataclass(eq=False, slots=True)
class Allocation:
    address: int
    data: Array
    access: Access = "write"


class GlobalMemory:
    def __init__(self) -> None:
        self.allocations: list[Allocation] = []  # by address
        self.used = 0

    def allocate(self, size: int) -> Allocation:
        """Zeroed memory."""
        free = CAPACITY - self.used
        if size > free:
            raise OutOfMemory(f"{size} bytes are needed, but the CPU device has {free} free of {CAPACITY}. Use less.")
        try:
            data = np.zeros(size, np.uint8)
        except MemoryError:
            raise OutOfMemory(f"{size} bytes are needed, and the host cannot give them. Use less.") from None
        address, position = _FIRST_ADDRESS, 0
        for other in self.allocations:
            if address + size + _GAP <= other.address:
                break
            address, position = align_up(other.address + other.data.size + _GAP, _GAP), position + 1
        allocation = Allocation(address, data)
        self.allocations.insert(position, allocation)
        self.used += size
        return allocation

    def free(self, address: int) -> None:
        allocation = self.holding(address, 0)
        self.allocations.remove(allocation)
        self.used -= allocation.data.size

    def holding(self, address: int, size: int) -> Allocation:
        position = bisect.bisect_right(self.allocations, address, key=lambda allocation: allocation.address)
        if position:
            allocation = self.allocations[position - 1]
            if address + size <= allocation.address + allocation.data.size:
                return allocation
        raise ValueError(f"the {size} bytes at {address:#x} are not allocated")

    def view(self, address: int, size: int) -> Array:
        allocation = self.holding(address, size)
        start = address - allocation.address
        return allocation.data[start : start + size]

    def regions(self, extents: Iterable[tuple[int, int]]) -> list["Region"]:
        """The extents in order, with those that touch joined."""
        spans: list[list[int]] = []
        for address, size in sorted(extents):
            if spans and address <= spans[-1][1]:
                spans[-1][1] = max(spans[-1][1], address + size)
            elif size:
                spans.append([address, address + size])
        return [
            Region("global", start, end, self.view(start, end - start), self.holding(start, 0).access)
            for start, end in spans
        ]


@dataclass(eq=False, slots=True)
class Region:
    """A range of generic addresses. Those of shared and local memory have no data, as that depends on the thread."""

    space: str
    start: int
    end: int
    data: Array
    access: Access = "write"
    _cells: dict[int, Array] = field(default_factory=dict)

    def cells(self, width: int) -> Array:
        """The aligned elements of `width` bytes that lie wholly inside."""
        if width not in self._cells:
            data = self.data[-self.start % width :]
            self._cells[width] = data[: data.size - data.size % width].view(BITS[width])
        return self._cells[width]


class AddressMap:
    """All the generic addresses of one launch."""

    def __init__(self, regions: Iterable[Region]) -> None:
        nothing = np.empty(0, np.uint8)
        windows = [
            Region(space, WINDOWS[space], WINDOWS[space] + WINDOW_BYTES, nothing) for space in ("shared", "local")
        ]
        # With an empty region at zero, every address has a region at or below it.
        self.regions = [Region("global", 0, 0, nothing), *windows, *regions]
        self.regions.sort(key=lambda region: region.start)
        self.starts = [region.start for region in self.regions]

    def at_or_below(self, address: int) -> Region:
        return self.regions[bisect.bisect_right(self.starts, address) - 1]
