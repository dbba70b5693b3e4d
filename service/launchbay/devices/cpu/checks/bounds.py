"""Gives each shared array addresses that are far from the others', so that an overrun never lands in one.

An address holds the number of its array above its offset in the block's memory, where the arrays are packed.
The numbers start at 1. An address without one has been cut, as to 16 bits, and may be anywhere in the block's memory.
"""

import re
from typing import NamedTuple

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array

OFFSET_BITS = 20
OFFSET_MASK = (1 << OFFSET_BITS) - 1
MAX_ARRAYS = (1 << 31 - OFFSET_BITS) - 1


class SharedArray(NamedTuple):
    symbol: str | None  # None for dynamic shared memory, which is one array however it is carved up
    start: int  # its address
    size: int

    @property
    def name(self) -> str:
        if self.start < 1 << OFFSET_BITS:
            return "shared memory"
        if self.symbol is None:
            return "dynamic shared memory"
        # A mangled name ends with the variable's own, after its length.
        for found in re.finditer(r"(?<!\d)\d{1,4}(?=([A-Za-z_]\w*))", self.symbol[-200:]):
            name, rest = found[1][: int(found[0])], found[1][int(found[0]) :]
            if self.symbol.startswith("_Z") and len(name) == int(found[0]) and re.fullmatch(r"E?(_+\d+_?)?", rest):
                return f'shared array "{name}"'
        return f'shared array "{self.symbol[:100]}"'


class SharedArrays:
    def __init__(self, arrays: list[SharedArray], size: int) -> None:
        self._arrays = [SharedArray(None, 0, size), *arrays]

    def holds(self, start: int, end: int) -> bool:
        """Whether one array has all of these addresses."""
        array = self._nearest(start)
        return array.start <= start and end <= array.start + array.size

    def first_outside(self, address: Array, width: int) -> int | None:
        """The position of the first access that is not within an array."""
        starts, sizes = np.array([(array.start, array.size) for array in self._arrays]).T
        numbers = np.minimum(address >> OFFSET_BITS, len(starts) - 1).astype(np.int64)
        offsets = address.astype(np.int64) - starts[numbers]
        outside = (offsets < 0) | (offsets + width > sizes[numbers])
        return int(outside.argmax()) if outside.any() else None

    def describe_outside(self, address: int) -> str:
        address -= address >> 31 << 32
        array = self._nearest(address)
        return f"offset {address - array.start} of the block's {array.size} bytes of {array.name}"

    def describe(self, offset: int) -> str:
        """Name an offset in the block's memory."""
        array = next(array for array in reversed(self._arrays) if array.start & OFFSET_MASK <= offset)
        return f"offset {offset - (array.start & OFFSET_MASK)} of {array.name}"

    def _nearest(self, address: int) -> SharedArray:
        number = address + OFFSET_MASK // 2 >> OFFSET_BITS
        return self._arrays[min(max(number, 0), len(self._arrays) - 1)]
