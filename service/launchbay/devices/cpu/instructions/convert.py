"""Conversions to, from and between floats."""

import ml_dtypes
import numpy as np

from launchbay.devices.cpu.instructions.floating import ROUNDING
from launchbay.devices.cpu.instructions.floats import (
    FORMATS,
    clamp,
    decode,
    encode,
    encode_keeping_nan,
    halves,
    join_halves,
    propagate,
)
from launchbay.devices.cpu.instructions.table import computes
from launchbay.devices.cpu.ptx.syntax import DTYPES, Array
from launchbay.devices.cpu.rounding import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    TF32,
    Format,
    flush,
    narrow,
    redirect,
    to_integer,
    to_odd,
    two_sum,
)
from launchbay.devices.cpu.site import Opcode

_INTEGERS = "{u8,s8,u16,s16,u32,s32,u64,s64}"
_WIDER_INTEGERS = "{u16,s16,u32,s32,u64,s64}"
_TO_INTEGER = "{.rni,.rzi,.rmi,.rpi}"
_BYTE_FORMATS = {"e4m3x2": (E4M3, ml_dtypes.float8_e4m3fn), "e5m2x2": (E5M2, ml_dtypes.float8_e5m2)}


def _source(op: Opcode, a: Array) -> Array:
    format = FORMATS[op.type]
    return decode(a, format, "ftz" in op.flags and format is F32)


def _finite(op: Opcode, value: Array, format: Format) -> Array:
    return np.clip(value, -format.largest, format.largest) if "satfinite" in op.flags else value


@computes(f"cvt{ROUNDING}{{,.ftz}}{{,.sat}}.f32.{_INTEGERS}", "D = T")
@computes(f"cvt{ROUNDING}{{,.sat}}.{{f16,f64}}.{_INTEGERS}", "D = T")
@computes(f"cvt{ROUNDING}.bf16.{_WIDER_INTEGERS}", "D = T")
def _from_integer(op: Opcode, a: Array) -> Array:
    format = FORMATS[op.types[0]]
    if a.itemsize < 8 or (format is F64 and op.rounding == "rn"):
        value = a.astype(np.float64)
    else:
        low = a & 0xFFFFFFFF
        nearest, error = two_sum((a - low).astype(np.float64), low.astype(np.float64))
        value = redirect(nearest, error, op.rounding) if format is F64 else to_odd(nearest, error)
    return encode(clamp(op, value if format is F64 else narrow(value, format, op.rounding)), format)


@computes(f"cvt{_TO_INTEGER}{{,.ftz}}{{,.sat}}.{_INTEGERS}.f32", "D = T")
@computes(f"cvt{_TO_INTEGER}{{,.sat}}.{_INTEGERS}.{{f16,f64}}", "D = T")
@computes(f"cvt{_TO_INTEGER}.{_WIDER_INTEGERS}.bf16", "D = T")
def _to_integer(op: Opcode, a: Array) -> Array:
    dtype = DTYPES[op.types[0]]
    limits = np.iinfo(dtype)
    value = to_integer(_source(op, a), op.rounding)
    result = value.astype(dtype)
    too_high = value >= float(limits.max + 1)
    if not (value >= limits.min).all() or too_high.any():
        result[too_high] = limits.max
        result[value < limits.min] = limits.min
        # A NaN gives zero, but only the top bit where either side has 64 bits.
        top_bit = limits.min or limits.max // 2 + 1
        result[np.isnan(value)] = top_bit if 8 in (a.itemsize, dtype.itemsize) else 0
    return result


