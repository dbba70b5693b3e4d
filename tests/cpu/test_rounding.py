"""Float instructions agree with exact rational arithmetic, rounded once."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from cpu.forms import batches, computing_cases, kernel_of
from cpu.operands import FLOATS, as_floats, operands_for
from launchbay.devices.cpu.instructions.table import FORMS, spellings
from launchbay.devices.cpu.ptx.syntax import DTYPES
from launchbay.devices.cpu.site import split_opcode

CASES = {case.name: case for case in computing_cases()}
EXACT = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "fma": lambda a, b, c: a * b + c,
    "div": lambda a, b: a / b if b else None,
    "sqrt": lambda a: square_root(a) if a > 0 else None,
    "cvt": lambda a: a,
}
NAMES = [
    *spellings("{add,sub,mul,fma,div,sqrt}.{rn,rz,rm,rp}.{f32,f64}"),
    *spellings("{add,mul,fma}.rn.{f16,bf16}"),
    *spellings("cvt.{rn,rz,rm,rp}.{f32.f64,f16.f32,f16.f64,bf16.f32,f32.s32,f32.u64,f64.s64,f64.u64,f16.s64}"),
]


def square_root(value):
    """Close enough to round as the root does, and never exact unless the root is."""
    scaled = int(value * 4**1200)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**1201)


def rounded(value, type, mode):
    info = ml_dtypes.finfo(FLOATS[type])
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent -= abs(value) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}[mode](value / unit) * unit
    if abs(result) <= float(info.max):
        return float(result)
    size = math.inf if mode in ("rn", "rp" if value > 0 else "rm") else float(info.max)
    return size if value > 0 else -size


def numbers(bits, type):
    return (as_floats(bits, type)[:, 0] if type in FLOATS else bits.astype(DTYPES[type])).tolist()


@pytest.mark.parametrize("name", NAMES)
def test_correctly_rounded(name):
    case, opcode = CASES[name], split_opcode(name)
    ptx, call = kernel_of([case])
    results = numbers(call.on_cpu(ptx)[1][0, 0], case.results[0])
    checked = 0
    for got, *operands in zip(results, *map(numbers, operands_for(case.operands), case.operands), strict=True):
        if all(map(math.isfinite, operands)) and (exact := EXACT[opcode.name](*map(Fraction, operands))) is not None:
            assert got == rounded(exact, case.results[0], opcode.rounding), operands
            checked += 1
    assert checked > 500


def test_float32_fma_does_not_round_twice():
    form = split_opcode("fma.rn.f32")
    a, b, c = np.array([[1 + 2**-12], [1 + 2**-12], [2.0**-60]], "f4")
    assert FORMS[form].compute(form, a, b, c) == np.float32(1 + 2**-11 + 2**-23)


def test_an_operand_that_all_threads_share_gives_the_same_results():
    """The interpreter holds such an operand as one element."""
    rng = np.random.default_rng(0)
    for batch in batches(CASES.values()):
        for case in (case for case in batch if split_opcode(case.name) in FORMS):
            opcode, columns = split_opcode(case.name), rng.integers(0, 1536, 6)
            operands = [
                row[columns].astype(bool if type == "pred" else f"u{DTYPES[type].itemsize}").view(DTYPES[type])
                for row, type in zip(operands_for(case.operands), case.operands, strict=True)
            ]
            short = [operand[:1] if rng.random() < 0.5 else operand for operand in operands]
            with np.errstate(all="ignore"):
                results = [FORMS[opcode].compute(opcode, *values) for values in (short, np.broadcast_arrays(*short))]
            for type, *pair in zip(case.results, *(r if len(case.results) > 1 else [r] for r in results), strict=True):
                first, second = (np.broadcast_to(value, 6).tobytes() for value in pair)
                assert first == second and len(first) == 6 * DTYPES[type].itemsize, case.name
