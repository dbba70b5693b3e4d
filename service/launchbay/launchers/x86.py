"""Where C++ leaves a result undefined, a GPU saturates. These steps give what an x86 gives."""

import math
from collections.abc import Callable

import numpy as np

from launchbay.devices.cpu.ptx.syntax import DTYPES, Register
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import Group, InstructionStep

_ROUND: dict[str, Callable[[float], int]] = {"rzi": math.trunc, "rmi": math.floor, "rpi": math.ceil, "rni": round}


def overflowing(site: Site, step: InstructionStep) -> InstructionStep:
    """The step itself, for other instructions. The compiler's own use of 64-bit shifts counts on a GPU's result."""
    op = site.opcode
    if op.name == "cvt" and op.type in ("f32", "f64") and op.types[0][0] in "su":
        return _conversion(site)
    if op.name in ("shl", "shr") and op.type.endswith("32") and isinstance(site.operands[2], Register):
        return _shift(site)
    return step


def _shift(site: Site) -> InstructionStep:
    kind, shift = site.opcode.type, np.left_shift if site.opcode.name == "shl" else np.right_shift
    write = site.writer(site.operands[0], kind)
    value, count = (site.reader(operand, kind) for operand in site.operands[1:])
    return lambda group: write(group, shift(value(group), count(group) & 31))


def _conversion(site: Site) -> InstructionStep:
    """x86 converts to signed integers of 32 or 64 bits, and gives the lowest for what does not fit."""
    kind, to_integer = site.opcode.types[0], _ROUND[site.opcode.rounding]
    write, read = site.writer(site.operands[0], kind), site.reader(site.operands[1], site.opcode.type)
    lowest = -(1 << (63 if kind in ("u32", "s64", "u64") else 31))

    def convert(group: Group) -> None:
        value = float(read(group)[0])
        whole = to_integer(value) if math.isfinite(value) else lowest
        if kind == "u64" and value >= -lowest:
            whole = whole if value < 1 << 64 else 0
        elif not lowest <= whole < -lowest:
            whole = lowest
        write(group, np.array([whole % (1 << 64)], np.uint64).astype(DTYPES[kind]))

    return convert
