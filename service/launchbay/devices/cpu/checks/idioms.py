"""Recognises right code that looks like a mistake, from the text of a function."""

from collections.abc import Iterator
from itertools import chain

from launchbay.devices.cpu.checks.stamps import Strength
from launchbay.devices.cpu.ptx.syntax import (
    AddressOperand,
    Function,
    Instruction,
    Label,
    Operand,
    Register,
    registers_in,
)

_ORDERED = {"acquire", "release", "acq_rel"}
_BARRIERS = ("bar", "barrier")
_LONGEST_WAIT = 200  # instructions in a loop that waits


def _words(instruction: Instruction) -> list[str]:
    return instruction.opcode.split(".")


def strength_of(instruction: Instruction) -> Strength:
    name, *words = _words(instruction)
    if name in ("atom", "red", "mbarrier") or not {"relaxed", *_ORDERED}.isdisjoint(words):
        return Strength.ATOMIC
    return Strength.VOLATILE if "volatile" in words else Strength.PLAIN


def may_signal(body: list[Instruction | Label]) -> bool:
    """Whether it has a fence, a memory order, a lock's operations, or a loop that waits for a flag."""
    labels: dict[Operand, int] = {}
    for position, statement in enumerate(body):
        if isinstance(statement, Label):
            labels[statement] = position
            continue
        name, *words = _words(statement)
        if name in ("membar", "fence") or (name != "mbarrier" and not {"cas", "exch", *_ORDERED}.isdisjoint(words)):
            return True
        start = labels.get(statement.operands[0]) if name == "bra" and statement.operands else None
        if start is not None and position - start < _LONGEST_WAIT and _is_waiting(body[start : position + 1]):
            return True
    return False


def _is_waiting(loop: list[Instruction | Label]) -> bool:
    """Whether a branch of a loop without barriers depends on a volatile or atomic read."""
    polled: set[Register] = set()
    waits = False
    for instruction in (statement for statement in loop if isinstance(statement, Instruction)):
        name, operands, guard = _words(instruction)[0], instruction.operands, instruction.guard
        if name in _BARRIERS:
            return False
        if name == "bra":
            waits |= guard is not None and not polled.isdisjoint(registers_in(guard))
        elif operands and not isinstance(operands[0], AddressOperand):
            reads_flag = name in ("ld", "atom") and strength_of(instruction) != Strength.PLAIN
            if reads_flag or any(not polled.isdisjoint(registers_in(operand)) for operand in operands[1:]):
                polled.update(registers_in(operands[0]))
    return waits


def guesses_for_atomics(body: list[Instruction | Label]) -> Iterator[Instruction]:
    """The loads that an atomic on the same address follows before any barrier.

    Such a load gives a compare-and-swap loop its first guess, or spares an atomic that would change nothing. A stale
    value does no harm there.
    """
    aliases: dict[Operand, Operand] = {}
    loads: dict[tuple[Operand, int], list[Instruction]] = {}
    for instruction in (statement for statement in body if isinstance(statement, Instruction)):
        name, operands = _words(instruction)[0], instruction.operands
        address = next((operand for operand in operands if isinstance(operand, AddressOperand)), None)
        if name in _BARRIERS:
            loads.clear()
        elif name == "call" and any(isinstance(each, Function) and "atomic" in each.name.lower() for each in operands):
            yield from chain.from_iterable(loads.values())  # with -G nothing is inlined, so the address is not known
            loads.clear()
        elif name in ("mov", "cvta", "cvt") and len(operands) == 2:
            aliases[operands[0]] = aliases.get(operands[1], operands[1])
        elif address and name == "ld":
            loads.setdefault((aliases.get(address.base, address.base), address.offset), []).append(instruction)
        elif address and name in ("atom", "red"):
            yield from loads.pop((aliases.get(address.base, address.base), address.offset), ())


def loads_that_only_copy(body: list[Instruction | Label]) -> Iterator[Instruction]:
    """The loads of shared memory whose values are stored as they are, and used for nothing else, as a struct's are."""
    instructions = [statement for statement in body if isinstance(statement, Instruction)]
    loads = [load for load in instructions if load.opcode.startswith("ld.shared") and load.operands]
    used: set[Register] = set()
    for instruction in instructions if loads else ():
        name, operands = _words(instruction)[0], instruction.operands
        for operand in {"ld": operands[1:], "st": operands[:1]}.get(name, operands):
            used.update(registers_in(operand))
    return (load for load in loads if used.isdisjoint(registers_in(load.operands[0])))
