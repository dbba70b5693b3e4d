"""What float instructions have in common: their formats, pairs, .ftz, .sat, .relu, and the NaNs that they give."""

from collections.abc import Callable, Sequence

import numpy as np

from launchbay.devices.cpu.ptx.syntax import Array
from launchbay.devices.cpu.rounding import BF16, F16, F32, F64, Format, flush
from launchbay.devices.cpu.site import Opcode

FORMATS = {"f64": F64, "f32": F32, "f16": F16, "f16x2": F16, "bf16": BF16, "bf16x2": BF16}
PAIRS = ("f16x2", "bf16x2")
NAN32 = np.array([0x7FFFFFFF], np.uint32).view(np.float32)
NAN64 = np.array([0xFFF8 << 48], np.uint64).view(np.float64)
_QUIET = 1 << 51


def halves(value: Array) -> tuple[Array, Array]:
    return value.astype(np.uint16), (value >> 16).astype(np.uint16)


def join_halves(low: Array, high: Array) -> Array:
    result: Array = high.astype(np.uint32) << 16 | low
    return result


def decode(value: Array, format: Format, ftz: bool = False) -> Array:
    """A register's value as float32 or float64."""
    if format is F16:
        value = value.view(np.float16).astype(np.float32)
    elif format is BF16:
        value = (value.astype(np.uint32) << 16).view(np.float32)
    return flush(value, format) if ftz else value


def encode(value: Array, format: Format) -> Array:
    """A value that the format holds exactly, for a register. Below 64 bits, the GPU has one NaN for all results."""
    if format is F64:
        return value
    nan = np.isnan(value)
    return encode_keeping_nan(np.where(nan, NAN32, value) if nan.any() else value, format)


def encode_keeping_nan(value: Array, format: Format) -> Array:
    """As `encode` for a float32, but a NaN keeps its sign and as much of its payload as fits."""
    if format is F16:
        return value.astype(np.float16).view(np.uint16)
    return (value.view(np.uint32) >> 16).astype(np.uint16) if format is BF16 else value


def clamp(op: Opcode, value: Array) -> Array:
    if "sat" in op.flags:
        return np.where(value > 0, np.minimum(value, 1), 0)
    return np.where(value <= 0, 0, value) if "relu" in op.flags else value


def propagate(result: Array, operands: Sequence[Array]) -> Array:
    """A float64 NaN is the last operand that is one, made quiet."""
    nan = np.isnan(result)
    if not nan.any():
        return result
    chosen = NAN64
    for operand in operands:
        chosen = np.where(np.isnan(operand), (operand.view(np.uint64) | _QUIET).view(np.float64), chosen)
    return np.where(nan, chosen, result)


def arithmetic(compute: Callable[..., Array]) -> Callable[..., Array]:
    """Make an instruction of a function of the opcode, the format, and plain float operands."""

    def single(op: Opcode, format: Format, operands: Sequence[Array]) -> Array:
        if format is F64:
            return propagate(compute(op, format, *operands), operands)
        if format is F32 and len(op.flags) <= ("rn" in op.flags):
            return encode(compute(op, format, *operands), format)
        ftz = "ftz" in op.flags
        values = [decode(operand, format, ftz) for operand in operands]
        result = compute(op, format, *values)
        if ftz and (np.abs(result) == format.smallest_normal).any():
            # The GPU flushes what is below this at full precision, even if a subnormal would round up to it.
            result = compute(op, format._replace(subnormals=False), *values)
        return encode(clamp(op, flush(result, format) if ftz else result), format)

    def instruction(op: Opcode, *operands: Array) -> Array:
        type = op.types[0]
        if type in PAIRS:
            return join_halves(*(single(op, FORMATS[type], part) for part in zip(*map(halves, operands), strict=True)))
        return single(op, FORMATS[type], operands)

    return instruction
