"""Comparison and selection."""

from collections.abc import Callable

import numpy as np

from launchbay.devices.cpu.instructions.floats import FORMATS, PAIRS, decode, halves, join_halves
from launchbay.devices.cpu.instructions.table import computes
from launchbay.devices.cpu.ptx.syntax import DTYPES, Array
from launchbay.devices.cpu.rounding import F32, flush
from launchbay.devices.cpu.site import Opcode

Test = Callable[[Array, Array], Array]

_INTEGER_TESTS: dict[str, Test] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(("lt", "lo"), np.less),
    **dict.fromkeys(("le", "ls"), np.less_equal),
    **dict.fromkeys(("gt", "hi"), np.greater),
    **dict.fromkeys(("ge", "hs"), np.greater_equal),
}
_FLOAT_TESTS: dict[str, Test] = {
    **{name: _INTEGER_TESTS[name] for name in ("eq", "lt", "le", "gt", "ge")},
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}
_COMBINATIONS: dict[str, Test] = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_CLASSES: dict[str, Callable[[Array], Array]] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ((np.abs(a) >= np.finfo(a.dtype).smallest_normal) | (a == 0)),
    "subnormal": lambda a: (np.abs(a) < np.finfo(a.dtype).smallest_normal) & (a != 0),
}
_ONES = {"f32": 0x3F800000, "f16": 0x3C00, "f16x2": 0x3C00, "bf16": 0x3F80, "bf16x2": 0x3F80}
_SELECTABLE = "{b16,u16,s16,b32,u32,s32,f32,b64,u64,s64,f64}"


def _outcomes(op: Opcode, test: Test, a: Array, b: Array) -> list[Array]:
    """One outcome, or one for each half of a pair."""
    if op.type not in FORMATS:
        return [test(a, b)]
    format, ftz = FORMATS[op.type], "ftz" in op.flags
    parts = zip(halves(a), halves(b), strict=True) if op.type in PAIRS else [(a, b)]
    return [test(decode(x, format, ftz), decode(y, format, ftz)) for x, y in parts]


def _combined(op: Opcode, outcomes: list[Array], other: Array | None) -> list[Array]:
    if other is None:
        return outcomes
    (combine,) = (_COMBINATIONS[name] for name in op.flags & _COMBINATIONS.keys())
    return [combine(outcome, other) for outcome in outcomes]


def _add_comparison(name: str, test: Test, types: str, ftz: str = "") -> None:
    def set_predicate(op: Opcode, a: Array, b: Array, other: Array | None = None) -> Array:
        return _combined(op, _outcomes(op, test, a, b), other)[0]

    def set_predicates(op: Opcode, a: Array, b: Array, other: Array | None = None) -> list[Array]:
        outcomes = _outcomes(op, test, a, b)
        return _combined(op, outcomes if op.type in PAIRS else [outcomes[0], ~outcomes[0]], other)

    def set_value(op: Opcode, a: Array, b: Array, other: Array | None = None) -> Array:
        outcomes = _combined(op, _outcomes(op, test, a, b), other)
        true = _ONES.get(op.types[0], 0xFFFFFFFF)
        if op.type in PAIRS:
            return join_halves(*(outcome * np.uint16(true & 0xFFFF) for outcome in outcomes))
        return (outcomes[0] * np.uint32(true)).astype(f"u{DTYPES[op.types[0]].itemsize}")

    for type in types.split():
        if type in PAIRS:
            results = f"{{{type},u32,s32}}"
        else:
            results = f"{{{type},u16,s16,u32,s32}}" if type in ("f16", "bf16") else "{u32,s32,f32}"
        for combination, operands in (("", "T T"), ("{.and,.or,.xor}", "T T pred")):
            modifiers = f"{name}{combination}{ftz}"
            computes(f"set.{modifiers}.{results}.{type}", f"D = {operands}")(set_value)
            if type not in PAIRS:
                computes(f"setp.{modifiers}.{type}", f"pred = {operands}")(set_predicate)
            if type not in ("f16", "bf16"):
                computes(f"setp.pair.{modifiers}.{type}", f"pred pred = {operands}")(set_predicates)


for _name, _test in _INTEGER_TESTS.items():
    _add_comparison(_name, _test, "u16 u32 u64")
    if _name not in ("lo", "ls", "hi", "hs"):
        _add_comparison(_name, _test, "s16 s32 s64 b16 b32 b64" if _name in ("eq", "ne") else "s16 s32 s64")
for _name, _test in _FLOAT_TESTS.items():
    _add_comparison(_name, _test, "f32 f16 f16x2", "{,.ftz}")
    _add_comparison(_name, _test, "f64 bf16 bf16x2")


@computes("testp.{finite,infinite,number,notanumber,normal,subnormal}.{f32,f64}", "pred = T")
def _classify(op: Opcode, a: Array) -> Array:
    (name,) = op.flags
    return _CLASSES[name](a)


@computes(f"selp.{_SELECTABLE}", "T = T T pred")
def _select(op: Opcode, a: Array, b: Array, choice: Array) -> Array:
    if choice.size == 1:
        return a if choice.item(0) else b
    return np.where(choice, a, b)


@computes(f"slct.{_SELECTABLE}.{{s32,f32}}", "D = D D T")
@computes(f"slct.ftz.{_SELECTABLE}.f32", "D = D D T")
def _select_by_sign(op: Opcode, a: Array, b: Array, sign: Array) -> Array:
    return np.where((flush(sign, F32) if "ftz" in op.flags else sign) >= 0, a, b)
