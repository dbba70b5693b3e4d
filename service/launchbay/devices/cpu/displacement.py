"""Addresses in shared memory of the form `[register + constant]`.

A tile is mostly read through a few registers with many constants. What follows from the register alone, which is most
of the cost of an access, is worked out once.
"""

from typing import NamedTuple

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array


class BaseAddress:
    """A register's value in some threads. `starts` is where the shared memory of each one's block starts."""

    def __init__(self, value: Array, starts: Array, width: int) -> None:
        self.value, self.width = value, width
        self.address = value.view(f"u{value.itemsize}").astype(np.uint32, copy=False)
        self.lowest, self.highest = int(np.minimum.reduce(self.address)), int(np.maximum.reduce(self.address))
        distances = self.address - np.uint32(self.lowest)
        self.is_aligned = not np.bitwise_or.reduce(distances) & (width - 1)
        self.positions: Array = distances + starts  # in units of `width`, if the lowest address were zero
        self.positions >>= width.bit_length() - 1


class Displaced(NamedTuple):
    base: BaseAddress
    offset: int

    def addresses(self) -> Array:
        return self.base.address + np.uint32(self.offset % (1 << 32))
