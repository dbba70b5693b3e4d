"""Checked access to every state space."""

from typing import NamedTuple

import numpy as np

from launchbay.devices.cpu.memory import Region
from launchbay.devices.cpu.ptx.syntax import BITS, Array
from launchbay.devices.cpu.state import Group, Violation

_or_all = np.bitwise_or.reduce
_largest = np.maximum.reduce


class Piece(NamedTuple):
    """The part of an access that falls in one stretch of memory."""

    members: Array | None  # positions in the group, or None for all
    cells: Array
    positions: Array  # in `cells`
    space: str


def load(group: Group, space: str, address: Array, width: int) -> Array:
    pieces = locate(group, space, address, width, "read")
    if len(pieces) == 1:
        return pieces[0].cells.take(pieces[0].positions)
    values = np.empty(group.size, BITS[width])
    for members, cells, index, _ in pieces:
        values[members] = cells.take(index)
    return values


def store(group: Group, space: str, address: Array, values: Array) -> None:
    for members, cells, index, found in locate(group, space, address, values.itemsize, "write"):
        part = values if members is None or values.size == 1 else values[members]
        cells[index] = (part if index.size > 1 else part[:1]).view(cells.dtype)
        group.batch.grid.changes += found != "local"


def locate(group: Group, space: str, address: Array, width: int, action: str) -> list[Piece]:
    """Where each thread's `width` bytes are. `space` is "generic", "global", "const", "shared" or "local"."""
    first = address.item(0)
    if (first if address.size == 1 else int(_or_all(address))) & (width - 1):
        member = int(np.argmax(address & (width - 1) != 0))
        raise Violation(f"misaligned {action} of {width} bytes at {space} address {address.item(member):#x}", member)
    if space in ("shared", "local"):
        return [_on_chip(group, None, space, address, width, action)]

    addresses = group.batch.grid.addresses
    region = addresses.at_or_below(first)
    offset = address - (region.start + -region.start % width)
    if _highest(offset) < (region.end & -width) - (region.start + -region.start % width):
        return [_in_region(group, None, space, region, offset, width, action)]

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
        pieces.append(_in_region(group, members, space, region, offset, width, action))
    return pieces


def _highest(values: Array) -> int:
    return int(values.item(0) if values.size == 1 else _largest(values))


def _in_region(
    group: Group, members: Array | None, space: str, region: Region, offset: Array, width: int, action: str
) -> Piece:
    member = 0 if members is None else int(members[0])
    if region.space in ("shared", "local"):
        if space != "generic":
            raise Violation(f"{action} of {space} memory through a pointer to {region.space} memory", member)
        return _on_chip(group, members, region.space, offset, width, action)
    if region.access != "write" and region.access != action:
        kind = "read-only" if region.access == "read" else "protected"
        raise Violation(f"illegal {action} of {kind} memory at address {region.start + offset.item(0):#x}", member)
    return Piece(members, region.cells(width), (offset >> width.bit_length() - 1).view(np.int64), "global")


def _on_chip(group: Group, members: Array | None, space: str, address: Array, width: int, action: str) -> Piece:
    batch = group.batch
    if space == "shared":
        size, memory, starts = batch.grid.shared_bytes, batch.shared, group.shared_starts
    else:
        size, memory, starts = group.frame.top, batch.local, group.threads * batch.local.shape[1]
    if _highest(address) + width > size:
        position = int(np.argmax(address > size - width))
        offset = address.astype(np.int32).item(position)
        owner = "block" if space == "shared" else "thread"
        message = (
            f"illegal {action} of {width} bytes at offset {offset} of the {owner}'s {size} bytes of {space} memory"
        )
        raise Violation(message, position if members is None else int(members[position]))
    if members is not None and starts.size > 1:
        starts = starts[members]
    index = address.astype(np.int64) + starts
    index >>= width.bit_length() - 1
    return Piece(members, memory.reshape(-1).view(BITS[width]), index, space)
