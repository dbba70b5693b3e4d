"""Finds accesses to the same shared memory that nothing orders, of which one changes it.

Memory is followed in cells as wide as the narrowest access so far. A cell has the stamp of the write that last changed
it, and of two reads: the latest of its highest warp and of its lowest. Reads wait in a list until a write comes near
them, so those between two barriers usually cost nothing more.

A store of the value that a cell already has cannot change a result, so it counts as a read.
"""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np

from launchbay.devices.cpu.checks.copies import PendingCopies
from launchbay.devices.cpu.checks.order import ThreadOrder
from launchbay.devices.cpu.checks.padding import may_be_padding
from launchbay.devices.cpu.checks.stamps import (
    IN_FLIGHT,
    PATHS,
    STORED,
    THREAD_BITS,
    CallPath,
    SharedAccess,
    Strength,
    rank_of,
    shared_bits,
    strength_of,
    thread_bits,
    time_of,
    warp_of,
    with_time,
)
from launchbay.devices.cpu.ptx.syntax import BITS, Array
from launchbay.devices.cpu.shape import BatchShape

BYTES_PER_BYTE = 29  # of shared memory, at most, in the tables
_WIDEST_CELL = 8
_MOST_LISTED_READS = 256
# A cell's age says at a glance whether a read needs a closer look. The others count the batch's barriers, and wrap.
_UNWRITTEN, _COPYING = 0, 255


@dataclass
class Race(Exception):
    offset: int  # in the block's shared memory
    thread: int  # its position in the batch
    action: str
    other_rank: int  # of the earlier access's thread, in the same block
    other_action: str
    other_path: CallPath


