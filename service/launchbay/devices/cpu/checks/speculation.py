"""Undoes, for the race check, the compiler's reading ahead of a condition.

For `if (threadIdx.x == 0) sum += s[0]`, every thread loads s[0], and all but one then drop what they computed. Those
loads may race with a store, but the program's do not. So such a load is not checked. A copy of it is, which has the
condition as its guard and keeps no value.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from launchbay.devices.cpu.ptx.syntax import (
    AddressOperand,
    Instruction,
    Label,
    Negated,
    Operand,
    PtxVariable,
    Register,
    Several,
    Special,
    registers_in,
)

_FARTHEST = 64  # instructions from a load to its condition
_ONLY_COMPUTE = {"mov", "cvt", "add", "sub", "mul", "mad", "fma", "div", "rcp", "sqrt", "neg", "abs", "min", "max"}
_ONLY_COMPUTE |= {"and", "or", "xor", "not", "shl", "shr", "bfe", "bfi", "prmt", "setp", "selp", "cvta", "ld"}


def with_guarded_copies(body: list[Instruction | Label]) -> tuple[list[Instruction | Label], set[Instruction]]:
    """The code with the copies, and the loads that they stand for."""
    loads = [(position, item) for position, item in enumerate(body) if isinstance(item, Instruction) and _is_safe(item)]
    if not loads:
        return body, set()
    uses = Counter(register for item in body if isinstance(item, Instruction) for register in _read(item))
    copies: dict[Instruction | Label, list[Instruction]] = defaultdict(list)
    speculative = set()
    for position, load in loads:
        target, *rest = load.operands
        sink = Several("{", (Special("_"),) * len(list(registers_in(target))))
        for user, guard in _conditions(load, body[position + 1 : position + _FARTHEST], uses):
            copies[user].append(replace(load, operands=[sink, *rest], guard=guard))
            speculative.add(load)
    return [new for item in body for new in (*copies.get(item, ()), item)], speculative


def _is_safe(instruction: Instruction) -> bool:
    """The compiler reads ahead only at addresses that it knows."""
    if not instruction.opcode.startswith("ld.shared") or instruction.guard or len(instruction.operands) != 2:
        return False
    address = instruction.operands[1]
    return isinstance(address, AddressOperand) and isinstance(address.base, PtxVariable)


def _read(instruction: Instruction) -> list[Register]:
    computes = instruction.opcode.partition(".")[0] in _ONLY_COMPUTE
    operands = [*instruction.operands[computes:], *filter(None, [instruction.guard])]
    return [register for operand in operands for register in registers_in(operand)]


def _conditions(
    load: Instruction, following: list[Instruction | Label], uses: Counter[Register]
) -> list[tuple[Instruction, Operand]]:
    """Each instruction that keeps or drops what came of the load, and when it keeps it. Empty if it has another use."""
    derived = set(registers_in(load.operands[0]))
    uses_left = sum(uses[register] for register in derived)
    found = []
    for item in following:
        if isinstance(item, Label) or item.guard or item.opcode.partition(".")[0] not in _ONLY_COMPUTE:
            break
        count = sum(register in derived for register in _read(item))
        if not count:
            continue
        uses_left -= count
        if guard := _keeps_when(item, derived):
            found.append((item, guard))
        else:
            results = set(registers_in(item.operands[0])) - derived
            derived |= results
            uses_left += sum(uses[register] for register in results)
    return [] if uses_left else found


def _keeps_when(instruction: Instruction, derived: set[Register]) -> Operand | None:
    sources = instruction.operands[1:]
    others = [source for source in sources if derived.isdisjoint(registers_in(source))]
    if len(others) != len(sources) - 1 or not others or not isinstance(condition := others[-1], Register):
        return None
    if instruction.opcode.startswith("selp.") and sources[-1] is condition:
        return Negated(condition) if sources[0] is others[0] else condition
    guards: dict[str, Operand] = {"and.pred": condition, "or.pred": Negated(condition)}
    return guards.get(instruction.opcode)
