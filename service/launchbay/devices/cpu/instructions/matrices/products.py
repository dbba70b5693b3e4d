"""`mma` and `wmma.mma`: D = A * B + C, for the tiles of all warps at once."""

from collections.abc import Callable
from functools import cache, partial

import ml_dtypes
import numpy as np

from launchbay.devices.cpu.instructions.floats import FORMATS, encode
from launchbay.devices.cpu.instructions.matrices.fragments import (
    ELEMENT_BITS,
    Layout,
    layout_of,
    quarter_layout_of,
    whole_warps,
    words_of,
)
from launchbay.devices.cpu.instructions.table import FORMS, spellings
from launchbay.devices.cpu.ptx.syntax import BITS, Array
from launchbay.devices.cpu.site import Site, split_opcode
from launchbay.devices.cpu.state import Group, InstructionStep

_WIDE = "{m16n16k16,m32n8k16,m8n32k16}"
# The name, the shape, the types of D, A, B and C, and the other modifiers in alphabetical order.
_PATTERNS = (
    "mma.{m16n8k8,m16n8k16}.{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32}",
    "mma.m8n8k4.{f16.f16.f16.f16,f32.f16.f16.f16,f32.f16.f16.f32}",
    "mma.{m16n8k4,m16n8k8}.f32.tf32.tf32.f32",
    "mma.{m8n8k4,m16n8k4,m16n8k8,m16n8k16}.f64.f64.f64.f64{,.rn,.rz,.rm,.rp}",
    "mma.{m8n8k16,m16n8k16,m16n8k32}.s32.{s8,u8}.{s8,u8}.s32{,.satfinite}",
    "mma.{m8n8k32,m16n8k32,m16n8k64}.s32.{s4,u4}.{s4,u4}.s32{,.satfinite}",
    "mma.{m8n8k128,m16n8k128,m16n8k256}.s32.b1.b1.s32.{and.popc,popc.xor}",
    "mma.m16n8k32.f32.{e4m3,e5m2}.{e4m3,e5m2}.f32",
    f"wmma.{_WIDE}.{{f16,f32}}.f16.f16.{{f16,f32}}",
    f"wmma.{_WIDE}.f32.bf16.bf16.f32",
    f"wmma.{_WIDE}.s32.{{s8.s8,u8.u8}}.s32{{,.satfinite}}",
    "wmma.m16n16k8.f32.tf32.tf32.f32",
    "wmma.m8n8k4.f64.f64.f64.f64{,.rn,.rz,.rm,.rp}",
    "wmma.m8n8k32.s32.{s4.s4,u4.u4}.s32{,.satfinite}",
    "wmma.m8n8k128.s32.b1.b1.s32.{and.popc,popc.xor}",
)
PRODUCTS = {spelling for pattern in _PATTERNS for spelling in spellings(pattern)}
_NARROW_TYPES: dict[str, type] = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "s8": np.int8, "s4": ml_dtypes.int4}
_NARROW_TYPES |= {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
_NARROW_TYPES |= dict.fromkeys(("u8", "u4", "b1"), np.uint8)
_TF32_BITS = 0xFFFFE000


def multiply(site: Site) -> InstructionStep:
    name = site.opcode.name
    shape, types, orders, flags = words_of(site)
    if name == "wmma" and len(types) == 2:
        types[1:1] = ["f16", "f16"]
    spelling = ".".join([name, "m{}n{}k{}".format(*shape), *types, *sorted(flags - {"mma"})])
    if spelling not in PRODUCTS or len(orders) != 2:
        raise site.unsupported("sparse matrices" if any(flag.startswith("sp") for flag in flags) else "")
    if shape == (8, 8, 4) and types[1] == "f16":
        layouts = list(map(quarter_layout_of, "cabc", types, ["row", *orders, "row"]))
    else:
        layouts = [layout_of(matrix, shape, type, name == "wmma") for matrix, type in zip("cabc", types, strict=True)]
    compute = partial(_in_order, site.opcode.rounding) if types[0] == "f64" else partial(_at_once, types, flags)
    return _step(site, layouts, compute)


def _step(site: Site, layouts: list[Layout], compute: Callable[[Array, Array, Array], Array]) -> InstructionStep:
    destination, *sources = site.expect(4)
    result, *given = layouts
    operands = [(layout, layout.readers(site, source)) for layout, source in zip(given, sources, strict=True)]
    writers = result.writers(site, destination)

    def step(group: Group) -> None:
        warps = whole_warps(group)
        tiles = [layout.gather([read(group) for read in readers], warps) for layout, readers in operands]
        for write, value in zip(writers, result.scatter(compute(*tiles), warps), strict=True):
            write(group, value)

    return step


def _in_order(rounding: str, a: Array, b: Array, c: Array) -> Array:
    """Doubles are a fused multiply-add for each term."""
    fma = split_opcode(f"fma.{rounding}.f64")
    for k in range(a.shape[2]):
        terms = np.broadcast_arrays(a[:, :, k, None], b[:, None, k], c)
        c = FORMS[fma].compute(fma, *(term.flatten().view(np.float64) for term in terms)).reshape(c.shape).view(c.dtype)
    return c


def _at_once(types: list[str], flags: set[str], *tiles: Array) -> Array:
    """The sum as doubles, which is exact for integers, and then rounded once."""
    a, b, c = map(_numbers, tiles, types[1:])
    total = (a @ (1 - b) + (1 - a) @ b if "xor" in flags else a @ b) + c
    if types[0] == "s32":
        whole: Array = total.astype(np.int64)
        return (whole.clip(-(2**31), 2**31 - 1) if "satfinite" in flags else whole).astype(np.int32)
    rounded = total.astype(np.float16) if types[0] == "f16" else total
    return encode(rounded.astype(np.float32), FORMATS[types[0]])


def _numbers(bits: Array, type: str) -> Array:
    if type in _NARROW_TYPES:
        return _all_values(type).take(bits)
    if type == "tf32":
        bits = bits & _TF32_BITS
    return bits.view(np.int32 if type == "s32" else np.float32).astype(np.float64)


@cache
def _all_values(type: str) -> Array:
    bits = ELEMENT_BITS[type]
    return np.arange(1 << bits, dtype=BITS[max(bits // 8, 1)]).view(_NARROW_TYPES[type]).astype(np.float64)
