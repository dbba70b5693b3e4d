"""The instruction table.

An instruction that only computes is a function of arrays, listed with every spelling that it supports:

    @computes("mul.wide.{s16,u16,s32,u32}", "W = T T")

In a signature, T is the opcode's last type, D its first, W is T at twice the width, and C is the carry flag, which
is not written among the operands. The modifier `pair` stands for a destination of the form `p|q`.
Any other instruction has a builder, which makes a step from its site.
"""

import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from launchbay.devices.cpu.ptx.syntax import DTYPES, Operand, Register, Several
from launchbay.devices.cpu.site import Opcode, Site, split_opcode
from launchbay.devices.cpu.state import Group, InstructionStep, Reader, Writer

Compute = TypeVar("Compute", bound=Callable[..., Any])
Builder = Callable[[Site], InstructionStep]

_CARRY = Register("the carry flag", DTYPES["pred"])
_FEATURES = {
    "the tensor cores of later architectures": ("wgmma", "tcgen05"),
    "textures and surfaces": ("tex", "tld4", "txq", "suld", "sust", "sured", "suq"),
    "clusters": ("mapa", "getctarank", "clusterlaunchcontrol"),
}


@dataclass(frozen=True, slots=True)
class Form:
    spelling: str
    results: tuple[str, ...]
    operands: tuple[str, ...]
    compute: Callable[..., Any]  # of the opcode and the operands


FORMS: dict[Opcode, Form] = {}
BUILDERS: dict[str, Builder] = {}


def spellings(pattern: str) -> Iterator[str]:
    """Expand braces as a shell does."""
    parts = [part.split(",") for part in re.split("[{}]", pattern)]
    return map("".join, itertools.product(*parts))


def computes(pattern: str, signature: str) -> Callable[[Compute], Compute]:
    def add(compute: Compute) -> Compute:
        for spelling in spellings(pattern):
            opcode = split_opcode(spelling)
            results, operands = (tuple(_type(word, opcode) for word in side.split()) for side in signature.split("="))
            FORMS[opcode] = Form(spelling, results, operands, compute)
        return compute

    return add


def _type(word: str, opcode: Opcode) -> str:
    if word == "W":
        return f"{opcode.type[0]}{2 * int(opcode.type[1:])}"
    return {"T": opcode.type, "D": opcode.types[0]}.get(word, word)


def builds(*names: str) -> Callable[[Builder], Builder]:
    def add(builder: Builder) -> Builder:
        BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return add


def build(site: Site) -> InstructionStep:
    opcode = site.opcode
    if opcode.name in BUILDERS:
        return BUILDERS[opcode.name](site)
    if site.operands and isinstance(site.operands[0], Several) and site.operands[0].kind == "|":
        opcode = replace(opcode, flags=opcode.flags | {"pair"})
    if opcode not in FORMS:
        raise site.unsupported(next((name for name, names in _FEATURES.items() if opcode.name in names), ""))
    form = FORMS[opcode]
    destination, *sources = site.expect(1 + len(form.operands) - form.operands.count("C"))
    destinations = site.items(destination, len(form.results) - form.results.count("C"))
    readers = [site.reader(*pair) for pair in _with_carry(sources, form.operands)]
    writers = [site.writer(*pair) for pair in _with_carry(list(destinations), form.results)]
    return _step(partial(form.compute, opcode), readers, writers)


def _with_carry(operands: list[Operand], types: tuple[str, ...]) -> list[tuple[Operand, str]]:
    pairs = list(zip(operands, types, strict=False))
    return [*pairs, (_CARRY, "pred")] if "C" in types else pairs


def _step(compute: Callable[..., Any], readers: list[Reader], writers: list[Writer]) -> InstructionStep:
    def several(group: Group) -> None:
        for write, value in zip(writers, compute(*[read(group) for read in readers]), strict=True):
            write(group, value)

    # The common shapes are spelled out, because this is the interpreter's inner loop.
    match writers, readers:
        case [write], [a]:
            return lambda group: write(group, compute(a(group)))
        case [write], [a, b]:
            return lambda group: write(group, compute(a(group), b(group)))
        case [write], [a, b, c]:
            return lambda group: write(group, compute(a(group), b(group), c(group)))
        case [write], _:
            return lambda group: write(group, compute(*[read(group) for read in readers]))
    return several
