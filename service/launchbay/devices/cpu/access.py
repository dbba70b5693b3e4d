"""Checked access to every state space."""

from typing import NamedTuple

import numpy as np

from launchbay.devices.cpu.checking import before_global_write, before_read
from launchbay.devices.cpu.checks.bounds import OFFSET_MASK
from launchbay.devices.cpu.checks.stamps import Accessor, SharedAccess, Strength
from launchbay.devices.cpu.displacement import Displaced
from launchbay.devices.cpu.memory import Region
from launchbay.devices.cpu.ptx.syntax import BITS, Array
from launchbay.devices.cpu.state import Group, Violation

_or_all = np.bitwise_or.reduce
_largest = np.maximum.reduce
_smallest = np.minimum.reduce


class Piece(NamedTuple):
    """The part of an access that falls in one stretch of memory."""

    members: Array | None  # positions in the group, or None for all
    cells: Array
    positions: Array  # in `cells`
    space: str
    checked: SharedAccess | None = None


def load(group: Group, space: str, address: Array | Displaced, width: int, by: Accessor | None = None) -> Array:
    pieces = locate(group, space, address, width, "read", by)
    for piece in pieces:
        if piece.checked:
            before_read(group.batch, piece.checked)
    if len(pieces) == 1:
        return pieces[0].cells.take(pieces[0].positions)
    values = np.empty(group.size, BITS[width])
    for members, cells, index, _, _ in pieces:
        values[members] = cells.take(index)
    return values


def store(group: Group, space: str, address: Array | Displaced, values: Array, by: Accessor | None = None) -> None:
    checker = group.batch.checker
    for members, cells, index, found, checked in locate(group, space, address, values.itemsize, "write", by):
        part = (values if members is None or values.size == 1 else values[members]).view(cells.dtype)
        before = checked and cells.take(checked.positions)
        cells[index] = part if index.size > 1 else part[:1]
        if checker and checked and before is not None:
            checker.write(checked, before, part if part.size == before.size else part.repeat(before.size))
        group.batch.grid.changes += found != "local"


