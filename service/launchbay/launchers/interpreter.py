"""Runs a launcher's PTX with one thread of the CPU device, and hands its calls of bodiless functions to Python."""

import re
import struct
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np

from launchbay.compiler import mangling
from launchbay.compiler.mangling import PREFIX
from launchbay.devices.base import Fault, Launch
from launchbay.devices.cpu.device import CpuModule
from launchbay.devices.cpu.instructions import build
from launchbay.devices.cpu.instructions.builtins import ThreadMemory
from launchbay.devices.cpu.instructions.control import call_operands, read_argument, write_argument
from launchbay.devices.cpu.linking import Linker
from launchbay.devices.cpu.locations import source_line
from launchbay.devices.cpu.memory import GlobalMemory
from launchbay.devices.cpu.ptx.syntax import Array, Function, Instruction, Operand, PtxVariable, Special
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import BasicBlock, Group, InstructionStep, Violation
from launchbay.protocol.errors import LaunchbayError, LauncherFailed, Unsupported

MAX_INSTRUCTIONS = 1_000_000
_MAX_STATIC_BYTES = 64 << 20
_CALL_COST = 8  # in instructions
_BYTES_PER_INSTRUCTION = 4096
_GEOMETRY = "%tid", "%ntid", "%ctaid", "%nctaid"
_TEMPLATE_ARGUMENTS = re.compile(r"(?<!operator)<.*")
_INTERNAL = re.compile(rf"{PREFIX}|__cudaCDP2|\bcuda(?=GetParameterBuffer|LaunchDevice)")

# From a function's name, the types of its parameters and how many arguments it is given, to what answers its calls.
Answer = Callable[[list[bytes], int], bytes]
Resolver = Callable[[str, list[str], int], Answer]


