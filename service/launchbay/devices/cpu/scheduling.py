"""Runs a launch's grid in batches of whole blocks.

In a batch, the threads at the earliest basic block of the deepest call run first, all together, until they diverge,
catch up with others or have to wait.
"""

import math
from typing import NamedTuple

import numpy as np

from launchbay.devices.base import Fault, Launch
from launchbay.devices.cpu.checking import race_fault
from launchbay.devices.cpu.checks.races import BYTES_PER_BYTE, Race
from launchbay.devices.cpu.grid import Grid
from launchbay.devices.cpu.locations import place_of
from launchbay.devices.cpu.ptx.syntax import Array, Instruction
from launchbay.devices.cpu.state import BasicBlock, Batch, Frame, Group, LinkedKernel, Violation
from launchbay.devices.cpu.synchronization import release
from launchbay.protocol.errors import InvalidLaunch

# Enough to spread the cost of each NumPy call, and few enough for the values to stay in the cache.
_BATCH_THREADS = 16384
# A compare-and-swap loop takes a turn for each thread that contends, and each turn costs as much as the batch is big.
_CONTENDED_BATCH_THREADS = 2048
_BATCH_BYTES = 256 << 20
_RESIDENT_THREADS = 1 << 18
_RESIDENT_BYTES = 512 << 20
_MAX_THREAD_BYTES = 512 * 1024  # CUDA's limit on local memory
_THREAD_OVERHEAD = 256


class Batches(NamedTuple):
    blocks: int  # in each
    resident: int  # how many may be under way at once
    stack_bytes: int  # the most that a thread's registers and local memory may take


def plan_batches(kernel: LinkedKernel, launch: Launch) -> Batches:
    entry, layout = kernel.entry, kernel.layout
    needed = entry.register_bytes + entry.function.frame_bytes
    if needed > _MAX_THREAD_BYTES:
        raise InvalidLaunch(
            f"each thread needs {needed} bytes of local memory and registers, but has at most {_MAX_THREAD_BYTES}"
        )
    threads, thread_bytes = math.prod(launch.block), min(layout.thread_bytes, _MAX_THREAD_BYTES)
    shared_bytes = (layout.dynamic_shared_offset + launch.shared_bytes) * (1 + BYTES_PER_BYTE)
    block_bytes = threads * (thread_bytes + _THREAD_OVERHEAD) + shared_bytes
    most_threads = _CONTENDED_BATCH_THREADS if "cas" in layout.features else _BATCH_THREADS
    blocks = max(1, min(most_threads // threads, _BATCH_BYTES // block_bytes))
    resident = max(1, min(_RESIDENT_THREADS // threads, _RESIDENT_BYTES // block_bytes) // blocks)
    if launch.cooperative and math.prod(launch.grid) > blocks * resident:
        raise InvalidLaunch(
            f"grid has {math.prod(launch.grid)} blocks, but a cooperative launch of this kernel on the CPU device "
            f"has at most {blocks * resident}. Use a smaller grid."
        )
    share = _RESIDENT_BYTES // (threads * min(blocks * resident, math.prod(launch.grid)))
    return Batches(blocks, resident, min(max(thread_bytes, share), _MAX_THREAD_BYTES))


@np.errstate(all="ignore")
def run_grid(grid: Grid, kernel: LinkedKernel, batches: Batches) -> None:
    """Run the batches in turn. When all that have started seem to wait for later blocks, start another."""
    total = math.prod(grid.launch.grid)
    started = 0
    resident: list[Batch] = []
    long_waits: set[BasicBlock] = set()
    stalled = False
    try:
        while resident or started < total:
            if started < total and (not resident or (stalled and len(resident) < batches.resident)):
                count = min(batches.blocks, total - started)
                resident.append(Batch(grid, kernel, started, count, batches.stack_bytes, long_waits))
                started += count
            before = grid.changes
            resident = [batch for batch in resident if not _advance(batch)]
            stalled = grid.changes == before or any(batch.polls.preempted for batch in resident)
    finally:
        for batch in resident:
            batch.close()


def _advance(batch: Batch) -> bool:
    """Run until every thread has ended, which returns True, or until only polling loops could go on."""
    batch.polls.preempted, batch.polls.changes_seen = False, -1
    polling, batch.polling = batch.polling, []
    for frame, lanes, block in polling:
        batch.queue(frame, lanes, block)
    while batch.ready or release(batch):
        frame = max(batch.ready, key=lambda frame: frame.depth)
        order = min(frame.waiting)
        parts = frame.waiting.pop(order)
        if not frame.waiting:
            del batch.ready[frame]
        lanes = parts[0] if len(parts) == 1 else _merge(parts, frame.whole.lanes)
        _execute(frame.group(lanes), frame.routine.blocks[order])
    if batch.live and not batch.polling:
        raise _deadlock(batch)
    if batch.live:
        return False
    batch.close()
    return True


def _execute(group: Group, block: BasicBlock) -> None:
    waiting = group.frame.waiting
    following: BasicBlock | None = None
    while True:
        group.written |= block.writes
        try:
            for step in block.steps:
                following = step(group)
        except Violation as violation:
            thread = int(group.threads[violation.member])
            raise _fault(violation, group.frame, thread, block.sources[step]) from None
        except Race as race:
            raise race_fault(race, group.frame, block.sources[step]) from None
        if following is None:
            return
        if waiting and min(waiting) <= following.order:
            group.batch.suspend(group, following)
            return
        block = following


def _deadlock(batch: Batch) -> Fault:
    waiter = min((waiters[0] for waiters in batch.waiting.values()), key=lambda waiter: waiter.point.is_barrier)
    others = "its block's other threads" if waiter.point.is_barrier else "the other threads of its member mask"
    instruction = waiter.point.instruction
    message = f"deadlock: a thread waits at {instruction.opcode} for {others}, which wait elsewhere"
    return _fault(Violation(message, kind="barrier"), waiter.frame, int(waiter.threads[0]), instruction)


def _fault(violation: Violation, frame: Frame, thread: int, at: Instruction) -> Fault:
    place = place_of(frame.batch, thread, (at, *frame.calls))
    return Fault(violation.message, False, violation.address, *place, violation.kind)


def _merge(parts: list[Array], everyone: Array) -> Array:
    if sum(part.size for part in parts) == everyone.size:
        return everyone
    return np.sort(np.concatenate(parts), kind="stable")
