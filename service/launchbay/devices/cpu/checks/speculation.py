"""Undoes, for the race check, the compiler's reading of more than the program does.

For `if (threadIdx.x == 0) sum += s[0]`, every thread loads s[0], and all but one then drop what they computed. Those
loads may race with a store, but the program's do not. So such a load is not checked. A copy of it is, which has the
condition as its guard and keeps no value.

The compiler also reads a whole vector where the program reads some of its elements. Each of those gets a copy.
"""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import pairwise, takewhile

from launchbay.devices.cpu.ptx.syntax import (
    DTYPES,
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

_SINK = Special("_")
_FARTHEST = 256  # instructions from a load to its condition
_ONLY_COMPUTE = {"mov", "cvt", "add", "sub", "mul", "mad", "fma", "div", "rcp", "sqrt", "neg", "abs", "min", "max"}
_ONLY_COMPUTE |= {"and", "or", "xor", "not", "shl", "shr", "bfe", "bfi", "prmt", "setp", "selp", "cvta", "ld"}
_ONLY_COMPUTE |= {"popc", "clz", "brev", "bfind", "shf", "lop3", "mul24", "mad24", "sad", "dp2a", "dp4a", "set", "slct"}
_ONLY_COMPUTE |= {"rsqrt", "ex2", "lg2", "sin", "cos", "tanh", "copysign", "testp", "cnot"}


def with_guarded_copies(body: list[Instruction | Label]) -> tuple[list[Instruction | Label], set[Instruction]]:
    """The code with the copies, and the loads that they stand for."""
    loads = [(position, item) for position, item in enumerate(body) if isinstance(item, Instruction) and _loads(item)]
    if not loads:
        return body, set()
    uses = Counter(register for item in body if isinstance(item, Instruction) for register in _read(item))
    copies: dict[Instruction | Label, list[Instruction]] = defaultdict(list)
    speculative = set()
    for position, load in loads:
        parts = _used_elements(load, uses)
        # The compiler reads ahead only at addresses that it knows.
        address = load.operands[1]
        is_known = isinstance(address, AddressOperand) and isinstance(address.base, PtxVariable)
        conditions = (
            _conditions(load, _reach(load, body[position + 1 : position + _FARTHEST]), uses) if is_known else []
        )
        whole = replace(load, operands=[Several("{", (_SINK,) * len(list(registers_in(load.operands[0])))), address])
        for user, guard in conditions or ([(load, None)] if parts else []):
            copies[user] += [replace(part, guard=guard) for part in parts or [whole]]
            speculative.add(load)
    return [new for item in body for new in (*copies.get(item, ()), item)], speculative


def _loads(instruction: Instruction) -> bool:
    return instruction.opcode.startswith("ld.shared") and not instruction.guard and len(instruction.operands) == 2


def _used_elements(load: Instruction, uses: Counter[Register]) -> list[Instruction]:
    """A load for each element of a vector that is used, unless all are."""
    (target, address), words = load.operands, load.opcode.split(".")
    if not isinstance(target, Several) or not isinstance(address, AddressOperand) or words[-1] not in DTYPES:
        return []
    used = [index for index, item in enumerate(target.items) if isinstance(item, Register) and uses[item]]
    if len(used) == len(target.items):
        return []
    size = DTYPES[words[-1]].itemsize
    addresses = (AddressOperand(address.base, address.offset + index * size) for index in used)
    return [replace(load, opcode=f"ld.shared.{words[-1]}", operands=[_SINK, each]) for each in addresses]


def _read(instruction: Instruction) -> list[Register]:
    computes = _name(instruction) in _ONLY_COMPUTE
    operands = [*instruction.operands[computes:], *filter(None, [instruction.guard])]
    return [register for operand in operands for register in registers_in(operand)]


def _name(statement: Instruction | Label) -> str:
    return "label" if isinstance(statement, Label) else statement.opcode.partition(".")[0]


def _only_computes(statement: Instruction | Label) -> bool:
    return isinstance(statement, Instruction) and not statement.guard and _name(statement) in _ONLY_COMPUTE


def _reach(load: Instruction, following: list[Instruction | Label]) -> list[Instruction]:
    """The instructions among which the load's condition may be. Mostly they end at the first branch or store.

    They go on where the compiler keeps the variable in the load's register, which it then sets after each store.
    """
    far = takewhile(lambda item: _only_computes(item) or _name(item) in ("label", "bra", "st"), following)
    instructions = [item for item in far if isinstance(item, Instruction)]
    target, address = load.operands
    is_kept = any(
        (_name(store), store.operands[:1], _name(move), move.operands[:1]) == ("st", [address], "mov", [target])
        for store, move in pairwise(instructions)
    )
    reached = filter(_only_computes, instructions) if is_kept else takewhile(_only_computes, following)
    return [item for item in reached if isinstance(item, Instruction)]


def _conditions(
    load: Instruction, following: list[Instruction], uses: Counter[Register]
) -> list[tuple[Instruction, Operand | None]]:
    """Each instruction that keeps or drops what came of the load, and when it keeps it. Empty if it has another use."""
    derived = set(registers_in(load.operands[0]))
    uses_left = sum(uses[register] for register in derived)
    found: list[tuple[Instruction, Operand | None]] = []
    for item in following:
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
