"""Barriers, and instructions that a warp's threads run together."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from launchbay.devices.cpu.instructions.table import builds, spellings
from launchbay.devices.cpu.ptx.syntax import Array, Operand, Several
from launchbay.devices.cpu.shape import WARP, BatchShape, lane_sets
from launchbay.devices.cpu.site import Opcode, Site, split_opcode
from launchbay.devices.cpu.state import (
    BARRIERS,
    Exchange,
    Group,
    InstructionStep,
    Reader,
    SyncPoint,
    Violation,
    Writer,
)
from launchbay.devices.cpu.synchronization import arrive, synchronize

_REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


def _slots(shape: BatchShape, threads: Array) -> Array | slice:
    """The threads' places among all lanes of all warps."""
    return slice(None) if threads is shape.threads and shape.block_size % WARP == 0 else shape.slots[threads]


def _by_lane(shape: BatchShape, threads: Array, values: Array) -> Array:
    """A row for each warp. Lanes that do not take part hold zero."""
    table = np.zeros(shape.count * shape.warps_per_block * WARP, values.dtype)
    table[_slots(shape, threads)] = values
    return table.reshape(-1, WARP)


def _members(shape: BatchShape, threads: Array, mask: Array) -> Array:
    return lane_sets(shape, threads)[shape.warps[threads]] & mask


def _shuffle(op: Opcode, shape: BatchShape, threads: Array, operands: Sequence[Array]) -> list[Array]:
    _, values, selector, control = operands
    table, slots = _by_lane(shape, threads, values), _slots(shape, threads)
    alike = selector.size == control.size == 1  # so that one warp's pattern serves for all
    lane = np.arange(WARP) if alike else shape.lanes[threads].view(np.int32)
    selector, segment = selector & 31, control >> 8 & 31
    first = lane & segment
    bound = first | (control & 31 & ~segment)
    if "up" in op.flags:
        source = lane - selector
    elif "down" in op.flags:
        source = lane + selector
    else:
        source = lane ^ selector if "bfly" in op.flags else first | (selector & ~segment)
    inside = source >= bound if "up" in op.flags else source <= bound
    source = np.where(inside, source, lane)
    if alike:
        return [table.take(source, axis=1).reshape(-1)[slots], np.tile(inside, len(table))[slots]]
    return [table[shape.warps[threads], source], inside]


def _vote(op: Opcode, shape: BatchShape, threads: Array, operands: Sequence[Array]) -> list[Array]:
    mask, votes = operands
    ayes = lane_sets(shape, threads[np.broadcast_to(votes, threads.shape)])[shape.warps[threads]] & mask
    if "ballot" in op.flags:
        return [ayes]
    if "any" in op.flags:
        return [ayes != 0]
    everyone = ayes == _members(shape, threads, mask)
    return [everyone if "all" in op.flags else everyone | (ayes == 0)]


def _match(op: Opcode, shape: BatchShape, threads: Array, operands: Sequence[Array]) -> list[Array]:
    mask, values = operands
    members = _members(shape, threads, mask)
    equal = _by_lane(shape, threads, values)[shape.warps[threads]] == values[:, None]
    peers = np.packbits(equal, axis=1, bitorder="little").view(np.uint32)[:, 0] & members
    return [peers] if "any" in op.flags else [np.where(peers == members, members, 0), peers == members]


def _reduce(op: Opcode, shape: BatchShape, threads: Array, operands: Sequence[Array]) -> list[Array]:
    mask, values = operands
    (name,) = op.flags - {"sync"}
    _, first, teams = np.unique(shape.warps[threads] << WARP | mask, return_index=True, return_inverse=True)
    values = np.broadcast_to(values, threads.shape)
    totals = values[first] if name in ("min", "max", "and") else np.zeros(first.size, values.dtype)
    _REDUCTIONS[name].at(totals, teams, values)
    return [totals[teams]]


def _only_wait(shape: BatchShape, threads: Array, operands: Sequence[Array]) -> list[Array]:
    return []


# The function, the types of the results (the second is optional), and those of the operands before the mask.
_WARP_PATTERNS = {
    "shfl.sync.{up,down,bfly,idx}.b32": (_shuffle, "b32 pred", "b32 s32 s32"),
    "vote.sync.{all,any,uni}.pred": (_vote, "pred", "pred"),
    "vote.sync.ballot.b32": (_vote, "b32", "pred"),
    "match.any.sync.{b32,b64}": (_match, "b32", "T"),
    "match.all.sync.{b32,b64}": (_match, "b32 pred", "T"),
    "redux.sync.{add,min,max}.{u32,s32}": (_reduce, "T", "T"),
    "redux.sync.{and,or,xor}.b32": (_reduce, "T", "T"),
}
WARP_FORMS = {spelling: form for pattern, form in _WARP_PATTERNS.items() for spelling in spellings(pattern)}
_WARP_OPCODES = {split_opcode(spelling): form for spelling, form in WARP_FORMS.items()}


