"""The memory of device-side malloc. It belongs to a module, and is as large as CUDA's default."""

from launchbay.devices.cpu.memory import GlobalMemory, Region
from launchbay.devices.cpu.ptx.syntax import align_up

_HEAP_BYTES = 8 << 20
_ALIGNMENT = 16


class Heap:
    def __init__(self, memory: GlobalMemory) -> None:
        self._memory = memory
        self.start = 0
        self._sizes: dict[int, int] = {}  # of the blocks in use, by address
        self._gaps: dict[int, int] = {}  # the end of each free stretch, by its start
        self._gap_starts: dict[int, int] = {}  # and its start, by its end

    def region(self) -> Region:
        if not self.start:
            self.start = self._memory.allocate(_HEAP_BYTES).address
            self._add_gap(self.start, self.start + _HEAP_BYTES)
        return Region("global", self.start, self.start + _HEAP_BYTES, self._memory.view(self.start, _HEAP_BYTES))

    def release(self) -> None:
        if self.start:
            self._memory.free(self.start)
        self.start, self._sizes, self._gaps, self._gap_starts = 0, {}, {}, {}

    def allocate(self, size: int, alignment: int = _ALIGNMENT) -> int:
        """A block's address, or zero if there is no room."""
        if alignment.bit_count() != 1:
            return 0
        size = align_up(max(size, 1), _ALIGNMENT)
        for gap, end in reversed(self._gaps.items()):
            start = align_up(gap, alignment)
            if start + size <= end:
                self._take_gap(gap)
                self._add_gap(gap, start)
                self._add_gap(start + size, end)
                self._sizes[start] = size
                return start
        return 0

    def free(self, start: int) -> bool:
        """Whether that was a block in use."""
        if start not in self._sizes:
            return False
        end = start + self._sizes.pop(start)
        if end in self._gaps:
            end = self._take_gap(end)
        if start in self._gap_starts:
            start = self._gap_starts[start]
            self._take_gap(start)
        self._add_gap(start, end)
        return True

    def _add_gap(self, start: int, end: int) -> None:
        if start < end:
            self._gaps[start], self._gap_starts[end] = end, start

    def _take_gap(self, start: int) -> int:
        end = self._gaps.pop(start)
        del self._gap_starts[end]
        return end
