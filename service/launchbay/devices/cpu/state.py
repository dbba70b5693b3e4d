"""The state of running threads, and the form of the code that they run.

A batch is some whole blocks. A frame is one call of a function by some of its threads. A group is those threads of
a frame that are at the same instruction. A value is an array with an element for each thread of a group, or with one
element for them all. Values are never changed in place, so registers can share them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakSet

import numpy as np

from launchbay.devices.cpu.checks.races import RaceChecker
from launchbay.devices.cpu.displacement import BaseAddress
from launchbay.devices.cpu.grid import Feature, Grid, KernelLayout
from launchbay.devices.cpu.ptx.syntax import Array, Function, Instruction, Operand, PtxVariable, Register, align_up
from launchbay.devices.cpu.shape import BatchShape, lane_sets, shape_of

BARRIERS = 16
_MAX_CALL_DEPTH = 1024
_MOST_BASES = 32

Reader = Callable[["Group"], Array]
Writer = Callable[["Group", Array], None]
# The last step of a block returns the block to go on with, or None if it has handed the group's threads on.
InstructionStep = Callable[["Group"], "BasicBlock | None"]
# From the batch's shape, the threads that meet and their operands, to their results.
Exchange = Callable[[BatchShape, Array, Sequence[Array]], Sequence[Array]]


class Violation(Exception):
    """A thread did something illegal. `member` is its position in the running group."""

    def __init__(self, message: str, member: int = 0, address: int | None = None, kind: str | None = None) -> None:
        self.message, self.member, self.address, self.kind = message, member, address, kind


@dataclass(eq=False, slots=True)
class BasicBlock:
    """A basic block."""

    steps: list[InstructionStep] = field(default_factory=list)
    sources: dict[InstructionStep, Instruction] = field(default_factory=dict)
    exits: list["BasicBlock"] = field(default_factory=list)
    writes: set[Register] = field(default_factory=set)  # those that outlive the block
    polls: bool = False  # it may be waiting for another thread's write
    order: int = 0


@dataclass(eq=False)
class Routine:
    """A function that is ready to run."""

    function: Function
    blocks: list[BasicBlock] = field(default_factory=list)  # in the order that threads are scheduled in
    register_bytes: int = 0  # at most, for each thread
    variables: dict[PtxVariable, None] = field(default_factory=dict)
    functions: dict[Function, None] = field(default_factory=dict)  # those that it calls or takes the address of
    features: set[Feature] = field(default_factory=set)
    guesses: set[Instruction] = field(default_factory=set)  # loads that only prepare an atomic
    speculative: set[Instruction] = field(default_factory=set)  # loads that read more than the program does
    copying: set[Instruction] = field(default_factory=set)  # loads whose values are only stored


@dataclass(eq=False)
class LinkedKernel:
    entry: Routine
    routines: dict[int, Routine]  # all that it can reach, by function address
    layout: KernelLayout
    files: dict[int, str]  # the names that its instructions' locations refer to


@dataclass(frozen=True, slots=True)
class Caller:
    frame: "Frame"
    lanes: Array
    instruction: Instruction
    results: Sequence[Operand]
    block: BasicBlock


class Frame:
    def __init__(self, batch: "Batch", routine: Routine, threads: Array, base: int, caller: Caller | None) -> None:
        self.batch = batch
        self.routine = routine
        self.caller = caller
        self.base = base  # of its variables in local memory
        self.top = base + routine.function.frame_bytes
        self.calls: tuple[Instruction, ...] = (caller.instruction, *caller.frame.calls) if caller else ()
        self.depth = len(self.calls)
        self.register_bytes: int = routine.register_bytes + (caller.frame.register_bytes if caller else 0)
        self.live = threads.size
        self.waiting: dict[int, list[Array]] = {}  # lanes, by the order of the block that they are at
        self.whole = Group(self, np.arange(threads.size), threads)
        # Registers of `whole` whose arrays nothing else refers to. Smaller groups write into these in place.
        self.private: set[Register] = set()

    def group(self, lanes: Array) -> "Group":
        if lanes.size == self.whole.size:
            self.private.clear()
            return self.whole
        return Group(self, lanes, self.whole.threads.take(lanes))

    def leave(self, count: int) -> None:
        self.live -= count
        if not self.live:
            self.close()

    def close(self) -> None:
        """The frame and its whole group refer to each other, so their memory would stay until a collection."""
        vars(self).pop("whole", None)


class Group(dict[Register, Array]):
    """The registers of some threads. A part of a frame takes copies as it needs them, and saves them when it stops."""

    def __init__(self, frame: Frame, lanes: Array, threads: Array) -> None:
        self.frame = frame
        self.batch = frame.batch
        self.lanes = lanes  # positions in the frame, ascending
        self.threads = threads  # positions in the batch, ascending
        self.size = lanes.size
        self.written: set[Register] = set()
        self._bases: dict[Register, BaseAddress] = {}

    def __missing__(self, register: Register) -> Array:
        value = self.frame.whole.get(register)
        if value is None:
            value = np.zeros(1, register.dtype)
        elif value.size > 1:
            value = value.take(self.lanes)
        self[register] = value
        return value

    def save(self) -> None:
        frame = self.frame
        whole = frame.whole
        if self is whole:
            return
        for register in self.written & self.keys():
            value = self[register]
            if value.size == 1 and self.size == frame.live:
                whole[register] = value
                frame.private.discard(register)
                continue
            if register not in frame.private:
                whole[register] = whole.spread(whole[register]).copy()
                frame.private.add(register)
            target = whole[register]
            target[self.lanes] = value.view(target.dtype)

    def spread(self, value: Array) -> Array:
        """The value with an element for each thread."""
        return value if value.size == self.size else value.repeat(self.size)

    def select(self, per_thread: Array) -> Array:
        """This group's part of a value of the whole batch."""
        return per_thread if per_thread.size in (1, self.size) else per_thread.take(self.threads)

    def base_address(self, register: Register, width: int) -> BaseAddress:
        """For accesses of shared memory."""
        value, base = self[register], self._bases.get(register)
        if base is None or base.value is not value or base.width != width:
            if len(self._bases) == _MOST_BASES:
                self._bases.clear()
            base = self._bases[register] = BaseAddress(value, self.shared_starts, width)
        return base

    @cached_property
    def blocks(self) -> Array:
        """The position in the batch of each thread's block."""
        return self.select(self.batch.shape.blocks)

    @cached_property
    def shared_starts(self) -> Array:
        return self.blocks * self.batch.shared_stride


