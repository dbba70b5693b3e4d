"""Logic, shifts and bit fields."""

import numpy as np

from launchbay.devices.cpu.instructions.integer import INTEGERS, unsigned
from launchbay.devices.cpu.instructions.table import computes
from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.site import Opcode

_LOGICAL = "{pred,b16,b32,b64}"
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)
# The byte selectors that each mode of prmt stands for, by the low two bits of its third operand.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _amount(count: Array, value: Array) -> Array:
    """A shift count in the value's own type. NumPy, like PTX, shifts everything out from the width on."""
    return np.minimum(count, 8 * value.itemsize).astype(value.dtype)


def _low_bits(count: Array, like: Array) -> Array:
    return ~(~np.zeros(1, like.dtype) << _amount(count, like))


def _extended(a: Array, length: Array) -> Array:
    """The low bits, extended as the type is signed or not."""
    spare = 8 * a.itemsize - _amount(length, a)
    result: Array = a << spare >> spare
    return result


def _bit_length(a: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(np.uint32)


def _join(low: Array, high: Array) -> Array:
    result: Array = high.astype(np.uint64) << 32 | low
    return result


@computes(f"and.{_LOGICAL}", "T = T T")
def _and(op: Opcode, a: Array, b: Array) -> Array:
    return a & b


@computes(f"or.{_LOGICAL}", "T = T T")
def _or(op: Opcode, a: Array, b: Array) -> Array:
    return a | b


@computes(f"xor.{_LOGICAL}", "T = T T")
def _xor(op: Opcode, a: Array, b: Array) -> Array:
    return a ^ b


@computes(f"not.{_LOGICAL}", "T = T")
def _not(op: Opcode, a: Array) -> Array:
    return ~a


@computes("cnot.{b16,b32,b64}", "T = T")
def _is_zero(op: Opcode, a: Array) -> Array:
    return np.equal(a, 0).astype(a.dtype)


@computes("lop3.b32", "T = T T T T")
def _look_up(op: Opcode, a: Array, b: Array, c: Array, table: Array) -> Array:
    result = np.zeros(1, np.uint32)
    for row in range(8):
        if table.item(0) >> row & 1:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
    return result


@computes("shl.{b16,b32,b64}", "T = T u32")
def _shift_left(op: Opcode, a: Array, count: Array) -> Array:
    return a << _amount(count, a)


@computes("shr.{b16,b32,b64}", "T = T u32")
@computes(f"shr.{INTEGERS}", "T = T u32")
def _shift_right(op: Opcode, a: Array, count: Array) -> Array:
    return a >> _amount(count, a)


@computes("shf.{l,r}.{clamp,wrap}.b32", "T = T T u32")
def _funnel_shift(op: Opcode, low: Array, high: Array, count: Array) -> Array:
    count = np.minimum(count, 32) if "clamp" in op.flags else count & 31
    result: Array = high << count | low >> 32 - count if "l" in op.flags else low >> count | high << 32 - count
    return result


@computes("popc.{b32,b64}", "u32 = T")
def _count_ones(op: Opcode, a: Array) -> Array:
    return np.bitwise_count(a).astype(np.uint32)


@computes("clz.{b32,b64}", "u32 = T")
def _count_leading_zeros(op: Opcode, a: Array) -> Array:
    return 8 * a.itemsize - _bit_length(a)


@computes("bfind{,.shiftamt}.{u32,s32,u64,s64}", "u32 = T")
def _find_highest(op: Opcode, a: Array) -> Array:
    length = _bit_length(unsigned(np.where(a < 0, ~a, a)))
    return np.where(length == 0, length - 1, 8 * a.itemsize - length) if "shiftamt" in op.flags else length - 1


@computes("fns.b32", "T = T u32 s32")
def _find_nth(op: Opcode, mask: Array, base: Array, offset: Array) -> Array:
    remaining = np.maximum(np.abs(offset.astype(np.int64)), 1)
    found = np.full(1, 0xFFFFFFFF, np.uint32)
    for distance in range(32):
        position = np.where(offset < 0, base - distance, base + distance)
        is_set = (mask >> position & 1 == 1) & ((offset != 0) | (distance == 0))
        remaining = remaining - is_set
        found = np.where(is_set & (remaining == 0), position, found)
    return np.where(offset == -(2**31), 0, found)  # as on the GPU


@computes("brev.{b32,b64}", "T = T")
def _reverse(op: Opcode, a: Array) -> Array:
    return _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(a.dtype)


def _field(a: Array, start: Array, length: Array) -> tuple[Array, Array]:
    return (start & 0xFF, length & 0xFF) if a.itemsize == 4 else (start, length)


@computes("bfe.{u32,s32,u64,s64}", "T = T u32 u32")
def _extract(op: Opcode, a: Array, start: Array, length: Array) -> Array:
    start, length = _field(a, start, length)
    return _extended(a >> _amount(start, a), length)


@computes("bfi.{b32,b64}", "T = T T u32 u32")
def _insert(op: Opcode, field: Array, a: Array, start: Array, length: Array) -> Array:
    start, length = _field(a, start, length)
    mask = _low_bits(length, a) << _amount(start, a)
    return a & ~mask | field << _amount(start, a) & mask


@computes("szext.{clamp,wrap}.{u32,s32}", "T = T u32")
def _extend(op: Opcode, a: Array, length: Array) -> Array:
    return _extended(a, length & 31 if "wrap" in op.flags else length)


@computes("bmsk.{clamp,wrap}.b32", "T = u32 u32")
def _mask(op: Opcode, start: Array, length: Array) -> Array:
    if "wrap" in op.flags:
        start, length = start & 31, length & 31
    return _low_bits(length, length) << start


@computes("prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "T = T T T")
def _permute(op: Opcode, low: Array, high: Array, selectors: Array) -> Array:
    for mode in op.flags:
        selectors = np.array(_PERMUTATIONS[mode], np.uint32)[selectors & 3]
    source = _join(low, high)
    result: Array = np.zeros(1, np.uint32)
    for position in range(4):
        selector = selectors >> 4 * position
        byte = (source >> (selector & 7) * 8).astype(np.uint32) & 0xFF
        if (selector & 8).any():
            byte = np.where(selector & 8, (byte >> 7) * 0xFF, byte)
        result = result | byte << 8 * position
    return result
