"""Schedules the threads of some whole blocks.

The threads at the earliest block of the deepest call run first, all together, until they diverge, catch up with
others or have to wait.
"""

from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np

from launchbay.devices.base import Fault
from launchbay.devices.cpu.locations import source_line
from launchbay.devices.cpu.ptx.syntax import Array, Instruction, align_up
from launchbay.devices.cpu.rendezvous import Rendezvous
from launchbay.devices.cpu.special import Shape, coordinates, shape_of
from launchbay.devices.cpu.state import Block, Caller, Frame, Group, Routine, Violation

if TYPE_CHECKING:
    from launchbay.devices.cpu.run import Run

_MAX_CALL_DEPTH = 1024
# A loop that reads what others write gives way when memory stops changing, and after this many turns in any case.
_PATIENCE = 1024


class Batch:
    def __init__(self, run: "Run", first_block: int, count: int, stack_bytes: int) -> None:
        self.run: Run = run
        self.first_block = first_block
        self.shape: Shape = shape_of(run.launch.block, count)
        threads = self.shape.threads
        self.shared_stride = align_up(run.shared_bytes, 16)
        self.shared: Array = np.zeros(count * self.shared_stride, np.uint8)
        self.local: Array = np.zeros((threads.size, align_up(run.kernel.entry.function.frame_bytes, 16)), np.uint8)
        self.alive = np.ones(threads.size, np.bool_)
        self.live = threads.size
        self.rendezvous = Rendezvous(self)
        self.impatient = False  # it last gave way although memory was changing
        self._ready: dict[Frame, None] = {}
        self._polling: list[tuple[Frame, Array, Block]] = []
        self._stack_bytes = stack_bytes
        self._turns = 0
        self._turns_apart = 0  # in a row, that parts of warps took without the rest
        self._changes_seen = -1
        frame = Frame(self, run.kernel.entry, threads, 0, None)
        self._frames = WeakSet([frame])
        self.queue(frame, frame.whole.lanes, frame.routine.blocks[0])

    def advance(self) -> bool:
        """Run until every thread has ended, which returns True, or until only polling loops could go on."""
        self.impatient = False
        self._changes_seen = -1
        polling, self._polling = self._polling, []
        for frame, lanes, block in polling:
            self.queue(frame, lanes, block)
        while self._ready or self.rendezvous.release():
            frame = max(self._ready, key=lambda frame: frame.depth)
            order = min(frame.waiting)
            parts = frame.waiting.pop(order)
            if not frame.waiting:
                del self._ready[frame]
            lanes = parts[0] if len(parts) == 1 else _merge(parts, frame.whole.lanes)
            self._execute(frame.group(lanes), frame.routine.blocks[order])
        if self.live and not self._polling:
            raise self.rendezvous.deadlock()
        if self.live:
            return False
        self.close()
        return True

    def close(self) -> None:
        """Break the cycles of references, so that the memory is freed at once."""
        for frame in list(self._frames):
            frame.close()
        self._frames.clear()
        self._ready.clear()
        self._polling.clear()
        vars(self).pop("rendezvous", None)

    def _execute(self, group: Group, block: Block) -> None:
        waiting = group.frame.waiting
        following: Block | None = None
        while True:
            group.written |= block.writes
            try:
                for step in block.steps:
                    following = step(group)
            except Violation as violation:
                thread = int(group.threads[violation.member])
                raise self.fault(
                    violation.message, group.frame, thread, block.sources[step], violation.address
                ) from None
            if following is None:
                return
            if waiting and min(waiting) <= following.order:
                self.suspend(group, following)
                return
            block = following

    def queue(self, frame: Frame, lanes: Array, block: Block) -> None:
        frame.waiting.setdefault(block.order, []).append(lanes)
        self._ready[frame] = None

    def suspend(self, group: Group, block: Block) -> None:
        group.save()
        self.queue(group.frame, group.lanes, block)

    def poll(self, group: Group, header: Block) -> Block | None:
        """Start another turn of a loop that may be waiting for other threads, unless it is time to let them run."""
        if "polls" not in self.run.kernel.features:
            return header
        if header not in self.run.waiting_loops:
            # Giving way would let the rest of a warp run ahead for good, which a GPU does only to end a long wait.
            self._turns_apart = 0 if self.rendezvous.has_whole_warps(group) else self._turns_apart + 1
            if self._turns_apart > _PATIENCE:
                self.run.waiting_loops.add(header)
                self._turns_apart = 0
            elif self._turns_apart:
                return header
        self._turns += 1
        if self._turns % _PATIENCE == 0:
            self.impatient = True
        elif self._changes_seen != self.run.changes:
            self._changes_seen = self.run.changes
            return header
        group.save()
        self._polling.append((group.frame, group.lanes, header))
        return None

    def call(self, routine: Routine, threads: Array, caller: Caller) -> Group:
        base = align_up(caller.frame.top, routine.function.frame_alignment)
        frame = Frame(self, routine, threads, base, caller)
        self._frames.add(frame)
        self.make_room(frame)
        self.queue(frame, frame.whole.lanes, routine.blocks[0])
        return frame.whole

    def make_room(self, frame: Frame) -> None:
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
            self.rendezvous.forget_live_lanes()
        frame: Frame | None = group.frame
        while frame is not None:
            frame.leave(group.size)
            frame = frame.caller.frame if frame.caller else None

    def fault(self, message: str, frame: Frame, thread: int, at: Instruction, address: int | None = None) -> Fault:
        launch, files = self.run.launch, self.run.kernel.program.source.files
        block, rank = divmod(thread, self.shape.block_size)
        file, line = source_line(files, frame, at)
        where = coordinates(rank, launch.block), coordinates(self.first_block + block, launch.grid)
        return Fault(message, False, address, file, line, *where)


def _merge(parts: list[Array], everyone: Array) -> Array:
    if sum(part.size for part in parts) == everyone.size:
        return everyone
    return np.sort(np.concatenate(parts), kind="stable")