def _synchronizing(
    site: Site, kind: object, exchange: Exchange, readers: list[Reader], writers: list[Writer]
) -> InstructionStep:
    site.ends_block()
    point = SyncPoint(kind, kind in ("barrier", "counting barrier"), exchange, writers, site.instruction, site.block)

    return lambda group: synchronize(group, point, [read(group) for read in readers])


@builds("shfl", "vote", "match", "redux")
def _warp_wide(site: Site) -> InstructionStep:
    op = site.opcode
    if op not in _WARP_OPCODES:
        raise site.unsupported()
    exchange, *signature = _WARP_OPCODES[op]
    results, types = (side.replace("T", op.type).split() for side in signature)
    destination, *sources, mask = site.expect(len(types) + 2)
    destinations = site.items(destination, len(results) if isinstance(destination, Several) else 1)
    readers = [site.reader(mask, "u32"), *map(site.reader, sources, types)]
    return _synchronizing(site, op, partial(exchange, op), readers, list(map(site.writer, destinations, results)))


def _elect(shape: BatchShape, threads: Array, operands: Sequence[Array]) -> list[Array]:
    members = _members(shape, threads, operands[0])
    leader = np.bitwise_count(~members & (members - 1)).astype(np.uint32)
    return [leader, leader == shape.lanes[threads]]


@builds("elect")
def _election(site: Site) -> InstructionStep:
    site.allow({"sync"})
    destinations, mask = site.expect(2)
    writers = list(map(site.writer, site.items(destinations, 2), ("b32", "pred")))
    return _synchronizing(site, "elect", _elect, [site.reader(mask, "u32")], writers)


@builds("activemask")
def _active_mask(site: Site) -> InstructionStep:
    write = site.writer(site.expect(1)[0], "b32")

    def step(group: Group) -> None:
        shape = group.batch.shape
        write(group, lane_sets(shape, group.threads)[shape.warps[group.threads]])

    return step


def _barrier_number(site: Site, operand: Operand) -> Reader:
    read = site.reader(operand, "u32")
    if isinstance(operand, int) and 0 <= operand < BARRIERS:
        return read

    def checked(group: Group) -> Array:
        numbers = read(group)
        if (numbers >= BARRIERS).any():
            raise Violation(f"barrier {numbers.max()} does not exist: a block has {BARRIERS}", int(numbers.argmax()))
        return numbers

    return checked


def _count_votes(shape: BatchShape, threads: Array, operands: Sequence[Array]) -> list[Array]:
    """For each thread, how many at its barrier voted yes, and how many voted."""
    slots = threads // shape.block_size * BARRIERS + operands[0]
    ayes = np.bincount(slots, np.broadcast_to(operands[2], threads.shape))
    return [(ayes.astype(np.int64) << 32 | np.bincount(slots))[slots]]


def _tally_writer(site: Site, destination: Operand) -> Writer:
    flags = site.opcode.flags
    write = site.writer(destination, "u32" if "popc" in flags else "pred")
    if "popc" in flags:
        return lambda group, tally: write(group, (tally >> 32).astype(np.uint32))
    if "and" in flags:
        return lambda group, tally: write(group, tally >> 32 == tally & 0xFFFFFFFF)
    return lambda group, tally: write(group, tally >> 32 != 0)


@builds("bar", "barrier")
def _barrier(site: Site) -> InstructionStep:
    flags = site.opcode.flags - {"cta", "aligned"}
    if flags == {"warp", "sync"}:
        return _synchronizing(site, "warp", _only_wait, [site.reader(site.expect(1)[0], "u32")], [])
    if flags == {"arrive"}:
        number = _barrier_number(site, site.expect(2)[0])
        return lambda group: arrive(group, number(group))
    if flags == {"sync"}:
        barrier, count = [*site.expect(1, 2), 0][:2]
        return _synchronizing(
            site, "barrier", _only_wait, [_barrier_number(site, barrier), site.reader(count, "u32")], []
        )
    if flags not in ({"red", "popc"}, {"red", "and"}, {"red", "or"}):
        raise site.unsupported("clusters" if "cluster" in flags else "")
    destination, barrier, *rest, vote = site.expect(3, 4)
    readers = [_barrier_number(site, barrier), site.reader([*rest, 0][0], "u32"), site.reader(vote, "pred")]
    return _synchronizing(site, "counting barrier", _count_votes, readers, [_tally_writer(site, destination)])
