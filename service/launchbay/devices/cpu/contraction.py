"""Fuses multiplications into additions where NVIDIA's assembler does, so that results match the GPU's to the bit.

PTX allows this for `mul` and `add` or `sub` without a rounding modifier. The assembler does it within a basic block,
for products that only sums read. Those with one use go first. Of two in one sum it takes the one with fewer uses, or
else the first, and from then on it needs the other as a value.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from launchbay.devices.cpu.ptx.syntax import (
    BITS,
    DTYPES,
    AddressOperand,
    Instruction,
    Label,
    Operand,
    Register,
    registers_in,
)
from launchbay.devices.cpu.site import split_opcode

_FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")
_BLOCK_ENDS = ("bra", "brx", "call", "ret", "exit", "trap", "membar", "fence")


@dataclass(eq=False)
class _Product:
    instruction: Instruction
    uses: int = 0  # by sums
    needed: bool = False  # as a value
    factors: list[Register] = field(default_factory=list)  # copies, as the originals may change before a sum


class _Term(NamedTuple):
    """An operand of a sum that is a product."""

    product: _Product
    position: int
    negated: bool


def contract(body: list[Instruction | Label]) -> list[Instruction | Label]:
    if not any(isinstance(item, Instruction) and _is_product(item) for item in body):
        return body
    stretches = list(_stretches(body))
    lasting = {register for stretch in stretches for register in _inputs(stretch)}
    rewritten: dict[Instruction | Label, list[Instruction]] = {}
    for stretch in stretches:
        sums = _sums(stretch, lasting)
        for only_single_uses in (True, False):
            for instruction, terms in list(sums.items()):
                free = [term for term in terms if not term.product.needed]
                best = min(free, key=lambda term: term.product.uses, default=None)
                if best is None or (only_single_uses and best.product.uses > 1):
                    continue
                for term in sums.pop(instruction):
                    term.product.needed |= term is not best
                if not best.product.factors:
                    rewritten[best.product.instruction] = _keep_factors(best.product)
                rewritten[instruction] = _fuse(instruction, best)
    return [new for item in body for new in rewritten.get(item, [item])]


def _is_product(instruction: Instruction) -> bool:
    op, operands = split_opcode(instruction.opcode), instruction.operands
    if op.name != "mul" or op.type not in _FLOATS or not op.flags <= {"ftz"} or instruction.guard is not None:
        return False
    return len(operands) == 3 and isinstance(operands[0], Register)


def _ends_block(instruction: Instruction) -> bool:
    """Whether it is a jump, or the assembler expands it into code that has one."""
    op = split_opcode(instruction.opcode)
    if op.name in ("div", "rem", "rcp", "sqrt", "rsqrt"):
        is_exact = op.type in _FLOATS and not op.flags & {"approx", "full"}
        return is_exact or op.type in ("s32", "s64", "u64") or (op.type == "f64" and "ftz" not in op.flags)
    return op.name in _BLOCK_ENDS or (instruction.guard is not None and op.name in ("ld", "st", "atom", "red"))


def _stretches(body: list[Instruction | Label]) -> Iterator[list[Instruction]]:
    """The basic blocks, as the assembler sees them."""
    instructions = [item for item in body if isinstance(item, Instruction)]
    named = [operand for item in instructions for operand in item.operands if isinstance(operand, Label)]
    targets = {target for label in named for target in (label, *label.targets)}
    stretch: list[Instruction] = []
    for item in body:
        if isinstance(item, Instruction):
            stretch.append(item)
        if _ends_block(item) if isinstance(item, Instruction) else item in targets:
            yield stretch
            stretch = []
    yield stretch


def _written(instruction: Instruction) -> list[Register]:
    return list(registers_in(instruction.operands[0])) if instruction.operands else []


def _read(instruction: Instruction) -> Iterator[tuple[int, Register]]:
    """With their positions. A guarded instruction may keep what its destination holds, which counts as a read."""
    for position, operand in enumerate(instruction.operands):
        if position or instruction.guard is not None or isinstance(operand, AddressOperand):
            yield from ((position, register) for register in registers_in(operand))


def _inputs(stretch: list[Instruction]) -> Iterator[Register]:
    written: set[Register] = set()
    for instruction in stretch:
        yield from (register for _, register in _read(instruction) if register not in written)
        written.update(_written(instruction))


def _sums(stretch: list[Instruction], lasting: set[Register]) -> dict[Instruction, list[_Term]]:
    sums: dict[Instruction, list[_Term]] = {}
    holders: dict[Register, tuple[_Product, bool]] = {}  # and whether they hold its negation
    for instruction in stretch:
        op, operands = split_opcode(instruction.opcode), instruction.operands
        result = None
        for position, register in _read(instruction):
            if register not in holders:
                continue
            product, negated = holders[register]
            source = split_opcode(product.instruction.opcode)
            plain = position > 0 and operands[position] is register and isinstance(operands[0], Register)
            alike = plain and op.types == source.types and op.flags - {"sat"} == source.flags
            if alike and op.name in ("add", "sub") and len(operands) == 3:
                product.uses += 1
                product.needed |= operands[1] is operands[2]
                sums.setdefault(instruction, []).append(_Term(product, position, negated))
            elif instruction.guard is None and ((plain and op.name == "mov") or (alike and op.name == "neg")):
                result = product, negated ^ (op.name == "neg")
            else:
                product.needed = True
        if _is_product(instruction):
            result = _Product(instruction), False
        for register in _written(instruction):
            holders.pop(register, None)
            if result:
                holders[register] = result
    for register in holders.keys() & lasting:
        holders[register][0].needed = True
    return sums


def _applied(name: str, operand: Operand, like: Instruction, lines: list[Instruction]) -> Register:
    """Add a line that puts an operand, moved or negated, into a new register."""
    type = split_opcode(like.opcode).type
    register = Register("a factor", BITS[DTYPES[type].itemsize])
    lines.append(replace(like, opcode=f"{name}.{type}", operands=[register, operand], guard=None))
    return register


def _keep_factors(product: _Product) -> list[Instruction]:
    multiply = product.instruction
    lines: list[Instruction] = []
    product.factors = [_applied("mov", factor, multiply, lines) for factor in multiply.operands[1:]]
    return [*lines, multiply]


def _fuse(instruction: Instruction, term: _Term) -> list[Instruction]:
    op = split_opcode(instruction.opcode)
    lines: list[Instruction] = []
    (a, b), other = term.product.factors, instruction.operands[3 - term.position]
    if term.negated ^ (op.name == "sub" and term.position == 2):
        a = _applied("neg", a, instruction, lines)
    if op.name == "sub" and term.position == 1:
        other = _applied("neg", other, instruction, lines)
    opcode = ".".join(["fma", "rn", *op.flags, op.type])
    return [*lines, replace(instruction, opcode=opcode, operands=[instruction.operands[0], a, b, other])]
