"""Branches, calls and returns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from launchbay.devices.cpu.instructions.builtins import BUILTINS, HEAP_BUILTINS
from launchbay.devices.cpu.instructions.table import builds
from launchbay.devices.cpu.ptx.syntax import (
    BITS,
    Array,
    Function,
    Label,
    Operand,
    PtxVariable,
    Register,
    Several,
    align_up,
    encode,
)
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import BasicBlock, Caller, Group, InstructionStep, Violation


@builds("bra")
def _branch(site: Site) -> InstructionStep:
    site.allow({"uni"})
    guard = site.instruction.guard
    exits = site.ends_block(*site.expect(1), continues=guard is not None)
    if guard is None:
        return lambda group: exits[0]
    condition = site.reader(guard, "pred")

    def branch(group: Group) -> BasicBlock | None:
        taken = condition(group)
        count = np.count_nonzero(taken)
        if count in (0, taken.size):
            return exits[1 if count else 0]
        group.save()
        group.batch.queue(group.frame, group.lanes[~taken], exits[0])
        group.batch.queue(group.frame, group.lanes[taken], exits[1])
        return None

    return branch


@builds("brx")
def _indexed_branch(site: Site) -> InstructionStep:
    site.allow({"idx", "uni"})
    operand, table = site.expect(2)
    exits = site.ends_block(*(table.targets if isinstance(table, Label) else [table]), continues=False)
    read = site.reader(operand, "u32")

    def branch(group: Group) -> BasicBlock | None:
        index = read(group)
        if index.max() >= len(exits):
            raise Violation(f"branch to entry {index.max()} of a list of {len(exits)}", int(index.argmax()))
        if index.size == 1:
            return exits[int(index[0])]
        group.save()
        for choice in np.unique(index):
            group.batch.queue(group.frame, group.lanes[index == choice], exits[choice])
        return None

    return branch


@builds("trap", "brkpt")
def _trap(site: Site) -> InstructionStep:
    site.ends_block(continues=False)

    def trap(group: Group) -> None:
        raise Violation("the kernel ran a trap instruction")

    return trap


@builds("exit")
def _exit(site: Site) -> InstructionStep:
    site.ends_block(continues=False)
    return lambda group: group.batch.exit(group)


@builds("ret")
def _return(site: Site) -> InstructionStep:
    site.ends_block(continues=False)
    results = site.routine.function.results
    site.reads += [result for result in results if isinstance(result, Register)]

    def leave(group: Group) -> None:
        frame, caller = group.frame, group.frame.caller
        if caller is None:
            group.batch.exit(group)
            return
        outer = caller.frame.group(caller.lanes[group.lanes])
        outer.written |= caller.block.writes
        for target, result in zip(caller.results, results, strict=True):
            write_argument(outer, target, read_argument(group, result))
        group.batch.suspend(outer, caller.block.exits[0])
        frame.leave(group.size)

    return leave


@builds("alloca")
def _allocate_on_stack(site: Site) -> InstructionStep:
    destination, size, alignment = [*site.expect(2, 3), 16][:3]
    read, write = site.reader(size, "u64"), site.writer(destination, "u64")
    if not isinstance(alignment, int):
        raise site.unsupported("this alignment")
    site.routine.features.add("alloca")

    def allocate(group: Group) -> None:
        start = align_up(group.frame.top, max(alignment, 16))
        group.frame.top = start + int(read(group).max())
        group.batch.grow_stack(group.frame)
        write(group, encode(start, "u64"))

    return allocate


def read_argument(group: Group, item: Operand) -> Array:
    """The bytes of an argument or a result, with a row for each thread."""
    if isinstance(item, PtxVariable):
        start = group.frame.base + (item.frame_offset or 0)
        return group.batch.local[group.threads, start : start + item.size]
    if isinstance(item, Register):
        value = group[item]
    else:
        assert isinstance(item, int | np.floating)
        value = encode(item, "b64")
    return group.spread(value).view(np.uint8).reshape(group.size, -1)


def write_argument(group: Group, item: Operand, data: Array) -> None:
    if isinstance(item, PtxVariable):
        start = group.frame.base + (item.frame_offset or 0)
        size = min(item.size, data.shape[1])
        group.batch.local[group.threads, start : start + size] = data[:, :size]
    elif isinstance(item, Register):
        group[item] = _words(data, item.dtype.itemsize).view(item.dtype)


def _write_extras(group: Group, item: Operand, data: Array) -> None:
    assert isinstance(item, PtxVariable)
    group.frame.top += data.shape[1]
    group.batch.grow_stack(group.frame)
    write_argument(group, replace(item, size=data.shape[1]), data)


def _words(data: Array, size: int) -> Array:
    """Each row's first bytes as a value, with zeros for those that it lacks."""
    padded = np.zeros((len(data), size), np.uint8)
    padded[:, : data.shape[1]] = data[:, :size]
    return padded.reshape(-1).view(BITS[size])