def locate(
    group: Group, space: str, address: Array | Displaced, width: int, action: str, by: Accessor | None = None
) -> list[Piece]:
    """Where each thread's `width` bytes are. `space` is "generic", "global", "const", "shared" or "local"."""
    if isinstance(address, Displaced):
        base, start = address.base, address.base.lowest + address.offset
        end = base.highest + address.offset + width
        if base.is_aligned and start % width == 0 and group.batch.grid.shared_arrays.holds(start, end):
            return [_in_shared(group, None, base.positions, (start & OFFSET_MASK) // width, width, start, end, by)]
        address = address.addresses()
    try:
        return _pieces(group, space, address, width, action, by)
    except Violation as violation:
        is_atomic = by and by.strength == Strength.ATOMIC and action == "write"
        violation.kind = violation.kind or ("invalid_atomic" if is_atomic else f"invalid_{action}")
        raise


def _pieces(group: Group, space: str, address: Array, width: int, action: str, by: Accessor | None) -> list[Piece]:
    first = address.item(0)
    if (first if address.size == 1 else int(_or_all(address))) & (width - 1):
        member = int(np.argmax(address & (width - 1) != 0))
        message = f"misaligned {action} of {width} bytes at {space} address {address.item(member):#x}"
        raise Violation(message, member, kind="misaligned")
    if space in ("shared", "local"):
        return [_on_chip(group, None, space, address, width, action, by)]

    addresses = group.batch.grid.addresses
    region = addresses.at_or_below(first)
    offset = address - (region.start + -region.start % width)
    if _highest(offset) < (region.end & -width) - (region.start + -region.start % width):
        return [_in_region(group, None, space, region, offset, width, action, by)]

    which = np.searchsorted(np.array(addresses.starts, np.uint64), address, "right") - 1
    ends = np.array([region.end for region in addresses.regions], np.uint64)[which]
    outside = (address >= ends) | (ends - address < width)
    if outside.any():
        member = int(outside.argmax())
        start = address.item(member)
        if space == "const":
            raise Violation(f"{action} of {width} bytes outside the kernel's parameters and constants", member)
        message = f"illegal {action} of {width} bytes at address {start:#x}"
        raise Violation(message, member, max(start, ends.item(member)))
    pieces = []
    for number in np.unique(which):
        members = np.flatnonzero(which == number)
        region = addresses.regions[number]
        offset = address[members] - (region.start + -region.start % width)
        pieces.append(_in_region(group, members, space, region, offset, width, action, by))
    return pieces


def _highest(values: Array) -> int:
    return int(values.item(0) if values.size == 1 else _largest(values))


def _in_region(
    group: Group,
    members: Array | None,
    space: str,
    region: Region,
    offset: Array,
    width: int,
    action: str,
    by: Accessor | None,
) -> Piece:
    member = 0 if members is None else int(members[0])
    if region.space in ("shared", "local"):
        if space != "generic":
            raise Violation(f"{action} of {space} memory through a pointer to {region.space} memory", member)
        return _on_chip(group, members, region.space, offset, width, action, by)
    if region.access != "write" and region.access != action:
        kind = "read-only" if region.access == "read" else "protected"
        raise Violation(f"illegal {action} of {kind} memory at address {region.start + offset.item(0):#x}", member)
    if action == "write" and group.batch.checker:
        before_global_write(group, _threads(group, members), by, region, offset, width)
    return Piece(members, region.cells(width), (offset >> width.bit_length() - 1).view(np.int64), "global")


def _threads(group: Group, members: Array | None) -> Array:
    return group.threads if members is None else group.threads[members]


def _on_chip(
    group: Group, members: Array | None, space: str, address: Array, width: int, action: str, by: Accessor | None
) -> Piece:
    batch, highest = group.batch, _highest(address)
    if space == "local":
        size = group.frame.top
        if highest + width > size:
            position = int(np.argmax(address > size - width))
            where = f"offset {address.astype(np.int32).item(position)} of the thread's {size} bytes of local memory"
            raise _illegal(f"{action} of {width} bytes at {where}", members, position)
        index = _positions(address, _threads(group, members) * batch.local.shape[1], width)
        return Piece(members, batch.local.reshape(-1).view(BITS[width]), index, space)

    arrays, starts = batch.grid.shared_arrays, group.shared_starts
    lowest = highest if address.size == 1 else int(_smallest(address))
    if not arrays.holds(lowest, highest + width) and (outside := arrays.first_outside(address, width)) is not None:
        where = arrays.describe_outside(address.item(outside))
        raise _illegal(f"{action} of {width} bytes at {where}", members, outside)
    index = _positions(address & OFFSET_MASK, starts if members is None or starts.size == 1 else starts[members], width)
    return _in_shared(group, members, index, 0, width, lowest, highest + width, by)


def _in_shared(
    group: Group, members: Array | None, index: Array, first: int, width: int, start: int, end: int, by: Accessor | None
) -> Piece:
    """`index` counts from the element `first`, and all of the access is between the addresses `start` and `end`."""
    checked = None
    if by and group.batch.checker:
        threads, path = _threads(group, members), (by.instruction, *group.frame.calls)
        positions = index if index.size == threads.size else index.repeat(threads.size)
        checked = SharedAccess(path, by, threads, positions, first, width, start & OFFSET_MASK, end & OFFSET_MASK)
    return Piece(members, group.batch.shared.view(BITS[width])[first:], index, "shared", checked)


def _positions(offsets: Array, starts: Array, width: int) -> Array:
    index: Array = offsets.astype(np.int64) + starts
    index >>= width.bit_length() - 1
    return index


def _illegal(what: str, members: Array | None, position: int) -> Violation:
    return Violation(f"illegal {what}", position if members is None else int(members[position]))
