"""Turns a function's instructions into basic blocks of steps."""

from dataclasses import replace
from itertools import pairwise

from launchbay.devices.cpu.checks.idioms import guesses_for_atomics, loads_that_only_copy, may_signal
from launchbay.devices.cpu.checks.speculation import with_guarded_copies
from launchbay.devices.cpu.flow import order_blocks
from launchbay.devices.cpu.instructions import matrices
from launchbay.devices.cpu.instructions.table import Builder
from launchbay.devices.cpu.ptx.syntax import Function, Instruction, Label, Negated, Register
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import BasicBlock, Group, InstructionStep, Routine

_RELEASE_AT = 4  # dead values that may pile up in a block

Built = list[tuple[Site, InstructionStep]]


def lower(function: Function, body: list[Instruction | Label], build: Builder) -> Routine:
    routine = Routine(function)
    body, routine.speculative = with_guarded_copies(body)
    statements = _with_whole_warps(_without_guards([*body, Instruction("ret", [], None, 0, None)]))
    routine.guesses = set(guesses_for_atomics(statements))
    routine.copying = set(loads_that_only_copy(statements))
    if may_signal(body):
        routine.features.add("signals")
    labelled: dict[Label, BasicBlock] = {}
    entry = block = BasicBlock()
    built: dict[BasicBlock, Built] = {block: []}
    for statement in statements:
        if isinstance(statement, Label):
            if built[block]:
                block = BasicBlock()
                built[block] = []
            labelled[statement] = block
            continue
        site = Site(statement, routine, block)
        built[block].append((site, build(site)))
        if site.targets is not None:
            block = BasicBlock()
            built[block] = []

    blocks = list(built)
    for block, following in pairwise(blocks):
        _link(block, built[block][-1][0], following, labelled)
    routine.blocks = order_blocks(entry, blocks)

    lasting = {register for block in blocks for register in _inputs(built[block])}
    peaks, leftovers = zip(*(_fill(block, built[block], lasting) for block in blocks[:-1]), strict=True)
    # Twice, because a group that is part of a frame holds copies.
    held = 2 * sum(register.dtype.itemsize for register in lasting.union(*leftovers))
    routine.register_bytes = held + 16 * max(peaks)
    return routine


def _without_guards(statements: list[Instruction | Label]) -> list[Instruction | Label]:
    """The same code with a branch around each guarded instruction, so that only branches diverge."""
    result: list[Instruction | Label] = []
    for statement in statements:
        if isinstance(statement, Label) or statement.guard is None or statement.opcode in ("bra", "bra.uni"):
            result.append(statement)
            continue
        guard, after = statement.guard, Label("")
        unless = guard.predicate if isinstance(guard, Negated) else Negated(guard)
        skip = replace(statement, opcode="bra", operands=[after], guard=unless)
        result += [skip, replace(statement, guard=None), after]
    return result


def _with_whole_warps(statements: list[Instruction | Label]) -> list[Instruction | Label]:
    """The same code, in which a warp that may have parted meets before a tensor-core instruction."""
    result: list[Instruction | Label] = []
    has_met = False
    for statement in statements:
        name = "" if isinstance(statement, Label) else statement.opcode.partition(".")[0]
        if isinstance(statement, Label) or name in ("bra", "call"):
            has_met = False
        elif name in matrices.NAMES and not has_met:
            result.append(replace(statement, opcode="bar.warp.sync", operands=[-1]))
            has_met = True
        result.append(statement)
    return result


def _link(block: BasicBlock, last: Site, following: BasicBlock, labelled: dict[Label, BasicBlock]) -> None:
    if last.continues:
        block.exits.append(following)
    for label in last.targets or ():
        if label not in labelled:
            raise last.unsupported(f"the label {label.name[:100]} of another function")
        block.exits.append(labelled[label])


def _inputs(built: Built) -> set[Register]:
    """The registers that a block reads before it writes them, and those that are in use as it ends."""
    inputs: set[Register] = set()
    written: set[Register] = set()
    for site, _ in built:
        inputs.update(register for register in site.reads if register not in written)
        written.update(site.writes)
        if site.targets is not None:
            inputs.update(site.writes)
    return inputs


def _fill(block: BasicBlock, built: Built, lasting: set[Register]) -> tuple[int, set[Register]]:
    """Give a block its steps, which drop its temporaries once they are dead.

    Returns the most that it holds at once, and those that it leaves behind.
    """
    last_use = {register: site for site, _ in built for register in site.reads + site.writes}
    held: set[Register] = set()
    dead: list[Register] = []
    most = 0
    for site, step in built:
        if len(dead) >= _RELEASE_AT:
            block.steps.append(_release(dead))
            held.difference_update(dead)
            dead = []
        block.steps.append(step)
        block.sources[step] = site.instruction
        block.writes.update(lasting.intersection(site.writes))
        held.update(set(site.writes) - lasting)
        dead += [register for register in {*site.reads, *site.writes} - lasting if last_use[register] is site]
        most = max(most, len(held))
    if built[-1][0].targets is None:
        block.steps.append(lambda group: block.exits[0])
    return most, held


def _release(registers: list[Register]) -> InstructionStep:
    def release(group: Group) -> None:
        for register in registers:
            del group[register]

    return release
