"""A stamp records an access in 63 bits. From the top they hold its warp, time, lane, strength and place in the code."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array, Instruction

CallPath = tuple[Instruction, ...]  # an instruction, then the calls that led to it

PATHS = 1 << 20
_STRENGTH, _LANE, _TIME, _WARP = 20, 23, 28, 58
IN_FLIGHT = (1 << _WARP - _TIME) - 1  # the time of an asynchronous copy until it has been waited for
THREAD_BITS = 31 << _WARP | 31 << _LANE
STORED = 4 << _STRENGTH  # marks a store that left the value as it was


class Strength(IntEnum):
    PLAIN = 0
    VOLATILE = 1
    ATOMIC = 2  # loads and stores with a memory order too


class Accessor(NamedTuple):
    """An instruction that accesses memory."""

    instruction: Instruction
    strength: Strength = Strength.PLAIN
    is_copy: bool = False  # an asynchronous one
    is_speculative: bool = False  # a load whose races are looked for where its value is kept
    only_copies: bool = False  # a load whose value is only stored


class SharedAccess(NamedTuple):
    path: CallPath
    by: Accessor
    threads: Array  # positions in the batch
    positions: Array  # for each thread, in the batch's shared memory, in units of `width` from `first`
    first: int
    width: int
    start: int  # with `end`, a range of offsets that holds every thread's bytes in its own block
    end: int


def thread_bits(ranks: Array) -> Array:
    wide = ranks.astype(np.int64)
    return wide >> 5 << _WARP | (wide & 31) << _LANE


def shared_bits(time: int, strength: Strength, path: int) -> int:
    """The part of a stamp that all threads of an access have in common."""
    return time << _TIME | strength << _STRENGTH | path


def with_time(stamps: Array, time: int) -> Array:
    return stamps & ~(IN_FLIGHT << _TIME) | time << _TIME


def warp_of(stamps: Array) -> Array:
    return stamps >> _WARP


def rank_of(stamps: Array) -> Array:
    return warp_of(stamps) << 5 | stamps >> _LANE & 31


def time_of(stamps: Array) -> Array:
    return stamps >> _TIME & IN_FLIGHT


def strength_of(stamps: Array) -> Array:
    return stamps >> _STRENGTH & 3
