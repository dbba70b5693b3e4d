"""Where each thread of a batch is in its block and its warp."""

from functools import cached_property, lru_cache

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.protocol.results import Dim3

WARP = 32


def coordinates(index: int, dimensions: Dim3) -> Dim3:
    x, y, _ = dimensions
    return index % x, index // x % y, index // (x * y)


class BatchShape:
    """Arrays with an element for each thread of a batch of `count` blocks."""

    def __init__(self, block: Dim3, count: int) -> None:
        self.block = block
        self.count = count
        self.block_size = block[0] * block[1] * block[2]
        self.warps_per_block = -(-self.block_size // WARP)
        self.threads = np.arange(count * self.block_size)
        # The one block of a small batch is a single value, which keeps what is computed from it small too.
        self.blocks = self.threads // self.block_size if count > 1 else np.zeros(1, np.int64)
        self.ranks = (self.threads % self.block_size).astype(np.uint32)

    @cached_property
    def indices(self) -> list[Array]:
        x, y, _ = self.block
        axes = (self.ranks % x, self.ranks // x % y, self.ranks // (x * y))
        return [axis if size > 1 else axis[:1] for axis, size in zip(axes, self.block, strict=True)]

    @cached_property
    def lanes(self) -> Array:
        return self.ranks % WARP

    @cached_property
    def lane_bits(self) -> Array:
        return np.left_shift(np.uint32(1), self.lanes)

    @cached_property
    def warps(self) -> Array:
        """The position in the batch of each thread's warp."""
        return self.blocks * self.warps_per_block + self.ranks // WARP

    @cached_property
    def slots(self) -> Array:
        """Each thread's position, if every warp were full."""
        result: Array = self.warps * WARP + self.lanes
        return result


shape_of = lru_cache(maxsize=16)(BatchShape)


def lane_sets(shape: BatchShape, threads: Array) -> Array:
    """For each warp of the batch, the mask of its lanes that are among `threads`."""
    sums = np.bincount(shape.warps[threads], shape.lane_bits[threads], shape.count * shape.warps_per_block)
    return sums.astype(np.uint32)
