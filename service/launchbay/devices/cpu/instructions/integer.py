"""Integer arithmetic."""

import numpy as np

from launchbay.devices.cpu.instructions.table import computes
from launchbay.devices.cpu.ptx.syntax import BITS, DTYPES, Array, DType
from launchbay.devices.cpu.site import Opcode

INTEGERS = "{s16,u16,s32,u32,s64,u64}"
_WORDS = "{s32,u32,s64,u64}"
_LOW_HALF = 0xFFFFFFFF


def unsigned(value: Array) -> Array:
    return value.view(BITS[value.itemsize])


def saturate(value: Array, dtype: DType) -> Array:
    own, limits = np.iinfo(value.dtype), np.iinfo(dtype)
    clipped: Array = np.clip(value, max(own.min, limits.min), min(own.max, limits.max))
    return clipped.astype(dtype)


def fields(word: Array, bits: int, signed: bool) -> list[Array]:
    """The bytes or halves of 32-bit words, lowest first, as 64-bit integers."""
    dtype = np.dtype(f"{'i' if signed else 'u'}{bits // 8}")
    return [(word >> shift).astype(dtype).astype(np.int64) for shift in range(0, 32, bits)]


def _widen(value: Array) -> Array:
    return value.astype(f"{value.dtype.kind}{2 * value.itemsize}")


@computes(f"add.{INTEGERS}", "T = T T")
def _add(op: Opcode, a: Array, b: Array) -> Array:
    return a + b


@computes(f"sub.{INTEGERS}", "T = T T")
def _subtract(op: Opcode, a: Array, b: Array) -> Array:
    return a - b


@computes("{add,sub}.sat.s32", "T = T T")
def _add_saturating(op: Opcode, a: Array, b: Array) -> Array:
    return saturate(_widen(a) + b if op.name == "add" else _widen(a) - b, a.dtype)


@computes(f"mul.lo.{INTEGERS}", "T = T T")
def _low_product(op: Opcode, a: Array, b: Array) -> Array:
    return a * b


@computes("mul.wide.{s16,u16,s32,u32}", "W = T T")
def _wide_product(op: Opcode, a: Array, b: Array) -> Array:
    return _widen(a) * _widen(b)


