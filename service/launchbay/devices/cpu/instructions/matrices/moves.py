"""Loads and stores of tiles: `wmma.load`, `wmma.store`, `ldmatrix`, `stmatrix`, and the transposing `movmatrix`."""

import numpy as np

from launchbay.devices.cpu.access import load, store
from launchbay.devices.cpu.checking import meet_in_warps
from launchbay.devices.cpu.instructions.matrices.fragments import Layout, layout_of, whole_warps, words_of
from launchbay.devices.cpu.instructions.matrices.products import PRODUCTS
from launchbay.devices.cpu.instructions.table import spellings
from launchbay.devices.cpu.ptx.syntax import BITS, Array, Operand
from launchbay.devices.cpu.shape import WARP
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import Group, InstructionStep, Violation

_MATRICES = {"load.a": 3, "load.b": 4, "load.c": 5, "store.d": 2}  # where a product's spelling has the type of each
_FRAGMENTS = {
    (role, words[1], words[position])
    for words in (spelling.split(".") for spelling in PRODUCTS if spelling.startswith("wmma"))
    for role, position in _MATRICES.items()
}
_ROW_MOVES = {
    frozenset(spelling.split("."))
    for pattern in ("{ld,st}matrix.{x1,x2,x4}{,.trans}{,.shared}", "movmatrix.trans")
    for spelling in spellings(f"{pattern}.sync.aligned.m8n8.b16")
}
_ROW_BYTES = 16


class _TileInMemory:
    """Where a fragment's elements are. Those that are next to each other in a register and in memory are one part."""

    def __init__(self, site: Site, layout: Layout, order: str, address: Operand, stride: Operand | None) -> None:
        lines, along = (layout.rows, layout.columns) if order == "row" else (layout.columns, layout.rows)
        self.per_register = layout.register_bits // layout.bits
        joined = self.per_register if (along[:, 1 : self.per_register] > along[:, :1]).all() else 1
        if joined * layout.bits < 8:
            raise site.unsupported()
        self.per_register //= joined
        self.width = joined * layout.bits // 8
        self._lines, self._along, self._bits = lines.T[::joined], along.T[::joined], layout.bits
        self.space, self._start = site.address(address, site.opcode.space)
        # The GPU reads whole rows of narrow factors from shared memory, and moves 32-bit sums in pairs.
        self._alignment = self.width
        if site.opcode.flags & {"a", "b"}:
            if self.space == "shared" and (layout.bits == 16 or joined > 1):
                self._alignment = _ROW_BYTES
        elif layout.bits == 32 and (along[:, 1] == along[:, 0] + 1).all():
            self._alignment = 8
        self.by = site.accessor()
        self._stride = site.reader(layout.size[order == "row"] if stride is None else stride, "s32")

    def addresses(self, group: Group) -> Array:
        """A row for each part, with a column for each thread."""
        whole_warps(group)
        start, stride = (group.spread(read(group)).reshape(-1, WARP) for read in (self._start, self._stride))
        line_bytes = stride * self._bits >> 3
        if (odd := (start % self._alignment != 0) | (line_bytes % self._alignment != 0)).any():
            member = int(odd.argmax())
            message = (
                f"misaligned tile at address {start.item(member):#x} with a stride of {line_bytes.item(member)} bytes: "
                f"both must be multiples of {self._alignment}"
            )
            raise Violation(message, member, kind="misaligned")
        offsets = (self._lines[:, None] * stride + self._along[:, None]) * self._bits >> 3
        addresses: Array = start + offsets.astype(start.dtype)
        return addresses.reshape(-1, group.size)


def move_fragment(site: Site) -> InstructionStep:
    shape, types, orders, flags = words_of(site)
    role = ".".join(sorted(flags - {"global", "shared", "shared::cta"}, reverse=True))
    if len(types) != 1 or len(orders) != 1 or (role, "m{}n{}k{}".format(*shape), types[0]) not in _FRAGMENTS:
        raise site.unsupported()
    layout = layout_of(role[-1].replace("d", "c"), shape, types[0], True)
    first, second, *stride = site.expect(2, 3)
    registers, address = (second, first) if role == "store.d" else (first, second)
    tile = _TileInMemory(site, layout, orders[0], address, stride[0] if stride else None)
    return _as_one((_store_fragment if role == "store.d" else _load_fragment)(site, layout, tile, registers))