def call_operands(site: Site) -> tuple[Sequence[Operand], Operand, Sequence[Operand]]:
    """The results, the function and the arguments."""
    operands = list(site.expect(1, 2, 3, 4))
    first = operands[0]
    results = first.items if isinstance(first, Several) and operands.pop(0) else ()
    if not operands:
        raise site.unsupported("a call of nothing")
    arguments = operands[1].items if len(operands) > 1 and isinstance(operands[1], Several) else ()
    for item in (*results, *arguments):
        on_stack = isinstance(item, PtxVariable) and item.frame_offset is not None
        if not on_stack and not isinstance(item, Register | int | np.floating):
            raise site.unsupported("this kind of argument")
    site.reads += [item for item in arguments if isinstance(item, Register)]
    site.writes += [item for item in results if isinstance(item, Register)]
    return results, operands[0], arguments


@builds("call")
def _call(site: Site) -> InstructionStep:
    site.allow({"uni"})
    results, callee, arguments = call_operands(site)
    if isinstance(callee, Function) and callee.body is None and callee.name in BUILTINS:
        return _call_builtin(site, callee.name, results, arguments)
    if not isinstance(callee, Function):
        site.routine.features.add("indirect")
    elif callee.extras:
        site.routine.features.add("alloca")
    read = site.reader(callee, "u64")
    site.ends_block()
    site.block.polls = True  # the callee may
    instruction, block = site.instruction, site.block

    def call(group: Group) -> None:
        addresses = read(group)
        values = [read_argument(group, argument) for argument in arguments]
        group.save()
        for address in addresses if addresses.size == 1 else np.unique(addresses):
            members = np.flatnonzero(group.spread(addresses == address))
            routine = group.batch.kernel.routines.get(int(address))
            if routine is None or routine.function.is_kernel:
                raise Violation(f"call through a pointer ({address:#x}) that is not to a function", int(members[0]))
            function = routine.function
            left_out = len(function.params) - len(arguments)
            if left_out not in (0, bool(function.extras)) or len(function.results) != len(results):
                raise Violation(f"call of {function.name} through a pointer of another type", int(members[0]))
            caller = Caller(group.frame, group.lanes[members], instruction, results, block)
            inner = group.batch.call(routine, group.threads[members], caller)
            for param, value in zip(function.params, values, strict=False):
                put = _write_extras if param is function.extras else write_argument
                put(inner, param, value[members])

    return call


def _call_builtin(site: Site, name: str, results: Sequence[Operand], arguments: Sequence[Operand]) -> InstructionStep:
    count, builtin = BUILTINS[name]
    if len(arguments) != count:
        raise site.unsupported(f"{name} with {len(arguments)} arguments")
    if name in HEAP_BUILTINS:
        site.routine.features.add("heap")

    def call(group: Group) -> None:
        values = builtin(group, *(_words(read_argument(group, argument), 8) for argument in arguments))
        for result in results:
            write_argument(group, result, values.view(np.uint8).reshape(group.size, -1))

    return call
