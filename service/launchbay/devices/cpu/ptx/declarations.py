"""Reads the declarations of variables and registers, and keeps the scopes that they are in."""

import itertools
import math
from dataclasses import dataclass, field

from launchbay.devices.cpu.ptx.syntax import (
    BITS,
    DTYPES,
    DType,
    InitialAddress,
    Operand,
    PtxVariable,
    Register,
    Several,
    encode,
    malformed,
)
from launchbay.devices.cpu.ptx.tokens import Tokens, is_name

SPACES = (".reg", ".global", ".const", ".shared", ".local", ".param", ".tex")
_OPAQUE = (".texref", ".surfref", ".samplerref")
_VECTORS = {".v2": 2, ".v4": 4}
_MAX_COUNT_DIGITS = 20


@dataclass(eq=False)
class Scope:
    parent: "Scope | None"
    names: dict[str, Operand] = field(default_factory=dict)
    # `%r<100>` by prefix. Only the registers that are used come to exist.
    ranges: dict[str, tuple[int, DType]] = field(default_factory=dict)

    def find(self, name: str) -> Operand | None:
        scope: Scope | None = self
        while scope is not None:
            if name in scope.names or (scope.ranges and scope._take_from_range(name)):
                return scope.names[name]
            scope = scope.parent
        return None

    def _take_from_range(self, name: str) -> bool:
        shortest = max(len(name.rstrip("0123456789")), len(name) - _MAX_COUNT_DIGITS)
        for split in range(shortest, len(name)):
            count, dtype = self.ranges.get(name[:split], (0, BITS[4]))
            if int(name[split:]) < count:
                self.names[name] = Register(name, dtype)
                return True
        return False


@dataclass
class DeclaredType:
    """All that a declaration says before its first name."""

    space: str
    type: str = ""
    lanes: int = 1
    alignment: int = 1
    opaque: bool = False


def read_type(tokens: Tokens) -> DeclaredType:
    if tokens.next not in SPACES:
        raise tokens.unexpected("a declaration")
    kind = DeclaredType(tokens.take()[1:])
    pointee = False
    while tokens.next.startswith("."):
        word = tokens.take()
        if word == ".align":
            alignment = tokens.count()
            if alignment.bit_count() != 1:
                raise malformed(tokens.line, f"the alignment {alignment} is not a power of two")
            kind.alignment = kind.alignment if pointee else alignment
        elif word == ".attribute":
            tokens.skip_past(")")
            tokens.accept(")")
        elif word in _VECTORS:
            kind.lanes = _VECTORS[word]
        elif word in _OPAQUE:
            kind.type, kind.opaque = "b64", True
        elif word[1:] in DTYPES:
            kind.type = word[1:]
        elif word == ".ptr" or word in SPACES:
            pointee = True
        else:
            raise malformed(tokens.line, f"{word[:40]} is not a type")
    if not kind.type:
        raise tokens.unexpected("a type")
    return kind


def declare_register(tokens: Tokens, kind: DeclaredType, scope: Scope) -> Register:
    name = tokens.name()
    dtype = DTYPES["pred"] if kind.type == "pred" else BITS[DTYPES[kind.type].itemsize]
    register = Register(name, dtype)
    if tokens.accept("<"):
        scope.ranges[name] = (tokens.count(), dtype)
        tokens.expect(">")
    elif kind.lanes == 1:
        scope.names[name] = register
    else:
        parts = tuple(Register(name, dtype) for _ in range(kind.lanes))
        scope.names[name] = Several("{", parts)
        for letters in ("xyzw", "rgba"):
            scope.names.update({f"{name}.{letter}": part for letter, part in zip(letters, parts, strict=False)})
    return register


def declare_variable(tokens: Tokens, kind: DeclaredType, scope: Scope) -> PtxVariable:
    name = tokens.name()
    shape: list[int] = []
    while tokens.accept("["):
        tokens.check_depth(len(shape))
        shape.append(0 if tokens.next == "]" else max(tokens.integer(), 0))
        tokens.expect("]")
    if kind.lanes > 1:
        shape.append(kind.lanes)
    item = DTYPES[kind.type].itemsize
    space = "tex" if kind.opaque else kind.space
    variable = PtxVariable(name, space, item * math.prod(shape), max(kind.alignment, item * kind.lanes))
    if tokens.accept("="):
        if kind.opaque:
            tokens.skip_past("}")
        else:
            end = _initialise(tokens, variable, kind.type, shape, 0)
            variable.size = max(variable.size, end)
    scope.names[name] = variable
    return variable


def _initialise(tokens: Tokens, variable: PtxVariable, type: str, shape: list[int], offset: int) -> int:
    """Read the initial value of the part at `offset`, and return where it ends.

    PTX says that a short row is padded with zeros, but ptxas packs the next row right after it, and so does this.
    """
    size = DTYPES[type].itemsize
    if shape and tokens.accept("{"):
        inner = shape[1:]
        stride = size * math.prod(inner)
        for rows in itertools.count(1):
            offset = _initialise(tokens, variable, type, inner, offset)
            variable.size = max(variable.size, rows * stride)
            if not tokens.accept(","):
                tokens.expect("}")
                return offset
    if is_name(tokens.next):
        variable.pointers.append((offset, size, _pointer(tokens)))
    elif tokens.next[:1].isdigit() and tokens.after_next == "(":
        mask = tokens.count()
        tokens.expect("(")
        variable.pointers.append((offset, size, _pointer(tokens)._replace(mask=mask)))
        tokens.expect(")")
    else:
        if not variable.data or variable.data[-1][0] + len(variable.data[-1][1]) != offset:
            variable.data.append((offset, bytearray()))
        variable.data[-1][1].extend(encode(tokens.expression(), type).tobytes())
    return offset + size


def _pointer(tokens: Tokens) -> InitialAddress:
    symbol = tokens.name()
    generic = symbol == "generic" and tokens.accept("(")
    if generic:
        symbol = tokens.name()
        tokens.expect(")")
    return InitialAddress(symbol, tokens.integer() if tokens.next in ("+", "-") else 0, generic)