class Interpreter:
    """It runs once. Its memory holds the launcher's variables, stack and heap, and none of the device's."""

    def __init__(self, ptx: str, resolve: Resolver, device_variables: Collection[str]) -> None:
        self._resolve = resolve
        self._left = MAX_INSTRUCTIONS
        self._counted: tuple[BasicBlock | None, int] = None, 0
        self._linker = Linker(ptx.replace("WARP_SZ;", "%ntid.x;").encode(), self._build)  # to refuse warpSize too
        if self._linker.variable_bytes > _MAX_STATIC_BYTES:
            raise LauncherFailed(f"the launcher's variables take more than the limit of {_MAX_STATIC_BYTES:,} bytes.")
        for variable in self._linker.offsets:
            if mangling.name_of(variable.name) in device_variables:  # nvcc gives the host a copy that starts as zeros
                variable.data, variable.pointers = [], []
        self._module = CpuModule(b"", GlobalMemory(), lambda _: self._linker)
        self._module.heap.region()
        self._kernels = {each.address: each for each in self._linker.source.functions.values() if each.is_kernel}
        self._current: tuple[Group, Instruction] | None = None

    def run(self, symbol: str) -> None:
        """Raises a Fault for an illegal access. Any other error has the `file` and `line` that led to it."""
        try:
            self._prepare(symbol)()
        except LaunchbayError as error:
            if "line" not in error.extra and self._current:
                error.extra["file"], error.extra["line"] = self.place()
            raise
        except Fault as fault:
            fault.file = fault.file and fault.file.removeprefix("/")
            raise
        finally:
            self._linker.close()
            del self._linker, self._module, self._resolve, self._current, self._counted  # these lead back here

    def _prepare(self, symbol: str) -> Callable[[], None]:
        try:
            return self._module.prepare(symbol, Launch((1, 1, 1), (1, 1, 1), []))
        except LaunchbayError as error:
            cause = error.detail.removesuffix(" Use a GPU.").replace("the CPU device", "the interpreter").rstrip(".")
            raise Unsupported(f"the launcher cannot be interpreted: {cause}") from None

    def place(self) -> tuple[str | None, int]:
        """Where in the source the current call is."""
        assert self._current is not None
        group, instruction = self._current
        return source_line(self._linker.source.files, group.frame, instruction)

    # ---- Lowering

    def _build(self, site: Site) -> InstructionStep:
        block, count = self._counted
        count = count + 1 if block is site.block else 1
        self._counted = site.block, count
        if site.opcode.name == "call":
            results, callee, arguments = call_operands(site)
            if isinstance(callee, Function) and callee.body is None:
                return self._external(site.instruction, callee.name, results, arguments)
        if any(isinstance(each, Special) and each.name.startswith(_GEOMETRY) for each in site.operands):
            return _read_geometry
        step = build(site)
        if site.opcode.name in ("div", "rem") and site.opcode.type[0] in "su":
            return partial(_divide, step, site.reader(site.operands[2], site.opcode.type))
        return step if site.targets is None else partial(self._count, step, count, site.instruction)

    def _count(self, step: InstructionStep, count: int, instruction: Instruction, group: Group) -> BasicBlock | None:
        self._current = group, instruction
        self.charge(count)
        return step(group)

    def charge(self, instructions: int) -> None:
        self._left -= instructions
        if self._left < 0:
            raise LauncherFailed(
                f"the launcher ran past the limit of {MAX_INSTRUCTIONS:,} instructions. "
                "It may loop for ever, or do work that belongs in a kernel."
            )

    def _external(
        self, instruction: Instruction, symbol: str, results: Sequence[Operand], arguments: Sequence[Operand]
    ) -> InstructionStep:
        symbol = symbol.replace("_ZNK", "_ZN", 1)  # whether a method is const does not matter
        name = _TEMPLATE_ARGUMENTS.sub("", _INTERNAL.sub("", mangling.name_of(symbol)))
        answer = self._resolve(name, mangling.parameter_types(symbol) or [], len(arguments))
        size = sum(result.size if isinstance(result, PtxVariable) else 8 for result in results)

        def call(group: Group) -> None:
            self._current = group, instruction
            self.charge(_CALL_COST)
            data = answer([read_argument(group, argument).tobytes() for argument in arguments], size)
            for result in results:
                write_argument(group, result, np.frombuffer(data, np.uint8).reshape(1, -1))

        return call

    # ---- The launcher's memory, during a call

    @property
    def memory(self) -> ThreadMemory:
        assert self._current is not None
        return ThreadMemory(self._current[0], 0)

    def bytes_from(self, address: int) -> Array:
        """Up to the end of the variable, stack or heap that the address is in."""
        return self.memory.bytes_from(address)

    def view(self, address: int, size: int) -> Array:
        data = self.bytes_from(address)[:size]
        if data.size < size:
            raise Violation(f"illegal access of {size} bytes at address {address:#x}", 0, address)
        self.charge(size // _BYTES_PER_INSTRUCTION)
        return data

    def read(self, address: int, size: int) -> bytes:
        return self.view(address, size).tobytes()

    def write(self, address: int, data: bytes) -> None:
        self.view(address, len(data))[:] = np.frombuffer(data, np.uint8)

    def unpack(self, format: str, address: int) -> tuple[Any, ...]:
        return struct.unpack(format, self.read(address, struct.calcsize(format)))

    def allocate(self, size: int, alignment: int = 16) -> int:
        """Zeroed memory on the heap."""
        address = self._module.heap.allocate(size, alignment)
        if not address:
            raise LauncherFailed(f"the launcher asks for {size:,} bytes, and its host memory is limited to 8 MiB.")
        self.view(address, size).fill(0)
        return address

    def free(self, address: int) -> None:
        if address and not self._module.heap.free(address):
            raise LauncherFailed("the launcher frees host memory that it did not allocate, or has freed already.")

    def kernel_at(self, address: int) -> Function:
        if address not in self._kernels:
            raise LauncherFailed("the launcher passes something other than a kernel where one is needed.")
        return self._kernels[address]

    def variable_at(self, address: int) -> tuple[str, int]:
        """The variable's name, and the address's offset within it."""
        for variable, offset in self._linker.offsets.items():
            if 0 <= (within := address - self._module.base - offset) < variable.size:
                return mangling.name_of(variable.name), within
        raise Unsupported("a symbol that is not given as the variable itself cannot be recorded")


def _read_geometry(group: Group) -> None:
    raise Violation("host code has no threadIdx, blockIdx, blockDim, gridDim or warpSize")


def _divide(step: InstructionStep, divisor: Callable[[Group], Array], group: Group) -> BasicBlock | None:
    if not divisor(group)[0]:
        raise Violation("integer division by zero")
    return step(group)
