"""One instruction while it is being turned into a step: its modifiers, and how to read and write its operands."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from launchbay.devices.cpu.checks.idioms import strength_of
from launchbay.devices.cpu.checks.stamps import Accessor, Strength
from launchbay.devices.cpu.displacement import Displaced
from launchbay.devices.cpu.memory import WINDOWS
from launchbay.devices.cpu.ptx.syntax import (
    BITS,
    DTYPES,
    AddressOperand,
    Array,
    Function,
    Instruction,
    Label,
    Negated,
    Operand,
    PtxVariable,
    Register,
    Several,
    Special,
    encode,
)
from launchbay.devices.cpu.special import RESERVED_SHARED, SPECIAL_REGISTERS
from launchbay.devices.cpu.state import BasicBlock, Group, Reader, Routine, Writer
from launchbay.protocol.errors import Unsupported

_SPACES = {"global", "const", "shared", "local", "param"}
_ALIASES = {"shared::cta": "shared", "param::entry": "param", "param::func": "param"}
_ROUNDINGS = ("rn", "rz", "rm", "rp", "rni", "rzi", "rmi", "rpi")


@dataclass(frozen=True, slots=True)
class Opcode:
    """An opcode without the order of its modifiers, which PTX leaves free."""

    name: str
    flags: frozenset[str]
    types: tuple[str, ...]
    rounding: str

    @property
    def type(self) -> str:
        return self.types[-1] if self.types else ""

    @property
    def space(self) -> str:
        return min(self.flags & _SPACES, default="generic")


@lru_cache(maxsize=1024)
def split_opcode(text: str) -> Opcode:
    name, *words = text.split(".")
    flags = frozenset(_ALIASES.get(word, word) for word in words if word not in DTYPES)
    rounding = next((mode for mode in _ROUNDINGS if mode in flags), "rn")
    return Opcode(name, flags, tuple(word for word in words if word in DTYPES), rounding)


class Site:
    def __init__(self, instruction: Instruction, routine: Routine, block: BasicBlock) -> None:
        self.instruction = instruction
        self.opcode = split_opcode(instruction.opcode)
        self.operands = instruction.operands
        self.routine = routine
        self.block = block
        self.reads: list[Register] = []
        self.writes: list[Register] = []
        # Set for a step that ends its block. The block's exits are then the next instruction, if it `continues`,
        # and these.
        self.targets: list[Label] | None = None
        self.continues = True

    def unsupported(self, feature: str = "") -> Unsupported:
        what = f"the instruction {self.instruction.opcode[:100]}"
        what = f"{feature}, in {what}" if feature else what
        return Unsupported(
            f"the CPU device does not support {what} (line {self.instruction.line} of the PTX). Use a GPU."
        )

    def expect(self, *counts: int) -> list[Operand]:
        if len(self.operands) not in counts:
            raise self.unsupported(f"{len(self.operands)} operands")
        return self.operands

    def allow(self, flags: set[str] | frozenset[str], types: int = 0) -> None:
        """Refuse any other modifier."""
        if not self.opcode.flags <= flags or len(self.opcode.types) != types:
            raise self.unsupported()

    def ends_block(self, *targets: Operand, continues: bool = True) -> list[BasicBlock]:
        """The block's exits, which are filled in later."""
        self.targets = [target for target in targets if isinstance(target, Label)]
        if len(self.targets) != len(targets):
            raise self.unsupported("a target that is not a label")
        self.continues = continues
        return self.block.exits

    def polls(self) -> None:
        self.block.polls = True
        self.routine.features.add("polls")

    def accessor(self) -> Accessor:
        strength = Strength.ATOMIC if self.instruction in self.routine.guesses else strength_of(self.instruction)
        speculative, copying = self.instruction in self.routine.speculative, self.instruction in self.routine.copying
        return Accessor(self.instruction, strength, is_speculative=speculative, only_copies=copying)

    def items(self, operand: Operand, count: int) -> tuple[Operand, ...]:
        items = operand.items if isinstance(operand, Several) and operand.kind in "{|" else (operand,)
        if len(items) != count:
            raise self.unsupported(f"{len(items)} values in place of {count}")
        return items

    def is_predicate(self, operand: Operand) -> bool:
        return isinstance(operand, Negated) or (isinstance(operand, Register) and operand.dtype.kind == "b")

    def reader(self, operand: Operand, type: str) -> Reader:
        dtype = DTYPES[type]
        if isinstance(operand, Register):
            return self._register_reader(operand, type)
        if isinstance(operand, int | np.floating):
            value = encode(operand, type)
            return lambda group: value
        if isinstance(operand, Negated) and type == "pred":
            predicate = self.reader(operand.predicate, type)
            return lambda group: ~predicate(group)
        if isinstance(operand, Several) and operand.kind == "{" and len(operand.items) == 1:
            return self.reader(operand.items[0], type)
        if dtype.kind not in "iu":
            raise self.unsupported(f"an operand that is not of type {type}")
        if isinstance(operand, Special):
            if operand.name not in SPECIAL_REGISTERS:
                raise self.unsupported(f"the operand {operand.name[:100]}")
            if operand.name == RESERVED_SHARED:
                self.routine.features.add("reserved shared")
            if operand.name.startswith(("%clock", "%globaltimer")):
                self.routine.features.add("clock")
            special = SPECIAL_REGISTERS[operand.name]
            return lambda group: special(group).astype(dtype, copy=False)
        address = self._address_value(operand)
        return lambda group: address(group).astype(dtype, copy=False)

    def _register_reader(self, register: Register, type: str) -> Reader:
        dtype = DTYPES[type]
        self._check(register, type)
        self.reads.append(register)
        if register.dtype.itemsize > dtype.itemsize:
            held, bits = register.dtype, BITS[dtype.itemsize]
            return lambda group: group[register].view(held).astype(bits).view(dtype)

        def read(group: Group) -> Array:
            value = group[register]
            return value if value.dtype is dtype else value.view(dtype)

        return read

    def writer(self, operand: Operand, type: str) -> Writer:
        if isinstance(operand, Special) and operand.name == "_":
            return lambda group, value: None
        if isinstance(operand, Several):
            return self.writer(self.items(operand, 1)[0], type)
        if not isinstance(operand, Register):
            raise self.unsupported("a destination that is not a register")
        register, dtype = operand, DTYPES[type]
        self._check(register, type)
        self.writes.append(register)
        if register.dtype.itemsize > dtype.itemsize:
            narrow = dtype if dtype.kind == "i" else BITS[dtype.itemsize]
            return lambda group, value: group.__setitem__(register, value.view(narrow).astype(register.dtype))

        def write(group: Group, value: Array) -> None:
            group[register] = value

        return write

    def _check(self, register: Register, type: str) -> None:
        size, held = DTYPES[type].itemsize, register.dtype.itemsize
        if held < size or (held == 16 and size != 16) or (type == "pred") != (register.dtype.kind == "b"):
            raise self.unsupported(f"the register {register.name[:100]} as type {type}")

    def address(self, operand: Operand, space: str) -> tuple[str, Reader]:
        """The space that `access` is to look in, and the addresses there."""
        if not isinstance(operand, AddressOperand):
            raise self.unsupported("an address without brackets")
        base = operand.base
        if isinstance(base, PtxVariable):
            space = "local" if base.frame_offset is not None else base.space
        elif space == "param" and not self.routine.function.is_kernel:
            space = "local"
        if space in ("shared", "local"):
            # As on the GPU, only the low 32 bits count.
            start, offset = self.reader(base, "u32"), encode(operand.offset, "u32")
            return space, (lambda group: start(group) + offset) if operand.offset else start
        read = self._address_value(operand)
        if space in ("const", "param"):
            return "const", lambda group: read(group) + window(group, space)
        return space, read

    def data_address(self, operand: Operand, width: int) -> tuple[str, Callable[[Group], Array | Displaced]]:
        """As `address`, for a load or a store."""
        space, read = self.address(operand, self.opcode.space)
        if space == "shared" and isinstance(operand, AddressOperand) and isinstance(operand.base, Register):
            register, offset = operand.base, operand.offset
            return space, lambda group: Displaced(group.base_address(register, width), offset)
        return space, read

    def _address_value(self, operand: Operand) -> Reader:
        """An address in its own state space, as 64 bits."""
        if isinstance(operand, AddressOperand):
            base, offset = self._address_value(operand.base), encode(operand.offset, "u64")
            return (lambda group: base(group) + offset) if operand.offset else base
        if isinstance(operand, Register) and operand.dtype.itemsize == 4:
            narrow = self.reader(operand, "u32")
            return lambda group: narrow(group).astype(np.uint64)
        if isinstance(operand, Register | int):
            return self.reader(operand, "u64")
        if isinstance(operand, Function):
            self.routine.functions[operand] = None
            return self.reader(operand.address, "u64")
        if not isinstance(operand, PtxVariable):
            raise self.unsupported("this kind of operand")
        variable, frame_offset = operand, operand.frame_offset
        if variable.space == "tex":
            raise self.unsupported("textures and surfaces")
        if frame_offset is not None:
            return lambda group: np.array([group.frame.base + frame_offset], np.uint64)
        self.routine.variables[variable] = None
        return lambda group: np.array([group.batch.grid.address_of(variable)], np.uint64)


def window(group: Group, space: str) -> int:
    """The generic address of a state space's address zero."""
    return group.batch.grid.base if space == "const" else WINDOWS.get(space, 0)
