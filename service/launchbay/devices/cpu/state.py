"""The state of running threads, and the form of the code that they run.

A batch is some whole blocks. A frame is one call of a function by some of its threads. A group is those threads of
a frame that are at the same instruction. A value is an array with an element for each thread of a group, or with one
element for them all. Values are never changed in place, so registers can share them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array, Function, Instruction, Operand, Register, Variable

if TYPE_CHECKING:
    from launchbay.devices.cpu.batch import Batch

WARP = 32

Feature = Literal["polls", "cas", "indirect", "alloca", "heap", "reserved shared"]
Reader = Callable[["Group"], Array]
Writer = Callable[["Group", Array], None]
# The last step of a block returns the block to go on with, or None if it has handed the group's threads on.
Step = Callable[["Group"], "Block | None"]


class Violation(Exception):
    """A thread did something illegal. `member` is its position in the running group."""

    def __init__(self, message: str, member: int = 0, address: int | None = None) -> None:
        self.message, self.member, self.address = message, member, address


@dataclass(eq=False, slots=True)
class Block:
    """A basic block."""

    steps: list[Step] = field(default_factory=list)
    sources: dict[Step, Instruction] = field(default_factory=dict)
    exits: list["Block"] = field(default_factory=list)
    writes: set[Register] = field(default_factory=set)  # those that outlive the block
    polls: bool = False  # it may be waiting for another thread's write
    order: int = 0


@dataclass(eq=False)
class Routine:
    """A function that is ready to run."""

    function: Function
    blocks: list[Block] = field(default_factory=list)  # in the order that threads are scheduled in
    register_bytes: int = 0  # at most, for each thread
    variables: dict[Variable, None] = field(default_factory=dict)
    functions: dict[Function, None] = field(default_factory=dict)  # those that it calls or takes the address of
    features: set[Feature] = field(default_factory=set)


@dataclass(frozen=True, slots=True)
class Caller:
    frame: "Frame"
    lanes: Array
    instruction: Instruction
    results: Sequence[Operand]
    block: Block


class Frame:
    def __init__(self, batch: "Batch", routine: Routine, threads: Array, base: int, caller: Caller | None) -> None:
        self.batch = batch
        self.routine = routine
        self.caller = caller
        self.base = base  # of its variables in local memory
        self.top = base + routine.function.frame_bytes
        self.depth: int = caller.frame.depth + 1 if caller else 0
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

    @cached_property
    def blocks(self) -> Array:
        """The position in the batch of each thread's block."""
        return self.select(self.batch.shape.blocks)

    @cached_property
    def shared_starts(self) -> Array:
        return self.blocks * self.batch.shared_stride
