"""Barriers in shared memory (mbarrier), and the asynchronous copies that can signal them.

A barrier's 64 bits hold the arrivals that its phase still needs, those that each phase needs, and the phase.
"""

import numpy as np

from launchbay.devices.cpu.access import load, store
from launchbay.devices.cpu.checking import use_memory_barriers, wait_for_copies
from launchbay.devices.cpu.checks.stamps import Accessor, Strength
from launchbay.devices.cpu.instructions.atomic import Update, modify
from launchbay.devices.cpu.instructions.movement import ORDERS, SCOPES, copy_async, nothing
from launchbay.devices.cpu.instructions.table import builds
from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import Group, InstructionStep

_EXPECTED, _PHASE = 20, 63
_COUNT = (1 << _EXPECTED) - 1


def _arrival(state: Array, count: Array, dropped: Array) -> Array:
    state = state - count - (dropped << _EXPECTED)
    next_phase: Array = state + (state >> _EXPECTED & _COUNT) + (1 << _PHASE)
    return np.where(state & _COUNT == 0, next_phase, state)


def _arrivals(first: Array, counts: Array, dropped: Array) -> Array:
    """Right if at most the last arrival completes the phase."""
    states: Array = first - np.concatenate([np.zeros(1, np.uint64), np.cumsum(counts + (dropped << _EXPECTED))])
    states[-1:] = _arrival(states[-2:-1], counts[-1:], dropped[-1:])
    return states


_ARRIVE = Update(_arrival, _arrivals)


@builds("mbarrier")
def _memory_barrier(site: Site) -> InstructionStep:
    flags = site.opcode.flags - SCOPES - ORDERS - {"shared", "noComplete"}
    if flags == {"inval"}:
        return nothing(site)
    if flags == {"init"}:
        target, arrivals = site.expect(2)
        (space, address), count = site.address(target, site.opcode.space), site.reader(arrivals, "u32")
        both, by = np.uint64(1 | 1 << _EXPECTED), Accessor(site.instruction)
        return lambda group: store(group, space, address(group), count(group) * both, by)
    if flags == {"pending_count"}:
        destination, source = site.expect(2)
        write, state = site.writer(destination, "u32"), site.reader(source, "u64")
        return lambda group: write(group, (state(group) & _COUNT).astype(np.uint32))
    if flags in ({"arrive"}, {"arrive_drop"}):
        return _arrive(site, drops="arrive_drop" in flags)
    if flags - {"parity"} in ({"test_wait"}, {"try_wait"}):
        return _test(site, by_parity="parity" in flags)
    raise site.unsupported()


def _arrive(site: Site, drops: bool) -> InstructionStep:
    destination, target, arrivals = [*site.expect(2, 3), 1][:3]
    space, address = site.address(target, site.opcode.space)
    read, write = site.reader(arrivals, "u32"), site.writer(destination, "b64")
    by = site.accessor()

    def arrive(group: Group) -> None:
        count = read(group).astype(np.uint64)
        addresses = address(group)
        write(group, modify(group, space, addresses, _ARRIVE, [count, count * drops], by))
        use_memory_barriers(group, addresses)

    return arrive


def _test(site: Site, by_parity: bool) -> InstructionStep:
    destination, target, token = site.expect(3, 4)[:3]
    space, address = site.address(target, site.opcode.space)
    read, write = site.reader(token, "u32" if by_parity else "u64"), site.writer(destination, "pred")
    site.polls()
    by = site.accessor()

    def test(group: Group) -> None:
        awaited = read(group) & 1 if by_parity else read(group) >> _PHASE
        addresses = address(group)
        complete = load(group, space, addresses, 8, by) >> _PHASE != awaited
        write(group, complete)
        use_memory_barriers(group, addresses, complete)

    return test


@builds("cp")
def _copy(site: Site) -> InstructionStep:
    if "mbarrier" not in site.opcode.flags:
        return copy_async(site)
    site.allow({"async", "mbarrier", "arrive", "noinc", "shared"}, types=1)
    space, address = site.address(site.expect(1)[0], site.opcode.space)
    by = Accessor(site.instruction, Strength.ATOMIC)

    def arrive(group: Group) -> None:
        addresses = address(group)
        wait_for_copies(-1, group)
        # Without noinc it adds an arrival to wait for, which the finished copies make at once.
        if "noinc" in site.opcode.flags:
            modify(group, space, addresses, _ARRIVE, [np.ones(1, np.uint64), np.zeros(1, np.uint64)], by)
        use_memory_barriers(group, addresses)

    return arrive