@computes(f"mul.hi.{INTEGERS}", "T = T T")
def _high_product(op: Opcode, a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        return (_wide_product(op, a, b) >> 8 * a.itemsize).astype(a.dtype)
    x, y = unsigned(a), unsigned(b)
    x_low, x_high, y_low, y_high = x & _LOW_HALF, x >> 32, y & _LOW_HALF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    other = x_low * y_high + (middle & _LOW_HALF)
    high: Array = (x_high * y_high + (middle >> 32) + (other >> 32)).view(a.dtype)
    return high - (a >> 63 & b) - (b >> 63 & a) if a.dtype.kind == "i" else high


@computes(f"mad.lo.{INTEGERS}", "T = T T T")
def _low_product_plus(op: Opcode, a: Array, b: Array, c: Array) -> Array:
    result: Array = a * b + c
    return result


@computes("mad.wide.{s16,u16,s32,u32}", "W = T T W")
def _wide_product_plus(op: Opcode, a: Array, b: Array, c: Array) -> Array:
    return _wide_product(op, a, b) + c


@computes("mul24.{lo,hi}.{s32,u32}", "T = T T")
def _product24(op: Opcode, a: Array, b: Array) -> Array:
    product = _wide_product(op, a << 8 >> 8, b << 8 >> 8)
    return (product >> 16 if "hi" in op.flags else product).astype(a.dtype)


@computes(f"mad.hi.{INTEGERS}", "T = T T T")
@computes("mad24.{lo,hi}.{s32,u32}", "T = T T T")
@computes("{mad,mad24}.hi.sat.s32", "T = T T T")
def _partial_product_plus(op: Opcode, a: Array, b: Array, c: Array) -> Array:
    product = _high_product(op, a, b) if op.name == "mad" else _product24(op, a, b)
    return saturate(_widen(product) + c, c.dtype) if "sat" in op.flags else product + c


@computes(f"sad.{INTEGERS}", "T = T T T")
def _difference_plus(op: Opcode, a: Array, b: Array, c: Array) -> Array:
    result: Array = np.maximum(a, b) - np.minimum(a, b) + c
    return result


@computes(f"{{div,rem}}.{INTEGERS}", "T = T T")
def _divide(op: Opcode, a: Array, b: Array) -> Array:
    if a.dtype.kind == "u":
        quotient = a // b
    else:
        quotient = (unsigned(np.abs(a)) // unsigned(np.abs(b))).view(a.dtype)
        quotient = np.where((a ^ b) < 0, -quotient, quotient)
    result: Array = quotient if op.name == "div" else a - quotient * b
    # PTX leaves division by zero to the machine. NVIDIA's sets every bit.
    return result if b.all() else np.where(b == 0, ~np.zeros_like(b), result)


@computes("abs.{s16,s32,s64}", "T = T")
def _absolute(op: Opcode, a: Array) -> Array:
    return np.abs(a)


@computes("neg.{s16,s32,s64}", "T = T")
def _negate(op: Opcode, a: Array) -> Array:
    return -a


@computes(f"{{min,max}}.{INTEGERS}", "T = T T")
@computes("{min,max}.relu.s32", "T = T T")
def _extreme(op: Opcode, a: Array, b: Array) -> Array:
    result: Array = np.minimum(a, b) if op.name == "min" else np.maximum(a, b)
    return np.maximum(result, 0) if "relu" in op.flags else result


@computes("{add,min,max}.{u16x2,s16x2}", "T = T T")
@computes("{min,max}.relu.s16x2", "T = T T")
def _on_halves(op: Opcode, a: Array, b: Array) -> Array:
    apply = _add if op.name == "add" else _extreme
    halves = zip(fields(a, 16, op.type == "s16x2"), fields(b, 16, op.type == "s16x2"), strict=True)
    low, high = (apply(op, x, y) & 0xFFFF for x, y in halves)
    return (low | high << 16).astype(np.uint32)


@computes("dp4a.{u32,s32}.{u32,s32}", "u32 = u32 u32 u32")
@computes("dp2a.{lo,hi}.{u32,s32}.{u32,s32}", "u32 = u32 u32 u32")
def _dot_product(op: Opcode, a: Array, b: Array, c: Array) -> Array:
    left = fields(a, 8 if op.name == "dp4a" else 16, op.types[0] == "s32")
    right = fields(b, 8, op.types[1] == "s32")[2 if "hi" in op.flags else 0 :]
    return sum((x * y for x, y in zip(left, right, strict=False)), c).astype(np.uint32)


@computes(f"{{add,sub}}.cc.{_WORDS}", "T C = T T")
@computes(f"{{addc,subc}}.cc.{_WORDS}", "T C = T T C")
@computes(f"{{addc,subc}}.{_WORDS}", "T = T T C")
def _add_with_carry(op: Opcode, a: Array, b: Array, carry: Array | None = None) -> Array | tuple[Array, Array]:
    """As in the hardware, a subtraction adds the complement, so that the flag is set where nothing was borrowed."""
    subtracts = op.name.startswith("sub")
    a, b = unsigned(a), unsigned(~b if subtracts else b)
    partial = a + b
    total = partial + (np.array([subtracts]) if carry is None else carry)
    return (total, (partial < a) | (total < partial)) if "cc" in op.flags else total


@computes(f"mad.{{lo,hi}}.cc.{_WORDS}", "T C = T T T")
@computes(f"madc.{{lo,hi}}.cc.{_WORDS}", "T C = T T T C")
@computes(f"madc.{{lo,hi}}.{_WORDS}", "T = T T T C")
def _product_with_carry(op: Opcode, a: Array, b: Array, c: Array, *carry: Array) -> Array | tuple[Array, Array]:
    return _add_with_carry(op, _high_product(op, a, b) if "hi" in op.flags else a * b, c, *carry)


@computes("cvt.{u8,s8,u16,s16,u32,s32,u64,s64}.{u8,s8,u16,s16,u32,s32,u64,s64}", "D = T")
def _resize(op: Opcode, a: Array) -> Array:
    return a.astype(DTYPES[op.types[0]])


@computes("cvt.sat.{u8,u16,u32,u64}.{s8,s16,s32,s64}", "D = T")
@computes("cvt.sat.{s8.u8,s16.u16,s32.u32,s64.u64,s8.s16,s8.s32,s16.s32,s8.s64,s16.s64,s32.s64}", "D = T")
@computes("cvt.sat.{u,s}{8.u16,8.u32,16.u32,8.u64,16.u64,32.u64}", "D = T")
def _resize_saturating(op: Opcode, a: Array) -> Array:
    return saturate(a, DTYPES[op.types[0]])


@computes("cvt.pack.sat.{u16,s16}.s32", "u32 = s32 s32")
@computes("cvt.pack.sat.{u8,s8}.s32.b32", "u32 = s32 s32 u32")
def _pack_saturating(op: Opcode, a: Array, b: Array, rest: Array | None = None) -> Array:
    dtype = DTYPES[op.types[0]]
    high, low = (unsigned(saturate(value, dtype)).astype(np.uint32) for value in (a, b))
    packed = high << 8 * dtype.itemsize | low
    return packed if rest is None else packed | rest << 16
