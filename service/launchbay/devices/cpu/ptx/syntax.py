"""What a PTX module is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from launchbay.protocol.errors import CompileError

Array = npt.NDArray[Any]
DType = np.dtype[Any]
Number = int | np.float32 | np.float64

# Bits of each size in bytes. NumPy has no 128-bit integer, so a complex number carries those.
BITS: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)} | {16: np.dtype("c16")}

# How each PTX type is held. Floats narrower than 32 bits stay as their bits.
DTYPES: dict[str, DType] = {
    **{f"{kind}{8 * size}": BITS[size] for kind in "bu" for size in (1, 2, 4, 8)},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2"), BITS[2]),
    **dict.fromkeys(("f16x2", "bf16x2", "tf32", "u16x2", "s16x2"), BITS[4]),
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
    "b128": BITS[16],
    "pred": np.dtype("?"),
}


def malformed(line: int, message: str) -> CompileError:
    diagnostic = {"severity": "error", "file": "ptx", "line": line, "message": message}
    return CompileError(f"line {line} of the PTX: {message}", diagnostics=[diagnostic], log=message)


def align_up(value: int, alignment: int) -> int:
    return -(-value // alignment) * alignment


def encode(number: Number, type: str) -> Array:
    """A literal as one element of a type."""
    dtype = DTYPES[type]
    if dtype.kind in "fb":
        with np.errstate(all="ignore"):
            return np.array([number]).astype(dtype)
    if not isinstance(number, int):
        floats = np.array([number])
        number = int(floats.view(BITS[floats.itemsize])[0])
    return np.frombuffer((number % (1 << 8 * dtype.itemsize)).to_bytes(dtype.itemsize, "little"), dtype)


@dataclass(eq=False, slots=True)
class Register:
    name: str
    dtype: DType


@dataclass(eq=False, slots=True)
class Label:
    name: str
    targets: list["Operand"] = field(default_factory=list)  # of a .branchtargets list


class InitialAddress(NamedTuple):
    """An address among a variable's initial values, or the byte of one that `mask` selects."""

    symbol: str
    offset: int
    generic: bool
    mask: int | None = None


@dataclass(eq=False, slots=True)
class PtxVariable:
    name: str
    space: str
    size: int
    alignment: int
    extern: bool = False
    data: list[tuple[int, bytearray]] = field(default_factory=list)  # initial bytes, by offset
    pointers: list[tuple[int, int, InitialAddress]] = field(default_factory=list)  # offset, size and value
    frame_offset: int | None = None  # of locals, and of the parameters of calls, which live on the stack too


@dataclass(eq=False, slots=True)
class Function:
    name: str
    is_kernel: bool
    params: list[PtxVariable | Register]
    results: list[PtxVariable | Register]
    body: list["Instruction | Label"] | None = None
    frame_bytes: int = 0
    frame_alignment: int = 16
    directives: dict[str, list[int]] = field(default_factory=dict)  # such as .maxntid
    address: int = 0

    @property
    def extras(self) -> PtxVariable | None:
        """The last parameter of a variadic function: an array of no stated length, with the further arguments."""
        last = self.params[-1] if self.params and not self.is_kernel else None
        return last if isinstance(last, PtxVariable) and not last.size else None


@dataclass(frozen=True, slots=True)
class Special:
    """A name that nothing declares, such as %tid.x, or the sink _."""

    name: str


@dataclass(frozen=True, slots=True)
class AddressOperand:
    """`[base + offset]`, or `base + offset` as a value."""

    base: "Operand"
    offset: int


@dataclass(frozen=True, slots=True)
class Negated:
    predicate: "Operand"


@dataclass(frozen=True, slots=True)
class Several:
    """`{a, b}`, `(a, b)` or `a|b`, by the bracket or bar."""

    kind: str
    items: tuple["Operand", ...]


Operand = Register | PtxVariable | Function | Label | Special | AddressOperand | Negated | Several | Number


def registers_in(operand: Operand) -> Iterator[Register]:
    if isinstance(operand, Register):
        yield operand
    elif isinstance(operand, AddressOperand):
        yield from registers_in(operand.base)
    elif isinstance(operand, Negated):
        yield from registers_in(operand.predicate)
    elif isinstance(operand, Several):
        for item in operand.items:
            yield from registers_in(item)


class Location(NamedTuple):
    file: int
    line: int
    inlined_at: "Location | None"


@dataclass(eq=False, slots=True)
class Instruction:
    opcode: str
    operands: list[Operand]
    guard: Operand | None
    line: int
    location: Location | None


@dataclass(eq=False)
class PtxFile:
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, PtxVariable] = field(default_factory=dict)
    files: dict[int, str] = field(default_factory=dict)
    debug: bool = False  # built with -G
