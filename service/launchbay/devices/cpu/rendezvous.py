"""Holds threads at barriers and warp-wide instructions until the others that take part have come.

They may come from different places in the code. Threads that have ended are not waited for.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from launchbay.devices.base import Fault
from launchbay.devices.cpu.ptx.syntax import Array, Instruction
from launchbay.devices.cpu.special import Shape
from launchbay.devices.cpu.state import WARP, Block, Frame, Group, Writer

if TYPE_CHECKING:
    from launchbay.devices.cpu.batch import Batch

BARRIERS = 16
# From the batch's shape, the threads that meet and their operands, to their results.
Exchange = Callable[[Shape, Array, Sequence[Array]], Sequence[Array]]


@dataclass(eq=False, slots=True)
class Meeting:
    """An instruction that threads wait at.

    The first operand of a warp's is the member mask. A barrier's first two are its number and its count of threads,
    which is zero for the whole block.
    """

    kind: object  # threads meet those at instructions of an equal kind
    is_barrier: bool
    exchange: Exchange
    writers: list[Writer]
    instruction: Instruction
    block: Block


@dataclass(slots=True)
class _Party:
    meeting: Meeting
    frame: Frame
    lanes: Array
    threads: Array
    operands: list[Array]


def lane_sets(shape: Shape, threads: Array) -> Array:
    """For each warp of the batch, the mask of its lanes that are among `threads`."""
    sums = np.bincount(shape.warps[threads], shape.lane_bits[threads], shape.count * shape.warps_per_block)
    return sums.astype(np.uint32)


class Rendezvous:
    def __init__(self, batch: "Batch") -> None:
        self._batch = batch
        self._parties: dict[object, list[_Party]] = {}
        self._live_lanes: Array | None = None
        self._arrivals = np.zeros(batch.shape.count * BARRIERS, np.int64)  # of warps that did not wait
        self._arriving: dict[int, Array] = {}  # by barrier, the lanes of warps that have arrived only in part

    def forget_live_lanes(self) -> None:
        self._live_lanes = None

    def has_whole_warps(self, group: Group) -> bool:
        if group.size == self._batch.live:
            return True
        lanes = lane_sets(self._batch.shape, group.threads)
        return bool(((lanes == 0) | (lanes == self._alive())).all())

    def meet(self, group: Group, meeting: Meeting, operands: list[Array]) -> Block | None:
        batch = self._batch
        everyone = group.size == batch.live
        if meeting.is_barrier:
            at_once = everyone and operands[0].size == 1 and not operands[1].any()
        else:
            at_once = everyone or bool(self._warp_ready(group.threads, operands[0]).all())
        if at_once:
            results = meeting.exchange(batch.shape, group.threads, operands)
            for write, result in zip(meeting.writers, results, strict=False):
                write(group, result)
            return meeting.block.exits[0]
        group.save()
        party = _Party(meeting, group.frame, group.lanes, group.threads, [group.spread(value) for value in operands])
        self._parties.setdefault(meeting.kind, []).append(party)
        return None

    def arrive(self, group: Group, barrier: Array) -> None:
        """Count threads at a barrier that they do not wait at."""
        shape = self._batch.shape
        for number in np.unique(barrier).tolist():
            lanes = lane_sets(shape, group.threads[group.spread(barrier == number)]) | self._arriving.get(number, 0)
            whole = (lanes != 0) & (self._alive() & ~lanes == 0)
            self._arrivals[number::BARRIERS] += whole.reshape(shape.count, -1).sum(axis=1)
            self._arriving[number] = np.where(whole, 0, lanes)
        self._batch.run.changes += 1

    def release(self) -> bool:
        """Let all go on who can, and say whether there were any."""
        released = False
        for kind, parties in list(self._parties.items()):
            meeting = parties[0].meeting
            threads = np.concatenate([party.threads for party in parties])
            operands = [np.concatenate(values) for values in zip(*(party.operands for party in parties), strict=True)]
            if meeting.is_barrier:
                ready = self._barrier_ready(threads, operands[0], operands[1])
            else:
                ready = self._warp_ready(threads, operands[0])
            if not ready.any():
                continue
            released = True
            results = meeting.exchange(self._batch.shape, threads[ready], [value[ready] for value in operands])
            self._parties[kind] = self._resume(parties, ready, results)
            if not self._parties[kind]:
                del self._parties[kind]
        return released

    def _resume(self, parties: list[_Party], ready: Array, results: Sequence[Array]) -> list[_Party]:
        """Hand out the results, and return who is left."""
        left = []
        start = done = 0
        for party in parties:
            going = ready[start : start + party.lanes.size]
            start += party.lanes.size
            count = int(np.count_nonzero(going))
            if count:
                group = party.frame.group(party.lanes[going])
                group.written |= party.meeting.block.writes
                for write, result in zip(party.meeting.writers, results, strict=False):
                    write(group, result[done : done + count])
                self._batch.suspend(group, party.meeting.block.exits[0])
                done += count
            if count < party.lanes.size:
                stay = ~going
                operands = [value[stay] for value in party.operands]
                left.append(_Party(party.meeting, party.frame, party.lanes[stay], party.threads[stay], operands))
        return left

    def _alive(self) -> Array:
        if self._live_lanes is None:
            self._live_lanes = lane_sets(self._batch.shape, np.flatnonzero(self._batch.alive))
        return self._live_lanes

    def _warp_ready(self, threads: Array, masks: Array) -> Array:
        """Whether each thread has all the live members of its mask here, with the same mask."""
        shape = self._batch.shape
        warps = shape.warps[threads]
        if masks.size == 1 or (masks == masks[0]).all():
            present = lane_sets(shape, threads)[warps]
        else:
            _, teams = np.unique(warps << WARP | masks, return_inverse=True)
            present = np.bincount(teams, shape.lane_bits[threads]).astype(np.uint32)[teams]
        return np.equal(masks & self._alive()[warps] & ~present, 0)

    def _whole_warps(self, threads: Array, barriers: Array) -> Array:
        """For each barrier of each block, how many warps have all their live lanes among `threads`."""
        shape = self._batch.shape
        alive = self._alive().reshape(shape.count, shape.warps_per_block)
        counts = np.zeros((shape.count, BARRIERS), np.int64)
        for barrier in np.flatnonzero(np.bincount(barriers)):
            present = lane_sets(shape, threads[barriers == barrier]).reshape(alive.shape)
            counts[:, barrier] = ((present == alive) & (alive != 0)).sum(axis=1)
        return counts.reshape(-1)

    def _barrier_ready(self, threads: Array, barriers: Array, counts: Array) -> Array:
        shape = self._batch.shape
        blocks = threads // shape.block_size
        slots = blocks * BARRIERS + barriers
        live_warps = np.count_nonzero(self._alive().reshape(shape.count, -1), axis=1)[blocks]
        needed = np.where(counts == 0, live_warps, counts // WARP)
        waiting = self._whole_warps(threads, barriers)[slots]
        ready: Array = (waiting > 0) & (waiting + self._arrivals[slots] >= needed)
        if counts.any():
            warps = shape.warps[threads]
            ready &= lane_sets(shape, threads)[warps] == self._alive()[warps]
        self._arrivals[slots[ready]] -= np.maximum(needed - waiting, 0)[ready]
        return ready

    def deadlock(self) -> Fault:
        party = min((parties[0] for parties in self._parties.values()), key=lambda party: party.meeting.is_barrier)
        others = "its block's other threads" if party.meeting.is_barrier else "the other threads of its member mask"
        instruction = party.meeting.instruction
        message = f"deadlock: a thread waits at {instruction.opcode} for {others}, which wait elsewhere"
        return self._batch.fault(message, party.frame, int(party.threads[0]), instruction)
