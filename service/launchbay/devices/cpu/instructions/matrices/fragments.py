"""A fragment is a thread's part of a tile. Its layout says which of the tile's elements its registers hold.

The layouts of `mma` are those of the PTX manual. PTX leaves those of `wmma` open, and they are the GPU's.
"""

import re
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from launchbay.devices.cpu.ptx.syntax import BITS, Array, Operand
from launchbay.devices.cpu.shape import WARP
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import Group, Reader, Violation, Writer

ELEMENT_BITS = {"f64": 64, "f32": 32, "tf32": 32, "s32": 32, "f16": 16, "bf16": 16, "s4": 4, "u4": 4, "b1": 1}
ELEMENT_BITS |= dict.fromkeys(("s8", "u8", "e4m3", "e5m2"), 8)
_LANES = np.arange(WARP)[:, None]

Shape = tuple[int, int, int]


@dataclass(eq=False)
class Layout:
    type: str
    size: tuple[int, int]  # of the tile
    # Of each lane's each element. Where a warp holds several tiles, the rows of one follow those of another.
    rows: Array
    columns: Array
    copies: int = 1  # how often the registers repeat

    @property
    def bits(self) -> int:
        return ELEMENT_BITS[self.type]

    @property
    def register_bits(self) -> int:
        return max(self.bits, 32)

    @property
    def registers(self) -> int:
        return int(self.rows.shape[1]) * self.bits // self.register_bits

    @cached_property
    def places(self) -> Array:
        """The position in the tile of each element, by register and then by lane."""
        positions: Array = self.rows * self.size[1] + self.columns
        return positions.reshape(WARP, self.registers, -1).swapaxes(0, 1).reshape(-1)

    @cached_property
    def sources(self) -> Array:
        """The inverse of `places`."""
        return np.argsort(self.places)

    def readers(self, site: Site, operand: Operand) -> list[Reader]:
        items = site.items(operand, self.registers * self.copies)
        return [site.reader(item, f"b{self.register_bits}") for item in items[: self.registers]]

    def writers(self, site: Site, operand: Operand) -> list[Writer]:
        items = site.items(operand, self.registers * self.copies)
        return [site.writer(item, f"b{self.register_bits}") for item in items]

    def gather(self, registers: list[Array], warps: int) -> Array:
        """The tiles, with each element's bits in an integer of its own."""
        held = np.empty((warps, len(registers), WARP), registers[0].dtype)
        for position, value in enumerate(registers):
            held[:, position] = value.reshape(-1, min(value.size, WARP))
        elements = held.view(BITS[max(self.bits // 8, 1)])
        if self.bits < 8:
            elements = elements[..., None] >> np.arange(0, 8, self.bits, dtype=np.uint8) & (1 << self.bits) - 1
        return elements.reshape(warps, -1).take(self.sources, axis=1).reshape(-1, *self.size)

    def scatter(self, tiles: Array, warps: int) -> list[Array]:
        held = tiles.reshape(warps, -1).take(self.places, axis=1).view(BITS[self.register_bits // 8])
        return [held[:, start : start + WARP].flatten() for start in range(0, held.shape[1], WARP)]


def words_of(site: Site) -> tuple[Shape, list[str], list[str], set[str]]:
    """An opcode's shape, its types and its row or col words in their order, and its other modifiers."""
    words = site.instruction.opcode.split(".")[1:]
    shapes = [found for word in words if (found := re.fullmatch(r"m(\d{1,2})n(\d{1,2})k(\d{1,3})", word))]
    if len(shapes) != 1:
        raise site.unsupported()
    m, n, k = map(int, shapes[0].groups())
    types, orders = ([word for word in words if word in known] for known in (ELEMENT_BITS, ("row", "col")))
    return (m, n, k), types, orders, set(words) - {shapes[0][0], *types, *orders, "sync", "aligned"}


def whole_warps(group: Group) -> int:
    """How many warps the group consists of. All the threads that they still have are in it."""
    shape = group.batch.shape
    if group.size < shape.threads.size or shape.block_size % WARP:
        warps = shape.warps[group.threads]
        lanes = np.bincount(warps)[warps]
        if (lanes < WARP).any():
            message = f"a tensor-core instruction needs all {WARP} threads of a warp, but only {lanes.min()} ran it"
            raise Violation(message, int(lanes.argmin()))
    return group.size // WARP


def _lines(count: int, length: int, run: int, together: int) -> tuple[Array, Array]:
    """The line of each lane's each element, and its position along the line.

    Four lanes share a line, with `run` elements each, so a warp covers eight lines at once. It goes along `together`
    lines before it starts on the next ones.
    """
    steps = [
        (first + line, along + element)
        for first in range(0, count, together)
        for along in range(0, length, 4 * run)
        for line in range(0, min(together, count), 8)
        for element in range(run)
    ]
    lines, positions = np.array(steps).T
    return lines + _LANES // 4, positions + _LANES % 4 * run


@cache
def layout_of(matrix: str, shape: Shape, type: str, is_wmma: bool) -> Layout:
    """Of the matrix "a", "b" or "c"."""
    m, n, k = shape
    run = max(32 // ELEMENT_BITS[type], 1)
    swapped = n == 32  # the GPU computes the transposed product
    if matrix == "a":
        size, (rows, columns) = (m, k), _lines(m, k, run, 16)
    elif matrix == "b":
        size, (columns, rows) = (k, n), _lines(n, k, run, 16 if swapped else 8)
    elif swapped:
        size, (columns, rows) = (m, n), _lines(n, m, 2, 16)
    else:
        size, (rows, columns) = (m, n), _lines(m, n, 2, 16)
    copies = 16 // rows.shape[1] if is_wmma and type == "f16" and matrix != "c" else 1
    return Layout(type, size, rows, columns, copies)


def quarter_layout_of(matrix: str, type: str, order: str) -> Layout:
    """For m8n8k4 with halves, where each eight lanes have a product of their own."""
    tile, half, lane = _LANES // 4 % 4, _LANES // 16 * 4, _LANES % 4
    element = np.arange(8 if matrix == "c" else 4)
    if type == "f32":
        rows, columns = half + (lane & 1) + (element & 2), (element & 5) + (lane & 2)
    else:
        rows, columns = np.broadcast_arrays(*((lane, element) if order == "row" else (element, lane)))
        rows, columns = (rows, columns + half) if matrix == "b" else (rows + half, columns)
    size = {"a": (8, 4), "b": (4, 8), "c": (8, 8)}[matrix]
    return Layout(type, size, tile * size[0] + rows, columns)