def _load_fragment(site: Site, layout: Layout, tile: _TileInMemory, registers: Operand) -> InstructionStep:
    writers, bits = layout.writers(site, registers), BITS[layout.register_bits // 8]

    def step(group: Group) -> None:
        parts = [load(group, tile.space, address, tile.width, tile.by) for address in tile.addresses(group)]
        starts = range(0, len(parts), tile.per_register)
        values = [np.stack(parts[start : start + tile.per_register], axis=1).reshape(-1).view(bits) for start in starts]
        for write, value in zip(writers, values * layout.copies, strict=True):
            write(group, value)

    return step


def _store_fragment(site: Site, layout: Layout, tile: _TileInMemory, registers: Operand) -> InstructionStep:
    readers = layout.readers(site, registers)

    def step(group: Group) -> None:
        values = [group.spread(read(group)).view(BITS[tile.width]).reshape(group.size, -1) for read in readers]
        parts = [part for value in values for part in value.T]
        for address, part in zip(tile.addresses(group), parts, strict=True):
            store(group, tile.space, address, part.copy(), tile.by)

    return step


def move_rows(site: Site) -> InstructionStep:
    """Each register is an 8 x 8 tile of 16-bit elements. Each of the first lanes gives the address of one row."""
    op = site.opcode
    if {op.name, *op.flags, *op.types} not in _ROW_MOVES:
        raise site.unsupported()
    first, second = site.expect(2)
    if op.name == "movmatrix":
        read, write = site.reader(second, "b32"), site.writer(first, "b32")
        return lambda group: write(group, _transposed(group.spread(read(group)), whole_warps(group)))
    count = next(int(flag[1]) for flag in op.flags if flag[0] == "x")
    registers, address = (first, second) if op.name == "ldmatrix" else (second, first)
    items, (space, start) = site.items(registers, count), site.address(address, op.space)
    by = site.accessor()
    givers = np.arange(WARP) % (8 * count)  # the other lanes repeat the access of one of those

    def addresses(group: Group) -> Array:
        return group.spread(start(group)).reshape(-1, WARP).take(givers, axis=1).reshape(-1)

    writers = [site.writer(item, "b32") for item in items if op.name == "ldmatrix"]
    readers = [site.reader(item, "b32") for item in items if op.name == "stmatrix"]

    def load_rows(group: Group) -> None:
        warps = whole_warps(group)
        tiles = load(group, space, addresses(group), _ROW_BYTES, by).view(np.uint32).reshape(warps, -1, WARP)
        for number, write in enumerate(writers):
            value = tiles[:, number].flatten()
            write(group, _transposed(value, warps) if "trans" in op.flags else value)

    def store_rows(group: Group) -> None:
        warps = whole_warps(group)
        values = [group.spread(read(group)) for read in readers]
        values = [_transposed(value, warps) for value in values] if "trans" in op.flags else values
        rows = np.hstack([value.reshape(warps, WARP) for value in values]).view(BITS[_ROW_BYTES])
        store(group, space, addresses(group), rows.take(givers, axis=1).reshape(-1), by)

    return _as_one(load_rows if op.name == "ldmatrix" else store_rows)


def _as_one(step: InstructionStep) -> InstructionStep:
    """A warp makes the access together, so none of its lanes' own accesses can race with it."""

    def together(group: Group) -> None:
        meet_in_warps(group.batch, group.threads)
        step(group)
        meet_in_warps(group.batch, group.threads)

    return together


def _transposed(register: Array, warps: int) -> Array:
    return register.view(np.uint16).reshape(warps, 8, 8).swapaxes(1, 2).flatten().view(np.uint32)
