"""The video instructions, on whole operands. Those that select bytes or halves are not supported."""

from collections.abc import Callable

import numpy as np

from launchbay.devices.cpu.instructions.integer import fields, saturate
from launchbay.devices.cpu.instructions.table import computes
from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.site import Opcode

_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vavrg": lambda a, b: (a + b + (a + b >= 0)) >> 1,
    "vmin": np.minimum,
    "vmax": np.maximum,
}


@computes("{vadd,vsub,vabsdiff,vavrg,vmin,vmax}{2,4}.{u32.u32.u32,s32.s32.s32}{,.sat,.add}", "u32 = u32 u32 u32")
def _by_field(op: Opcode, a: Array, b: Array, c: Array) -> Array:
    bits, signed = 32 // int(op.name[-1]), op.type == "s32"
    results = list(map(_OPERATIONS[op.name[:-1]], fields(a, bits, signed), fields(b, bits, signed)))
    if "add" in op.flags:
        return sum(results, c).astype(np.uint32)
    if "sat" in op.flags:
        results = [saturate(result, np.dtype(f"{'i' if signed else 'u'}{bits // 8}")) for result in results]
    parts = [result.astype(np.uint32) % (1 << bits) << bits * place for place, result in enumerate(results)]
    return sum(parts[1:], parts[0])


@computes("{vshl,vshr}.u32.u32.u32.{clamp,wrap}", "T = T T")
@computes("{vshl,vshr}.u32.u32.u32.{clamp,wrap}.add", "T = T T T")
def _shift(op: Opcode, a: Array, count: Array, addend: Array | None = None) -> Array:
    count = count & 31 if "wrap" in op.flags else count
    shifted = a << count if op.name == "vshl" else a >> count
    return shifted if addend is None else shifted + addend
