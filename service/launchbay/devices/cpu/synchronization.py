"""Holds threads at barriers and warp-wide instructions until the others that take part have come.

They may come from different places in the code. Threads that have ended are not waited for.
"""

from collections.abc import Sequence

import numpy as np

from launchbay.devices.cpu.checking import meet_at_barriers, meet_in_warps
from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.shape import WARP, lane_sets
from launchbay.devices.cpu.state import BARRIERS, BasicBlock, Batch, Group, SyncPoint, WaitingThreads

# A loop that reads what others write gives way when memory stops changing, and after this many turns in any case.
_MAX_TURNS = 1024


def poll(group: Group, header: BasicBlock) -> BasicBlock | None:
    """Start another turn of a loop that may be waiting for other threads, unless it is time to let them run."""
    batch, polls = group.batch, group.batch.polls
    if "polls" not in batch.grid.layout.features:
        return header
    if header not in polls.long_waits:
        # Giving way would let the rest of a warp run ahead for good, which a GPU does only to end a long wait.
        polls.turns_apart = 0 if _has_whole_warps(group) else polls.turns_apart + 1
        if polls.turns_apart > _MAX_TURNS:
            polls.long_waits.add(header)
            polls.turns_apart = 0
        elif polls.turns_apart:
            return header
    polls.turns += 1
    if polls.turns % _MAX_TURNS == 0:
        polls.preempted = True
    elif polls.changes_seen != batch.grid.changes:
        polls.changes_seen = batch.grid.changes
        return header
    group.save()
    batch.polling.append((group.frame, group.lanes, header))
    return None


def _has_whole_warps(group: Group) -> bool:
    if group.size == group.batch.live:
        return True
    lanes = lane_sets(group.batch.shape, group.threads)
    return bool(((lanes == 0) | (lanes == group.batch.live_lanes())).all())


def synchronize(group: Group, point: SyncPoint, operands: list[Array]) -> BasicBlock | None:
    batch = group.batch
    everyone = group.size == batch.live
    if point.is_barrier:
        at_once = everyone and operands[0].size == 1 and not operands[1].any()
    else:
        at_once = everyone or bool(_warp_ready(batch, group.threads, operands[0]).all())
    if at_once:
        if batch.checker is not None and point.is_barrier:
            batch.checker.pass_barrier(None)
        else:
            meet_in_warps(batch, group.threads)
        results = point.exchange(batch.shape, group.threads, operands)
        for write, result in zip(point.writers, results, strict=False):
            write(group, result)
        return point.block.exits[0]
    group.save()
    waiter = WaitingThreads(point, group.frame, group.lanes, group.threads, [group.spread(value) for value in operands])
    batch.waiting.setdefault(point.kind, []).append(waiter)
    return None


def arrive(group: Group, barrier: Array) -> None:
    """Count threads at a barrier that they do not wait at."""
    batch = group.batch
    shape = batch.shape
    for number in np.unique(barrier).tolist():
        lanes = lane_sets(shape, group.threads[group.spread(barrier == number)]) | batch.arriving.get(number, 0)
        whole = (lanes != 0) & (batch.live_lanes() & ~lanes == 0)
        batch.arrivals[number::BARRIERS] += whole.reshape(shape.count, -1).sum(axis=1)
        batch.arriving[number] = np.where(whole, 0, lanes)
        if batch.checker is not None:
            batch.checker.order.send(number, group.threads[group.spread(barrier == number)])
    batch.grid.changes += 1


def release(batch: Batch) -> bool:
    """Let all go on who can, and say whether there were any."""
    released = False
    for kind, waiters in list(batch.waiting.items()):
        point = waiters[0].point
        threads = np.concatenate([waiter.threads for waiter in waiters])
        operands = [np.concatenate(values) for values in zip(*(waiter.operands for waiter in waiters), strict=True)]
        if point.is_barrier:
            ready = _barrier_ready(batch, threads, operands[0], operands[1])
        else:
            ready = _warp_ready(batch, threads, operands[0])
        if not ready.any():
            continue
        released = True
        if batch.checker is not None and point.is_barrier:
            meet_at_barriers(batch, batch.checker, threads[ready], operands[0][ready], operands[1][ready])
        else:
            meet_in_warps(batch, threads[ready])
        results = point.exchange(batch.shape, threads[ready], [value[ready] for value in operands])
        batch.waiting[kind] = _resume(batch, waiters, ready, results)
        if not batch.waiting[kind]:
            del batch.waiting[kind]
    return released


def _resume(
    batch: Batch, waiters: list[WaitingThreads], ready: Array, results: Sequence[Array]
) -> list[WaitingThreads]:
    """Hand out the results, and return who is left."""
    left = []
    start = done = 0
    for waiter in waiters:
        going = ready[start : start + waiter.lanes.size]
        start += waiter.lanes.size
        count = int(np.count_nonzero(going))
        if count:
            group = waiter.frame.group(waiter.lanes[going])
            group.written |= waiter.point.block.writes
            for write, result in zip(waiter.point.writers, results, strict=False):
                write(group, result[done : done + count])
            batch.suspend(group, waiter.point.block.exits[0])
            done += count
        if count < waiter.lanes.size:
            stay = ~going
            operands = [value[stay] for value in waiter.operands]
            left.append(WaitingThreads(waiter.point, waiter.frame, waiter.lanes[stay], waiter.threads[stay], operands))
    return left


def _warp_ready(batch: Batch, threads: Array, masks: Array) -> Array:
    """Whether each thread has all the live members of its mask here, with the same mask."""
    shape = batch.shape
    warps = shape.warps[threads]
    if masks.size == 1 or (masks == masks[0]).all():
        present = lane_sets(shape, threads)[warps]
    else:
        _, teams = np.unique(warps << WARP | masks, return_inverse=True)
        present = np.bincount(teams, shape.lane_bits[threads]).astype(np.uint32)[teams]
    return np.equal(masks & batch.live_lanes()[warps] & ~present, 0)


def _whole_warps(batch: Batch, threads: Array, barriers: Array) -> Array:
    """For each barrier of each block, how many warps have all their live lanes among `threads`."""
    shape = batch.shape
    alive = batch.live_lanes().reshape(shape.count, shape.warps_per_block)
    counts = np.zeros((shape.count, BARRIERS), np.int64)
    for barrier in np.flatnonzero(np.bincount(barriers)):
        present = lane_sets(shape, threads[barriers == barrier]).reshape(alive.shape)
        counts[:, barrier] = ((present == alive) & (alive != 0)).sum(axis=1)
    return counts.reshape(-1)


def _barrier_ready(batch: Batch, threads: Array, barriers: Array, counts: Array) -> Array:
    shape = batch.shape
    blocks = threads // shape.block_size
    slots = blocks * BARRIERS + barriers
    live_warps = np.count_nonzero(batch.live_lanes().reshape(shape.count, -1), axis=1)[blocks]
    needed = np.where(counts == 0, live_warps, counts // WARP)
    waiting = _whole_warps(batch, threads, barriers)[slots]
    ready: Array = (waiting > 0) & (waiting + batch.arrivals[slots] >= needed)
    if counts.any():
        warps = shape.warps[threads]
        ready &= lane_sets(shape, threads)[warps] == batch.live_lanes()[warps]
    batch.arrivals[slots[ready]] -= np.maximum(needed - waiting, 0)[ready]
    return ready
