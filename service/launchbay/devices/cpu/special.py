"""The special registers, such as %tid and %clock."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.shape import WARP
from launchbay.devices.cpu.state import Group, Reader

# Where cooperative groups keep the state of tiles that are larger than a warp.
RESERVED_SHARED = "%reserved_smem_offset_1"


def _thread_index(axis: int, group: Group) -> Array:
    return group.select(group.batch.shape.indices[axis])


def _block_index(axis: int, group: Group) -> Array:
    batch = group.batch
    grid = batch.grid.launch.grid
    if grid[axis] == 1:
        return np.zeros(1, np.uint32)
    numbers = np.arange(batch.first_block, batch.first_block + batch.shape.count)
    return (numbers // (1, grid[0], grid[0] * grid[1])[axis] % grid[axis]).astype(np.uint32).take(group.blocks)


def _block_size(axis: int, group: Group) -> Array:
    return np.array([group.batch.grid.launch.block[axis]], np.uint32)


def _grid_size(axis: int, group: Group) -> Array:
    return np.array([group.batch.grid.launch.grid[axis]], np.uint32)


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
    "%dynamic_smem_size": _uniform(lambda group: group.batch.grid.launch.shared_bytes),
    "%total_smem_size": _uniform(lambda group: group.batch.grid.shared_bytes),
    RESERVED_SHARED: _uniform(lambda group: 0),
    # The driver passes the address of a cooperative grid's barrier in these two.
    "%envreg1": _uniform(lambda group: group.batch.grid.grid_barrier >> 32),
    "%envreg2": _uniform(lambda group: group.batch.grid.grid_barrier & 0xFFFFFFFF),
}
