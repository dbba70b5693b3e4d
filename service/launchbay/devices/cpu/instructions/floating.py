"""Floating-point arithmetic. Approximate instructions give the nearest value, which is within their stated error."""

from collections.abc import Callable

import numpy as np

from launchbay.devices.cpu.instructions.floats import arithmetic
from launchbay.devices.cpu.instructions.integer import unsigned
from launchbay.devices.cpu.instructions.table import Compute, computes
from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.rounding import F64, Format, flush, fused, narrow, quotient, square_root
from launchbay.devices.cpu.site import Opcode

ROUNDING = "{.rn,.rz,.rm,.rp}"
_OPTIONAL_ROUNDING = "{,.rn,.rz,.rm,.rp}"
_HIGH_WORD = 0xFFFFFFFF << 32
_APPROXIMATIONS: dict[str, Callable[[Array], Array]] = {
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "rcp": np.reciprocal,
}


def _in_every_format(name: str) -> Callable[[Compute], Compute]:
    def add(compute: Compute) -> Compute:
        computes(f"{name}{_OPTIONAL_ROUNDING}{{,.ftz}}{{,.sat}}.f32", "T = T T")(compute)
        computes(f"{name}{_OPTIONAL_ROUNDING}.f64", "T = T T")(compute)
        computes(f"{name}{{,.rn}}{{,.ftz}}{{,.sat}}.{{f16,f16x2}}", "T = T T")(compute)
        return computes(f"{name}{{,.rn}}.{{bf16,bf16x2}}", "T = T T")(compute)

    return add


def _is_native(op: Opcode, format: Format) -> bool:
    """float32 has over twice the precision of the 16-bit formats, so rounding its sums and products again is safe."""
    return op.rounding == "rn" and format.subnormals


def _nearest(result: Array, format: Format) -> Array:
    return result if format is F64 else narrow(result, format, "rn")


@_in_every_format("add")
@arithmetic
def add(op: Opcode, format: Format, a: Array, b: Array) -> Array:
    if _is_native(op, format):
        return _nearest(a + b, format)
    return fused(a, np.ones(1, a.dtype), b, format, op.rounding)


@_in_every_format("sub")
@arithmetic
def _subtract(op: Opcode, format: Format, a: Array, b: Array) -> Array:
    if _is_native(op, format):
        return _nearest(a - b, format)
    return fused(a, np.ones(1, a.dtype), -b, format, op.rounding)


@_in_every_format("mul")
@arithmetic
def _multiply(op: Opcode, format: Format, a: Array, b: Array) -> Array:
    if _is_native(op, format):
        return _nearest(a * b, format)
    keeps_sign = np.array([0.0 if op.rounding == "rm" else -0.0], a.dtype)
    return fused(a, b, keeps_sign, format, op.rounding)


@computes(f"{{fma,mad}}{ROUNDING}{{,.ftz}}{{,.sat}}.f32", "T = T T T")
@computes(f"{{fma,mad}}{ROUNDING}.f64", "T = T T T")
@computes("fma.rn{,.ftz}{,.sat,.relu}.{f16,f16x2}", "T = T T T")
@computes("fma.rn{,.relu}.{bf16,bf16x2}", "T = T T T")
@arithmetic
def _multiply_add(op: Opcode, format: Format, a: Array, b: Array, c: Array) -> Array:
    return fused(a, b, c, format, op.rounding)


@computes("div{.full,.rn,.rz,.rm,.rp}{,.ftz}.f32", "T = T T")
@computes(f"div{ROUNDING}.f64", "T = T T")
@arithmetic
def _divide(op: Opcode, format: Format, a: Array, b: Array) -> Array:
    return quotient(a, b, format, op.rounding)


@computes("div.approx{,.ftz}.f32", "T = T T")
@arithmetic
def _divide_quickly(op: Opcode, format: Format, a: Array, b: Array) -> Array:
    """The GPU multiplies by the reciprocal, which is zero for the largest divisors."""
    return np.where(np.abs(b) > 2.0**126, a * np.copysign(np.float32(0), b), a / b)


@computes("rcp{.approx,.rn,.rz,.rm,.rp}{,.ftz}.f32", "T = T")
@computes(f"rcp{ROUNDING}.f64", "T = T")
@arithmetic
def _reciprocal(op: Opcode, format: Format, a: Array) -> Array:
    return quotient(np.ones(1, a.dtype), a, format, op.rounding)


@computes("sqrt{.approx,.rn,.rz,.rm,.rp}{,.ftz}.f32", "T = T")
@computes(f"sqrt{ROUNDING}.f64", "T = T")
@arithmetic
def _square_root(op: Opcode, format: Format, a: Array) -> Array:
    return square_root(a, format, op.rounding)


@computes("{sin,cos,lg2,ex2,rsqrt}.approx{,.ftz}.f32", "T = T")
@computes("tanh.approx.{f32,f16,f16x2,bf16,bf16x2}", "T = T")
@computes("ex2.approx.{f16,f16x2,ftz.bf16,ftz.bf16x2}", "T = T")
@computes("rsqrt.approx.f64", "T = T")
@arithmetic
def _approximate(op: Opcode, format: Format, a: Array) -> Array:
    return _nearest(_APPROXIMATIONS[op.name](a.astype(np.float64)), format)


@computes("{rcp,rsqrt}.approx.ftz.f64", "T = T")
def _approximate_high_word(op: Opcode, a: Array) -> Array:
    """These read and write only the upper 32 bits."""
    high = flush((a.view(np.uint64) & _HIGH_WORD).view(np.float64), F64)
    result = flush(_APPROXIMATIONS[op.name](high), F64)
    return np.where(np.isnan(result), np.uint64(0x7FFFFFFF << 32), result.view(np.uint64) & _HIGH_WORD)


@computes("{abs,neg}{,.ftz}.{f32,f16,f16x2}", "T = T")
@computes("{abs,neg}.{f64,bf16,bf16x2}", "T = T")
@arithmetic
def _change_sign(op: Opcode, format: Format, a: Array) -> Array:
    return np.abs(a) if op.name == "abs" else -a


@computes("copysign.{f32,f64}", "T = T T")
def _copy_sign(op: Opcode, sign: Array, a: Array) -> Array:
    return np.copysign(a, sign)


@computes("{min,max}{,.ftz}{,.NaN}{,.xorsign.abs}.{f32,f16,f16x2}", "T = T T")
@computes("{min,max}{,.NaN}{,.xorsign.abs}.{bf16,bf16x2}", "T = T T")
@computes("{min,max}.f64", "T = T T")
@arithmetic
def _extreme(op: Opcode, format: Format, a: Array, b: Array) -> Array:
    x, y = (np.abs(a), np.abs(b)) if "abs" in op.flags else (a, b)
    # The sign is worked out apart, because negative zero is the smaller one.
    signs = unsigned(x) | unsigned(y) if op.name == "min" else unsigned(x) & unsigned(y)
    result = np.copysign(np.minimum(x, y) if op.name == "min" else np.maximum(x, y), signs.view(x.dtype))
    if "NaN" not in op.flags and np.isnan(result).any():
        result = np.where(np.isnan(x), y, np.where(np.isnan(y), x, result))
    return np.where(np.signbit(a) ^ np.signbit(b), -result, result) if "xorsign" in op.flags else result