@computes(f"cvt{ROUNDING}{{,.ftz}}{{,.sat}}.{{f32.f64,f16.f32}}", "D = T")
@computes(f"cvt{ROUNDING}{{,.sat}}.f16.f64", "D = T")
@computes(f"cvt{ROUNDING}.{{bf16.f32,ftz.bf16.f32,bf16.f64,bf16.f16,f16.bf16}}", "D = T")
@computes("cvt{.rn,.rz}{.relu,.satfinite,.relu.satfinite}.{f16,bf16}.f32", "D = T")
@computes("cvt{,.ftz}{,.sat}.{f64.f32,f32.f16}", "D = T")
@computes("cvt.{f64.f16,sat.f64.f16,f32.bf16,ftz.f32.bf16,f64.bf16,bf16.f16,f16.bf16}", "D = T")
@computes("cvt{,.rni,.rzi,.rmi,.rpi}{,.ftz}{,.sat}.f32.f32", "D = T")
@computes("cvt{,.rni,.rzi,.rmi,.rpi}{,.sat}.{f16.f16,f64.f64}", "D = T")
@computes(f"cvt{_TO_INTEGER}.bf16.bf16", "D = T")
def _between_floats(op: Opcode, a: Array) -> Array:
    source, format = FORMATS[op.type], FORMATS[op.types[0]]
    if source is format and not op.flags and format is not F16:
        return a
    # Where NaNs keep their payload, and that .ftz does nothing on the way to f16, is as the GPU does it.
    ftz = "ftz" in op.flags and format is not F16
    value = decode(a, source, ftz and source is F32)
    if op.rounding.endswith("i"):
        value = to_integer(value, op.rounding)
    if format is F64:
        value = (encode(value, F32) if ftz else value).astype(np.float64)
        return clamp(op, propagate(value, [value]))
    if source is not format:
        value = narrow(value, format, op.rounding)
    value = clamp(op, _finite(op, flush(value, format) if ftz else value, format))
    keeps_nan = source is F64 or (source is BF16 and format is F32 and not ftz)
    return encode_keeping_nan(value, format) if keeps_nan else encode(value, format)


@computes("cvt{.rn,.rz}{,.relu}{,.satfinite}.{f16x2,bf16x2}.f32", "D = T T")
def _to_pair(op: Opcode, high: Array, low: Array) -> Array:
    return join_halves(_between_floats(op, low), _between_floats(op, high))


@computes("cvt.rna{,.satfinite}.tf32.f32", "D = T")
def _to_tensor_float_away(op: Opcode, a: Array) -> Array:
    """This is integer arithmetic on the GPU, which shows in what becomes of a NaN."""
    unit = np.uint32(0x2000)
    bits = a.view(np.uint32)
    bits = np.where(np.isfinite(a), bits + unit // 2, bits) & ~(unit - 1)
    return np.where(np.isfinite(bits.view(np.float32)), bits, bits - unit) if "satfinite" in op.flags else bits


@computes("cvt{.rn,.rz,.rn.relu,.rz.relu}.tf32.f32", "D = T")
def _to_tensor_float(op: Opcode, a: Array) -> Array:
    value = clamp(op, narrow(a, TF32, op.rounding))
    return encode(value, F32).view(np.uint32) & 0xFFFFE000


@computes("cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f32", "D = T T")
@computes("cvt.rn.satfinite{,.relu}.{e4m3x2,e5m2x2}.f16x2", "D = T")
def _to_byte_pair(op: Opcode, *operands: Array) -> Array:
    format, dtype = _BYTE_FORMATS[op.types[0]]

    def convert(a: Array) -> Array:
        value = clamp(op, _finite(op, narrow(_source(op, a), format, "rn"), format))
        return np.where(np.isnan(value), np.uint16(0x7F), value.astype(dtype).view(np.uint8))

    low, high = halves(operands[0]) if op.type == "f16x2" else operands[::-1]
    result: Array = convert(high) << 8 | convert(low)
    return result


@computes("cvt.rn{,.relu}.f16x2.{e4m3x2,e5m2x2}", "D = T")
def _from_byte_pair(op: Opcode, a: Array) -> Array:
    _, dtype = _BYTE_FORMATS[op.type]
    values = (byte.astype(np.uint8).view(dtype).astype(np.float32) for byte in (a, a >> 8))
    return join_halves(*(encode(clamp(op, value), F16) for value in values))
