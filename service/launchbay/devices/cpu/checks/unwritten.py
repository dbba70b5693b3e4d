"""Finds out whether a launch's results depend on shared memory that it never wrote.

Reading such memory is no mistake: padding is often loaded, computed with, and masked later. So it reads as zeros, and
a launch that has read some is run again with other bytes in their place. It is at fault if anything then differs.
"""

import hashlib
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from launchbay.devices.base import Fault, Place
from launchbay.devices.cpu.memory import Region
from launchbay.devices.cpu.ptx.syntax import Array

# As floats of every width, a NaN and then very large numbers of each sign, which are what `max` and `min` let through.
_FILLS = (0xFF, 0x7B, 0xFB)
_PAGE_BITS = 20
# Masked values may take longer paths, as large arguments of a sine do. A run that goes on beyond this has used them.
_TURNS_FACTOR, _SPARE_TURNS = 20, 10_000

Line = tuple[str | None, int]


class Difference(NamedTuple):
    effect: str  # what depends on the bytes
    place: Place | None = None
    byte: tuple[Region, int] | None = None  # the first of global memory that differs


class Trial:
    """One run of a launch. The first has no `fill`. In the others, what `lines` read unwritten is that byte."""

    def __init__(self, originals: "Originals", fill: int | None = None, lines: Collection[Line] = ()) -> None:
        self.originals, self.fill, self.lines = originals, fill, lines
        self.first_reads: dict[Line, tuple[Place, str]] = {}  # of unwritten memory, with what they read
        self.printed = hashlib.blake2b()
        self.watched: tuple[Region, int] | None = None
        self.last_store: Place | None = None  # to the watched byte
        self.turns, self.most_turns = 0, math.inf  # of loops

    def count_turn(self) -> None:
        self.turns += 1
        if self.turns > self.most_turns:
            raise _EndlessLoop


class _EndlessLoop(Exception):
    pass


class Originals:
    """Keeps each page of the launch's global memory as it was before the launch first wrote to it."""

    def __init__(self, regions: Collection[Region]) -> None:
        self._regions = set(regions)
        self._pages: dict[tuple[Region, int], Array] = {}

    def keep(self, region: Region, offsets: Array, width: int) -> None:
        if region not in self._regions:
            return
        first, last = int(offsets.min()) >> _PAGE_BITS, int(offsets.max()) + width - 1 >> _PAGE_BITS
        numbers = [first, last]
        if last - first > 1:
            ends = np.concatenate([offsets, offsets + (width - 1)]) >> _PAGE_BITS
            numbers = np.flatnonzero(np.bincount(ends.view(np.int64))).tolist()
        for number in numbers:
            if (region, number) not in self._pages:
                self._pages[region, number] = _page(region, number).copy()

    def current(self) -> dict[tuple[Region, int], Array]:
        return {key: _page(*key).copy() for key in self._pages}

    def restore(self, pages: dict[tuple[Region, int], Array]) -> None:
        """Put back the originals, or these pages where there is one."""
        for key, original in self._pages.items():
            _page(*key)[:] = pages.get(key, original)

    def first_difference(self, pages: dict[tuple[Region, int], Array]) -> tuple[Region, int] | None:
        for (region, number), original in self._pages.items():
            differs = _page(region, number) != pages.get((region, number), original)
            if differs.any():
                return region, (number << _PAGE_BITS) + int(np.argmax(differs))
        return None


def _page(region: Region, number: int) -> Array:
    return region.data[number << _PAGE_BITS : number + 1 << _PAGE_BITS]


def check_independence(first: Trial, run: Callable[[Trial], None]) -> None:
    """Raise a Fault if what the first run read unwritten mattered. Global memory is left as that run left it."""
    originals = first.originals
    results = originals.current()

    def compare(trial: Trial) -> Difference | None:
        originals.restore({})
        trial.turns, trial.most_turns = 0, _TURNS_FACTOR * first.turns + _SPARE_TURNS
        try:
            run(trial)
        except _EndlessLoop:
            return Difference("how long a loop runs")
        except Fault as fault:
            assert fault.thread and fault.block
            return Difference("what is done", Place(fault.file, fault.line, fault.thread, fault.block))
        if byte := originals.first_difference(results):
            return Difference("what is stored", trial.last_store, byte)
        return None if trial.printed.digest() == first.printed.digest() else Difference("what is printed")

    try:
        lines = list(first.first_reads)
        for fill in _FILLS:
            if difference := compare(Trial(originals, fill, lines)):
                raise _explain(first, Trial(originals, fill, lines), difference, compare)
    finally:
        originals.restore(results)


def _explain(first: Trial, trial: Trial, found: Difference, compare: Callable[[Trial], Difference | None]) -> Fault:
    """Narrow the lines down to one whose read matters, and find the store that it reaches."""
    lines = list(trial.lines)
    while len(lines) > 1:
        half = lines[: len(lines) // 2]
        narrower = compare(Trial(trial.originals, trial.fill, half))
        lines, found = (half, narrower) if narrower else (lines[len(half) :], found)
    if found.byte:
        trial.watched = found.byte
        found = compare(trial) or found
    place, what = first.first_reads[lines[0]]
    where = f" {found.place.describe(place)}" if found.place else ""
    message = f"use of unwritten shared memory: {found.effect}{where} depends on {what}, which is read unwritten"
    return Fault(message, False, None, *place, "unwritten", found.place)