class RaceChecker:
    """For one batch."""

    def __init__(
        self, shape: BatchShape, memory: Array, alive: Array, features: Container[str], *, reports: bool
    ) -> None:
        self.order = ThreadOrder(shape, alive)
        self.copies = PendingCopies(shape.threads.size)
        self.signals = "signals" in features  # its kernel may order its threads by atomics and volatile flags
        # In Triton all lanes store their copies of a sum. Fused multiply-adds round these apart, and any will do.
        self._stores_copies = "triton" in features
        self._shape, self._memory, self._reports = shape, memory, reports
        self._stride = memory.size // shape.count
        self._thread_bits = thread_bits(shape.ranks)
        self._paths: dict[CallPath, int] = {}
        self._age = 1
        self._has_changed = False  # since the batch's last barrier
        self._all_written = False
        self._make_tables(0)
        self._agreeing: Array | None = None  # the mask of the warps that stored the same value as the writer
        self._read_start, self._read_end = self._stride, 0  # the offsets outside of which `_readers` is empty
        self._reads: list[tuple[SharedAccess, int, Array | None]] = []  # with their shared bits, and which cells count

    def read(self, access: SharedAccess) -> Array | None:
        """Returns the cells that were never written, if there are any."""
        count = self._cells_in(access.width)
        may_race = self._reports and not access.by.is_speculative
        if may_race:
            self._list_read(access, None)
        may_race &= self._has_changed or bool(self.copies)
        if self._all_written and not may_race:
            return None
        ages = self._ages.view(BITS[count])[access.first :].take(access.positions).view(np.uint8)
        if may_race:
            recent = (ages == self._age) | (ages == _COPYING)
            if recent.any():
                cells, threads = (values[recent] for values in self._expand(access))
                if self._agreeing is not None:
                    foreign = self._agreeing[cells] & self._warp_bits(threads) == 0
                    cells, threads = cells[foreign], threads[foreign]
                self._check(access, cells, threads, self._writers[cells], "read", "write")
        return None if ages.all() else ages == _UNWRITTEN

    def may_be_padding(self, access: SharedAccess, span: int) -> Array:
        """For each cell of an access, judged by the stores to the aligned `span` bytes around it."""
        count = span // self._cell
        rows, columns = np.divmod(self._expand(access)[0], count)
        ages, writers = self._ages.reshape(-1, count), self._writers.reshape(-1, count)
        return may_be_padding(ages[rows] != _UNWRITTEN, writers[rows] % PATHS, columns, list(self._paths))

    def fill(self, access: SharedAccess, chosen: Array, byte: int | None) -> tuple[int, int]:
        """Set some of an access's cells, and return the thread and the offset of the first."""
        cells, threads = (values[chosen] for values in self._expand(access))
        if byte is not None:
            self._memory.reshape(-1, self._cell)[cells] = byte
        return int(threads[0]), int(cells[0]) * self._cell % self._stride

    def write(self, access: SharedAccess, before: Array, values: Array) -> None:
        """For a store that has just been made. `before` is what each thread would have read."""
        self._cells_in(access.width)
        self._has_changed = True
        cells, threads = self._expand(access)
        if not self._reports:
            self._ages[cells], self._writers[cells] = self._age, self._bits(access, 0)
            return
        before, values = before.view(BITS[self._cell]), values.view(BITS[self._cell])
        bits = self._bits(access, IN_FLIGHT if access.by.is_copy else self.order.now)
        stored = self._memory.view(values.dtype).take(cells)
        if self._stores_copies:
            values = stored
        elif (lost := stored != values).any():
            self._check_rivals(access, cells, threads, lost, bits)
        ages = self._ages.take(cells)
        recent = (ages == self._age) | (ages == _COPYING)
        changes = (before != values) | (ages == _UNWRITTEN)
        unchanged = None if changes.all() else ~changes
        if unchanged is not None:
            self._agree(access, cells[unchanged & recent], threads[unchanged & recent])
            cells, threads, recent = cells[changes], threads[changes], recent[changes]
        if cells.size:
            self._check(access, cells[recent], threads[recent], self._writers[cells[recent]], "write", "write")
            self._check_readers(access, cells, threads)
            self._stamp(access, cells, threads, bits)
        if unchanged is not None:
            self._list_read(access, unchanged)
        if access.by.is_copy:
            self.finish(self.copies.start(access))

    def finish(self, copies: list[SharedAccess]) -> None:
        """Asynchronous copies become writes that their threads make now."""
        for access in copies:
            self._has_changed = True
            cells, threads = self._expand(access)
            stamps = self._writers.take(cells)
            own = stamps == self._thread_bits.take(threads) | self._bits(access, IN_FLIGHT)
            self._writers[cells[own]] = with_time(stamps[own], self.order.now)
            self._ages[cells[own]] = self._age

    def pass_barrier(self, blocks: Array | None) -> None:
        """All threads of these blocks have met, or of every block that is still running."""
        if blocks is None:
            self._reads.clear()
            self._age = self._age % (_COPYING - 1) + 1
            self._all_written = self._all_written or (self._has_changed and self._ages.min() != _UNWRITTEN)
            self._has_changed = False
        else:
            self._enter_reads(0, self._stride)
        chosen = slice(None) if blocks is None else blocks
        self.order.pass_barrier(chosen)
        if self._read_start < self._read_end:
            start, end = self._read_start // self._cell, -(-self._read_end // self._cell)
            self._readers.reshape(2, self._shape.count, -1)[:, chosen, start:end] = 0
        if blocks is None:
            self._read_start, self._read_end = self._stride, 0

    def _make_tables(self, cell: int) -> None:
        """They are empty until the first access gives the cells a width."""
        self._cell = cell
        self._ages: Array = np.zeros(cell and self._memory.size // cell, np.uint8)
        self._writers: Array = np.zeros(self._ages.size, np.int64)
        self._readers: Array = np.zeros((2, self._ages.size), np.int64)  # the second has its thread's bits inverted

    def _cells_in(self, width: int) -> int:
        if not self._cell:
            self._make_tables(min(width, _WIDEST_CELL))
        elif width < self._cell:
            parts, self._cell = self._cell // width, width
            self._ages, self._writers = self._ages.repeat(parts), self._writers.repeat(parts)
            self._readers = self._readers.repeat(parts, axis=1)
            self._agreeing = None if self._agreeing is None else self._agreeing.repeat(parts)
        return width // self._cell

    def _expand(self, access: SharedAccess) -> tuple[Array, Array]:
        """Every cell of an access, and the thread that accesses it."""
        count = access.width // self._cell
        positions = access.positions + access.first if access.first else access.positions
        if count == 1:
            return positions, access.threads
        cells = (positions * count).repeat(count)
        cells += np.tile(np.arange(count), positions.size)
        return cells, access.threads.repeat(count)

    def _bits(self, access: SharedAccess, time: int) -> int:
        path = self._paths.setdefault(access.path, len(self._paths)) if len(self._paths) < PATHS else 0
        return shared_bits(time, access.by.strength, path)

    def _warp_bits(self, threads: Array) -> Array:
        bits: Array = np.left_shift(np.uint32(1), self._shape.ranks[threads] >> 5)
        return bits

    def _list_read(self, access: SharedAccess, chosen: Array | None) -> None:
        if len(self._reads) == _MOST_LISTED_READS:
            self._enter_reads(0, self._stride)
        self._reads.append((access, self._bits(access, self.order.now), chosen))

    def _enter_reads(self, start: int, end: int) -> None:
        """Move the listed reads that come near these offsets into the table."""
        reads, self._reads = self._reads, []
        for read in reads:
            access, bits, chosen = read
            if access.end <= start or end <= access.start:
                self._reads.append(read)
                continue
            cells, threads = self._expand(access)
            if chosen is not None:
                chosen = chosen.repeat(cells.size // chosen.size)
                cells, threads, bits = cells[chosen], threads[chosen], bits | STORED
            stamps = self._thread_bits.take(threads) | bits
            np.maximum.at(self._readers[0], cells, stamps)
            np.maximum.at(self._readers[1], cells, stamps ^ THREAD_BITS)
            self._read_start, self._read_end = min(self._read_start, access.start), max(self._read_end, access.end)

    def _check_readers(self, access: SharedAccess, cells: Array, threads: Array) -> None:
        self._enter_reads(access.start, access.end)
        if self._read_start < access.end and access.start < self._read_end:
            for table, inverted in zip(self._readers, (0, THREAD_BITS), strict=True):
                stamps = table.take(cells)
                self._check(access, cells, threads, np.where(stamps, stamps ^ inverted, 0), "write", "read")

    def _check_rivals(self, access: SharedAccess, cells: Array, threads: Array, lost: Array, bits: int) -> None:
        """Threads of one instruction stored different values in one cell."""
        kept = np.flatnonzero(~lost)[np.argsort(cells[~lost])]
        winners = threads[kept[np.searchsorted(cells[kept], cells[lost])]]
        stamps = with_time(self._thread_bits[winners] | bits, self.order.now)
        self._check(access, cells[lost], threads[lost], stamps, "write", "write")

    def _stamp(self, access: SharedAccess, cells: Array, threads: Array, bits: int) -> None:
        stamps = self._thread_bits.take(threads) | bits
        self._writers[cells] = stamps
        self._ages[cells] = _COPYING if access.by.is_copy else self._age
        if self._agreeing is not None:
            self._agreeing[cells] = 0
        others = self._writers.take(cells) != stamps
        self._agree(access, cells[others], threads[others])

    def _agree(self, access: SharedAccess, cells: Array, threads: Array) -> None:
        if cells.size and access.by.strength != Strength.ATOMIC:
            if self._agreeing is None:
                self._agreeing = np.zeros(self._ages.size, np.uint32)
            np.bitwise_or.at(self._agreeing, cells, self._warp_bits(threads))

    def _check(self, access: SharedAccess, cells: Array, threads: Array, stamps: Array, action: str, was: str) -> None:
        """Raise if an earlier access to a cell, where there was one, races with the thread's."""
        if not cells.size:
            return
        own = self._thread_bits.take(threads)
        suspects = np.flatnonzero((stamps != 0) & ((stamps & THREAD_BITS != own) | (time_of(stamps) == IN_FLIGHT)))
        if not suspects.size:
            return
        cells, threads, stamps = cells[suspects], threads[suspects], stamps[suspects]
        allowed = self.order.precedes(stamps, threads) | self._may_overlap(access, stamps, own[suspects])
        if not allowed.all():
            first = int(allowed.argmin())
            stamp = stamps[first : first + 1]
            was = "copy" if time_of(stamp) == IN_FLIGHT else "write" if stamp & STORED else was
            offset, path = int(cells[first]) * self._cell % self._stride, list(self._paths)[stamp.item() % PATHS]
            raise Race(offset, int(threads[first]), action, rank_of(stamp).item(), was, path)

    def _may_overlap(self, access: SharedAccess, stamps: Array, own: Array) -> Array:
        """Atomics need no order. Nor do flags, or the volatile accesses of code that counts on a warp's lockstep."""
        strengths, strength = strength_of(stamps), access.by.strength
        enough = Strength.VOLATILE if self.signals else Strength.ATOMIC
        is_volatile = (strengths == Strength.VOLATILE) | (strength == Strength.VOLATILE)
        in_lockstep = is_volatile & (warp_of(stamps) == warp_of(own)) & (time_of(stamps) != IN_FLIGHT)
        allowed: Array = in_lockstep | (np.minimum(strengths, strength) >= enough)
        return allowed
