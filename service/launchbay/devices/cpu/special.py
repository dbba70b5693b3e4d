"""Where each thread of a batch is, and the special registers that tell it."""

import time
from collections.abc import Callable
from functools import cached_property, lru_cache, partial

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.state import WARP, Group, Reader
from launchbay.protocol.results import Dim3

# Where cooperative groups keep the state of tiles that are larger than a warp.
RESERVED_SHARED = "%reserved_smem_offset_1"


def coordinates(index: int, dimensions: Dim3) -> Dim3:
    x, y, _ = dimensions
    return index % x, index // x % y, index // (x * y)


class Shape:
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


shape_of = lru_cache(maxsize=16)(Shape)


def _thread_index(axis: int, group: Group) -> Array:
    return group.select(group.batch.shape.indices[axis])


def _block_index(axis: int, group: Group) -> Array:
    batch = group.batch
    grid = batch.run.launch.grid
    if grid[axis] == 1:
        return np.zeros(1, np.uint32)
    numbers = np.arange(batch.first_block, batch.first_block + batch.shape.count)
    return (numbers // (1, grid[0], grid[0] * grid[1])[axis] % grid[axis]).astype(np.uint32).take(group.blocks)


def _block_size(axis: int, group: Group) -> Array:
    return np.array([group.batch.run.launch.block[axis]], np.uint32)


def _grid_size(axis: int, group: Group) -> Array:
    return np.array([group.batch.run.launch.grid[axis]], np.uint32)


def _uniform(value: Callable[[Group], int]) -> Reader:
    return lambda group: np.array([value(group)], np.uint64)


def _lane_mask(mask: Callable[[Array], Array]) -> Reader:
    return lambda group: mask(group.select(group.batch.shape.lane_bits))


_BY_AXIS = {"%tid": _thread_index, "%ctaid": _block_index, "%ntid": _block_size, "%nctaid": _grid_size}

SPECIAL_REGISTERS: dict[str, Reader] = {
    **{f"{name}.{letter}": partial(read, axis) for name, read in _BY_AXIS.items() for axis, letter in enumerate("xyz")},
    "%laneid": lambda group: group.select(group.batch.shape.lanes),
    "%warpid": lambda group: group.select(group.batch.shape.ranks) // WARP,
    "%nwarpid": _uniform(lambda group: 64),
    "%smid": _uniform(lambda group: 0),
    "%nsmid": _uniform(lambda group: 1),
    "%lanemask_eq": _lane_mask(lambda bit: bit),
    "%lanemask_lt": _lane_mask(lambda bit: bit - 1),
    "%lanemask_le": _lane_mask(lambda bit: bit | (bit - 1)),
    "%lanemask_gt": _lane_mask(lambda bit: ~(bit | (bit - 1))),
    "%lanemask_ge": _lane_mask(lambda bit: ~(bit - 1)),
    **dict.fromkeys(("%clock", "%clock64"), _uniform(lambda group: time.monotonic_ns())),
    "%clock_hi": _uniform(lambda group: time.monotonic_ns() >> 32),
    **dict.fromkeys(("%globaltimer", "%globaltimer_lo"), _uniform(lambda group: time.time_ns())),
    "%globaltimer_hi": _uniform(lambda group: time.time_ns() >> 32),
    "%dynamic_smem_size": _uniform(lambda group: group.batch.run.launch.shared_bytes),
    "%total_smem_size": _uniform(lambda group: group.batch.run.shared_bytes),
    RESERVED_SHARED: _uniform(lambda group: 0),
    # The driver passes the address of a cooperative grid's barrier in these two.
    "%envreg1": _uniform(lambda group: group.batch.run.grid_barrier >> 32),
    "%envreg2": _uniform(lambda group: group.batch.run.grid_barrier & 0xFFFFFFFF),
}
