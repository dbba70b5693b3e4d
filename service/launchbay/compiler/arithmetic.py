"""Finds the kinds of arithmetic that kernels do, in their PTX or in their disassembled machine code."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from launchbay.compiler import ptx

TENSOR = "tensor-core"
_LEAST_SHARE = 0.2  # a float64 division has a float32 instruction in it, and sinf has a float64 one

# Each kind's PTX and SASS instructions. The first kind that matches is the instruction's.
_MMA = r"(?:wmma\.mma|mma\.sync|wgmma\.mma_async\.sync)\S*"
_PLAIN = r"(?:fma|mad|add|sub|mul|div|rcp|sqrt)\S*"
_KINDS = {
    f"sparse {TENSOR}": (r"(?:mma|wgmma\.mma_async)\.sp", r"\w+MMA\S*\.SP"),
    f"{TENSOR} float8": (rf"{_MMA}\.e(?:4m3|5m2)", r"QG?MMA\S*\.E(?:4M3|5M2)"),
    f"{TENSOR} int8": (rf"{_MMA}\.[su]8", r"IG?MMA\S*\.[SU]8"),
    f"{TENSOR} bfloat16": (rf"{_MMA}\.bf16", r"HG?MMA\S*\.BF16"),
    f"{TENSOR} tf32": (rf"{_MMA}\.tf32", r"HG?MMA\S*\.TF32"),
    f"{TENSOR} float64": (rf"{_MMA}\.f64", r"DMMA"),
    f"{TENSOR} float16": (rf"{_MMA}\.f16|wmma\.mma\S*k16\.f32\.f32", r"HG?MMA"),
    TENSOR: (rf"{_MMA}|tcgen05\.mma", r"[A-Z]+MMA"),
    "float64": (rf"{_PLAIN}\.f64", r"D(?:FMA|ADD|MUL)"),
    "float32": (rf"{_PLAIN}\.f32", r"F(?:FMA|ADD|MUL)"),
    "bfloat16": (rf"{_PLAIN}\.bf16", r"H(?:FMA|ADD|MUL)2\S*\.BF16"),
    # The assembler also uses these to convert a half, and to load a constant.
    "float16": (rf"{_PLAIN}\.f16", r"H(?:FMA|ADD|MUL)2(?!\S*\.F32|\S* R\d+, -RZ, RZ)"),
}


class _Syntax(NamedTuple):
    instruction: re.Pattern[str]  # has a group for each kind
    label: re.Pattern[str]
    branch: re.Pattern[str]


def _instructions(column: int) -> re.Pattern[str]:
    return re.compile(r"(?<![^\s{;])(?:" + "|".join(f"({each[column]})" for each in _KINDS.values()) + ")")


_PTX = _Syntax(_instructions(0), re.compile(r"\s*+([\w$]++):(?!:)"), re.compile(r"\bbra(?:\.uni)?\s++([\w$]+)"))
_SASS = _Syntax(_instructions(1), re.compile(r"(\.L\w++):"), re.compile(r"\bBRA\b[^`]*+`\((\.L\w+)"))
_LONGEST_LINE = 500


def in_ptx(text: str) -> dict[str, frozenset[str]]:
    """By kernel symbol."""
    return {symbol: _main_kinds(code, _PTX) for symbol, code in ptx.kernel_code(text).items()}


def in_sass(listing: str) -> dict[str, frozenset[str]]:
    """By kernel symbol."""
    sections = (section.partition(":\n") for section in listing.split("\n.text.")[1:])
    return {symbol: _main_kinds([code], _SASS) for symbol, _, code in sections}


def _main_kinds(functions: Iterable[str], syntax: _Syntax) -> frozenset[str]:
    """What tensor cores do, if anything. Otherwise what makes up a good part of the loops, or else of all the code."""
    names = list(_KINDS)
    everywhere: Counter[str] = Counter()
    looped: Counter[str] = Counter()
    for code in functions:
        found: list[str] = []
        labels: dict[str, int] = {}
        loops: list[tuple[int, int]] = []
        for line in (line[:_LONGEST_LINE] for line in code.splitlines()):
            if label := syntax.label.match(line):
                labels[label[1]] = len(found)
            found += (names[(match.lastindex or 0) - 1] for match in syntax.instruction.finditer(line))
            if (branch := syntax.branch.search(line)) and branch[1] in labels:
                loops.append((labels[branch[1]], len(found)))
        everywhere.update(found)
        reached = 0
        for start, end in sorted(loops):
            looped.update(found[max(start, reached) : end])
            reached = max(reached, end)
    counts = looped or everywhere
    tensor = frozenset(kind for kind in everywhere if TENSOR in kind)
    return tensor or frozenset(kind for kind, count in counts.items() if count >= _LEAST_SHARE * counts.total())
