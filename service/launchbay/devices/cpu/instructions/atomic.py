"""Atomic operations. Threads that share an address take their turns in order."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from launchbay.devices.cpu.access import locate
from launchbay.devices.cpu.checking import before_read, signalling
from launchbay.devices.cpu.checks.stamps import Accessor
from launchbay.devices.cpu.instructions.floating import add
from launchbay.devices.cpu.instructions.floats import propagate
from launchbay.devices.cpu.instructions.movement import CACHE_HINTS, ORDERS, SCOPES, VECTORS
from launchbay.devices.cpu.instructions.table import builds, spellings
from launchbay.devices.cpu.ptx.syntax import BITS, DTYPES, Array
from launchbay.devices.cpu.site import Site, split_opcode
from launchbay.devices.cpu.state import Group, InstructionStep, Violation

# Up to this many threads on one address are served a turn at a time, together with those on other addresses.
_FEW = 24
_IGNORED = SCOPES | ORDERS | CACHE_HINTS | {"global", "shared", *VECTORS}


class Update(NamedTuple):
    apply: Callable[..., Array]  # from what memory holds and the operands, to what it holds next
    # For many threads on one address: what it holds at first and after each. This is only a guess, which is checked.
    chain: Callable[..., Array] | None = None


def _accumulating(function: np.ufunc, apply: Callable[..., Array] | None = None) -> Update:
    def chain(first: Array, values: Array) -> Array:
        return function.accumulate(np.concatenate([first, values]), dtype=values.dtype)

    return Update(apply or function, chain)


def _float_sum(spelling: str) -> Callable[[Array, Array], Array]:
    opcode = split_opcode(spelling)
    return lambda old, value: add(opcode, old, value)


def _double_sum(old: Array, value: Array) -> Array:
    return np.where(np.isnan(value), value, np.where(np.isnan(old), old, propagate(old + value, [])))


def _swap(old: Array, expected: Array, value: Array) -> Array:
    return np.where(old == expected, value, old)


def _swap_chain(first: Array, expected: Array, values: Array) -> Array:
    held = np.empty(values.size + 1, values.dtype)
    position, current = 0, first[0]
    while (matches := expected[position:] == current).any():
        winner = position + int(matches.argmax())
        held[position : winner + 1] = current
        position, current = winner + 1, values[winner]
        if current == expected[winner] and (values[position:] == current).all():
            break
    held[position:] = current
    return held


def _count_chain(direction: int) -> Callable[[Array, Array], Array]:
    def chain(first: Array, limits: Array) -> Array:
        counts = first + direction * np.arange(limits.size + 1)
        return (counts % (int(limits[0]) + 1)).astype(np.uint32)

    return chain


_UPDATES = {
    "add.{u32,s32,u64}": _accumulating(np.add),
    "min.{u32,s32,u64,s64}": _accumulating(np.minimum),
    "max.{u32,s32,u64,s64}": _accumulating(np.maximum),
    "and.{b32,b64}": _accumulating(np.bitwise_and),
    "or.{b32,b64}": _accumulating(np.bitwise_or),
    "xor.{b32,b64}": _accumulating(np.bitwise_xor),
    "inc.u32": Update(lambda old, limit: np.where(old >= limit, 0, old + 1), _count_chain(1)),
    "dec.u32": Update(lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1), _count_chain(-1)),
    "exch.{b32,b64}": Update(lambda old, value: value, lambda first, values: np.concatenate([first, values])),
    "cas.{b16,b32,b64}": Update(_swap, _swap_chain),
    **{f"add.{type}": _accumulating(np.add, _float_sum(f"add.{type}")) for type in ("f32", "f64")},
    **{f"add.noftz.{type}": Update(_float_sum(f"add.{type}")) for type in ("f16", "f16x2", "bf16", "bf16x2")},
}
UPDATES = {spelling: update for pattern, update in _UPDATES.items() for spelling in spellings(pattern)}
_BY_OPCODE = {(op.flags, op.types): UPDATES[name] for name in UPDATES for op in [split_opcode(f"atom.{name}")]}
# Global memory has adders of its own. They flush float32 subnormals, and pass a float64 NaN on unchanged.
_IN_GLOBAL_MEMORY = {
    UPDATES["add.f32"]: _accumulating(np.add, _float_sum("add.ftz.f32")),
    UPDATES["add.f64"]: _accumulating(np.add, _double_sum),
}


@builds("atom", "red")
def _atomic(site: Site) -> InstructionStep:
    op = site.opcode
    length = max((VECTORS.get(flag, 1) for flag in op.flags), default=1)
    update = _BY_OPCODE.get((op.flags - _IGNORED, op.types))
    if update is None:
        raise site.unsupported()
    returns, count = op.name == "atom", 2 if "cas" in op.flags else 1
    operands = site.expect(returns + 1 + count + ("L2::cache_hint" in op.flags))
    space, address = site.address(operands[returns], op.space)
    sources = [site.items(operand, length) for operand in operands[returns + 1 :][:count]]
    readers = [[site.reader(item, op.type) for item in items] for items in zip(*sources, strict=True)]
    writers = [site.writer(item, op.type) for item in site.items(operands[0], length)] if returns else []
    width, by = DTYPES[op.type].itemsize, site.accessor()
    if returns:
        site.polls()
    if "cas" in op.flags:
        site.routine.features.add("cas")

    def step(group: Group) -> None:
        start = address(group)
        if length > 1:  # each element is atomic by itself, but the vector must be aligned and in bounds as a whole
            locate(group, space, start, length * width, "write")
        found = [
            modify(group, space, start + place * width, update, [read(group) for read in element], by)
            for place, element in enumerate(readers)
        ]
        for write, old in zip(writers, found, strict=False):
            write(group, old)

    return signalling(step, by, sends=True, receives=returns)


def modify(group: Group, space: str, address: Array, update: Update, operands: Sequence[Array], by: Accessor) -> Array:
    """Apply an update for each thread, and return what each one found."""
    dtype = operands[0].dtype
    found = np.empty(group.size, dtype)
    for members, cells, index, where, checked in locate(group, space, address, dtype.itemsize, "write", by):
        if where == "local":
            raise Violation("atomic operation on local memory", 0 if members is None else int(members[0]))
        chosen = slice(None) if members is None else members
        values = [group.spread(operand)[chosen] for operand in operands]
        index = index if index.size == values[0].size else index.repeat(values[0].size)
        if checked:
            before_read(group.batch, checked)
        before = cells.take(index)
        own = _IN_GLOBAL_MEMORY.get(update, update) if where == "global" else update
        found[chosen] = _in_turn(cells.view(dtype), index, own, values)
        after = cells.take(index)
        if checked and group.batch.checker:
            group.batch.checker.write(checked, before, after)
        group.batch.grid.changes += bool((after != before).any())
    return found


def _in_turn(cells: Array, index: Array, update: Update, operands: list[Array]) -> Array:
    order = np.argsort(index, kind="stable")
    index, operands = index[order], [operand[order] for operand in operands]
    starts = np.flatnonzero(np.concatenate([[True], index[1:] != index[:-1]]))
    ends = np.append(starts[1:], index.size)
    found = np.empty(index.size, cells.dtype)

    # A long queue is worth a chain of its own only if there are not too many such queues.
    long = ends - starts > _FEW
    if update.chain and 0 < np.count_nonzero(long) < 2 * (ends - starts).max():
        for queue in np.flatnonzero(long):
            start, end = starts[queue], ends[queue]
            values = [operand[start:end] for operand in operands]
            first = cells[index[start : start + 1]]
            held = update.chain(first, *values)
            if _same(held[:1], first) and _same(update.apply(held[:-1], *values), held[1:]):
                found[order[start:end]], cells[index[start]] = held[:-1], held[-1]
                starts[queue] = end

    while (pending := starts < ends).any():
        starts, ends = starts[pending], ends[pending]
        places = index[starts]
        old = found[order[starts]] = cells[places]
        cells[places] = update.apply(old, *(operand[starts] for operand in operands))
        starts += 1
    return found


def _same(a: Array, b: Array) -> bool:
    return bool((a.view(BITS[a.itemsize]) == b.view(BITS[b.itemsize])).all())
