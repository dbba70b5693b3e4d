"""Tells the checks of shared memory what running threads do, and puts their findings into words."""

import numpy as np

from launchbay.devices.base import Fault
from launchbay.devices.cpu.checks.bounds import OFFSET_MASK
from launchbay.devices.cpu.checks.races import Race, RaceChecker
from launchbay.devices.cpu.checks.stamps import Accessor, SharedAccess, Strength
from launchbay.devices.cpu.locations import line_of, place_of
from launchbay.devices.cpu.memory import Region
from launchbay.devices.cpu.ptx.syntax import Array, Instruction
from launchbay.devices.cpu.shape import WARP
from launchbay.devices.cpu.state import Batch, Frame, Group, InstructionStep

_FLAGS = "flags"  # the one channel of all atomics and volatile accesses
_ACTIONS = {"read": "read", "write": "written"}


def before_read(batch: Batch, access: SharedAccess) -> None:
    checker, trial = batch.checker, batch.grid.trial
    assert checker is not None and trial is not None
    unwritten = checker.read(access)
    if unwritten is None:
        return
    if access.by.only_copies and (padding := unwritten & checker.may_be_padding(access, _struct_span(access))).any():
        checker.fill(access, padding, 0)
        unwritten &= ~padding
        if not unwritten.any():
            return
    line = line_of(batch.kernel.files, access.path)
    if trial.fill is not None:
        checker.fill(access, unwritten, trial.fill if line in trial.lines else 0)
    elif line not in trial.first_reads:
        thread, offset = checker.fill(access, unwritten, 0)
        trial.first_reads[line] = place_of(batch, thread, access.path), batch.grid.shared_arrays.describe(offset)


def _struct_span(access: SharedAccess) -> int:
    """A struct's padding is copied in one load with a member, or else as bytes, from a word that has a member."""
    return max(access.width, 8) if access.by.instruction.opcode.endswith(".u8") else access.width


def before_global_write(
    group: Group, threads: Array, by: Accessor | None, region: Region, offset: Array, width: int
) -> None:
    """`offset` counts from the region's first address that is aligned to `width`."""
    trial, skipped = group.batch.grid.trial, -region.start % width
    assert trial is not None
    trial.originals.keep(region, offset + skipped, width)
    if by and trial.watched and trial.watched[0] is region:
        hits = np.flatnonzero(offset == (trial.watched[1] - skipped) // width * width % (1 << 64))
        if hits.size:
            trial.last_store = place_of(group.batch, int(threads[hits[-1]]), (by.instruction, *group.frame.calls))


def signalling(step: InstructionStep, by: Accessor, *, sends: bool = False, receives: bool = False) -> InstructionStep:
    """A step that also orders its threads with others, if it is a volatile or atomic access that may be a signal."""

    def signal(group: Group) -> None:
        step(group)
        checker = group.batch.checker
        if checker is not None and checker.signals:
            if sends:
                checker.order.send(_FLAGS, group.threads)
            if receives:
                checker.order.receive(_FLAGS, group.threads)

    return step if by.strength == Strength.PLAIN else signal


def commit_copies(group: Group) -> None:
    if checker := group.batch.checker:
        checker.copies.commit(group.threads)


def wait_for_copies(groups_left: int, group: Group) -> None:
    if checker := group.batch.checker:
        checker.finish(checker.copies.wait(group.threads, groups_left))


def use_memory_barriers(group: Group, addresses: Array, chosen: Array | None = None) -> None:
    """The threads arrive at mbarriers. Or, with `chosen`, those find that a phase is complete."""
    if checker := group.batch.checker:
        offsets = addresses & OFFSET_MASK
        for offset in np.unique(offsets).tolist():
            there = group.spread(offsets == offset)
            if chosen is None:
                checker.order.send(("mbarrier", offset), group.threads[there])
            else:
                checker.order.receive(("mbarrier", offset), group.threads[there & chosen])


def meet_in_warps(batch: Batch, threads: Array) -> None:
    if batch.checker is not None:
        batch.checker.order.meet_in_warps(threads)


def meet_at_barriers(batch: Batch, checker: RaceChecker, threads: Array, numbers: Array, counts: Array) -> None:
    blocks = threads // batch.shape.block_size
    whole = (counts == 0) | (counts >= batch.shape.block_size) & (np.bincount(blocks)[blocks] == batch.shape.block_size)
    if whole.all() and threads.size == batch.live:
        checker.pass_barrier(None)
    elif whole.any():
        checker.pass_barrier(np.unique(blocks[whole]))
    for number in np.unique(numbers[~whole]).tolist():
        checker.order.send(number, threads[numbers == number])
        checker.order.receive(number, threads[numbers == number])


def race_fault(race: Race, frame: Frame, at: Instruction) -> Fault:
    batch = frame.batch
    place = place_of(batch, race.thread, (at, *frame.calls))
    other = place_of(batch, race.thread - race.thread % batch.shape.block_size + race.other_rank, race.other_path)
    what, action = batch.grid.shared_arrays.describe(race.offset), _ACTIONS[race.action]
    if race.other_action == "copy":
        how = f"is copied asynchronously {other.describe(place)}, and {action} before that thread has waited for it"
    else:
        in_one_warp = race.other_rank // WARP == race.thread % batch.shape.block_size // WARP
        missing = "barrier or __syncwarp()" if in_one_warp else "barrier"
        how = f"is {_ACTIONS[race.other_action]} {other.describe(place)}, and {action} with no {missing} between"
    return Fault(f"race in shared memory: {what} {how}", False, None, *place, "race", other)