@dataclass(eq=False, slots=True)
class SyncPoint:
    """An instruction that threads wait at.

    The first operand of a warp's is the member mask. A barrier's first two are its number and its count of threads,
    which is zero for the whole block.
    """

    kind: object  # threads meet those at instructions of an equal kind
    is_barrier: bool
    exchange: Exchange
    writers: list[Writer]
    instruction: Instruction
    block: BasicBlock


@dataclass(slots=True)
class WaitingThreads:
    point: SyncPoint
    frame: Frame
    lanes: Array
    threads: Array
    operands: list[Array]


@dataclass(slots=True)
class PollCounts:
    long_waits: set[BasicBlock]  # the headers of loops that part of a warp has spun in for long, anywhere in the grid
    turns: int = 0
    turns_apart: int = 0  # in a row, that parts of warps took without the rest
    changes_seen: int = -1
    preempted: bool = False  # a loop last gave way although memory was changing


class Batch:
    """The memory of some whole blocks, and where each of their threads is: ready, polling, waiting or ended."""

    def __init__(
        self,
        grid: Grid,
        kernel: LinkedKernel,
        first_block: int,
        count: int,
        stack_bytes: int,
        long_waits: set[BasicBlock],
    ) -> None:
        self.grid = grid
        self.kernel = kernel
        self.first_block = first_block
        self.shape: BatchShape = shape_of(grid.launch.block, count)
        threads = self.shape.threads
        self.shared_stride = align_up(grid.shared_bytes, 16)
        self.shared: Array = np.zeros(count * self.shared_stride, np.uint8)
        self.local: Array = np.zeros((threads.size, align_up(kernel.entry.function.frame_bytes, 16)), np.uint8)
        self.alive = np.ones(threads.size, np.bool_)
        self.live = threads.size
        self.checker: RaceChecker | None = None
        if grid.trial is not None:
            features, reports = kernel.layout.features, grid.trial.fill is None
            self.checker = RaceChecker(self.shape, self.shared, self.alive, features, reports=reports)
        self.ready: dict[Frame, None] = {}
        self.polling: list[tuple[Frame, Array, BasicBlock]] = []
        self.polls = PollCounts(long_waits)
        self.waiting: dict[object, list[WaitingThreads]] = {}  # by the kind of their synchronization point
        self.arrivals = np.zeros(count * BARRIERS, np.int64)  # of warps that did not wait
        self.arriving: dict[int, Array] = {}  # by barrier, the lanes of warps that have arrived only in part
        self._live_lanes: Array | None = None
        self._stack_bytes = stack_bytes
        frame = Frame(self, kernel.entry, threads, 0, None)
        self._frames = WeakSet([frame])
        self.queue(frame, frame.whole.lanes, frame.routine.blocks[0])

    def close(self) -> None:
        """Break the cycles of references, so that the memory is freed at once."""
        for frame in list(self._frames):
            frame.close()
        self._frames.clear()
        self.ready.clear()
        self.polling.clear()
        self.waiting.clear()
        self.checker = None

    def queue(self, frame: Frame, lanes: Array, block: BasicBlock) -> None:
        frame.waiting.setdefault(block.order, []).append(lanes)
        self.ready[frame] = None

    def suspend(self, group: Group, block: BasicBlock) -> None:
        group.save()
        self.queue(group.frame, group.lanes, block)

    def call(self, routine: Routine, threads: Array, caller: Caller) -> Group:
        base = align_up(caller.frame.top, routine.function.frame_alignment)
        frame = Frame(self, routine, threads, base, caller)
        self._frames.add(frame)
        self.grow_stack(frame)
        self.queue(frame, frame.whole.lanes, routine.blocks[0])
        return frame.whole

    def grow_stack(self, frame: Frame) -> None:
        """Grow local memory to hold the frame."""
        if frame.depth > _MAX_CALL_DEPTH or frame.top + frame.register_bytes > self._stack_bytes:
            raise Violation(f"stack overflow, {frame.depth} calls deep")
        capacity = self.local.shape[1]
        if frame.top > capacity:
            grown = np.zeros((self.alive.size, align_up(min(frame.top * 3 // 2, self._stack_bytes), 16)), np.uint8)
            grown[:, :capacity] = self.local
            self.local = grown

    def exit(self, group: Group) -> None:
        self.live -= group.size
        if self.live:
            self.alive[group.threads] = False
            self._live_lanes = None
        frame: Frame | None = group.frame
        while frame is not None:
            frame.leave(group.size)
            frame = frame.caller.frame if frame.caller else None

    def live_lanes(self) -> Array:
        """For each warp, the mask of its threads that have not ended."""
        if self._live_lanes is None:
            self._live_lanes = lane_sets(self.shape, np.flatnonzero(self.alive))
        return self._live_lanes
