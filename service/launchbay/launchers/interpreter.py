"""Runs a launcher's PTX with one thread of the CPU device, and hands its calls of bodiless functions to Python."""

import bisect
import re
import struct
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from launchbay.compiler import mangling
from launchbay.devices.base import Fault, Launch
from launchbay.devices.cpu.device import CpuModule
from launchbay.devices.cpu.instructions.builtins import ThreadMemory
from launchbay.devices.cpu.locations import source_line
from launchbay.devices.cpu.memory import GlobalMemory
from launchbay.devices.cpu.ptx.syntax import Array, Function, Instruction, align_up
from launchbay.devices.cpu.state import Group, Violation
from launchbay.launchers.host_code import host_code
from launchbay.protocol.errors import LaunchbayError, LauncherFailed, Unsupported

MAX_INSTRUCTIONS = 1_000_000
_BYTES_PER_INSTRUCTION = 4096
_INTERNAL = re.compile(r"(\d+)_INTERNAL_")
_REWRITTEN = re.compile(rf"{mangling.PREFIX}(room|made)_")

# From a function's name, the types of its parameters and how many arguments it is given, to what answers its calls.
Answer = Callable[[list[bytes], int], bytes]
Resolver = Callable[[str, list[str], int], Answer]


def _stable(symbol: str) -> str:
    """The same in the builds of all of a source's entries, each of which has its own name for an unnamed namespace."""
    if found := _INTERNAL.search(symbol):
        own = symbol[found.end() : found.end(1) + int(found[1])]
        for prefix in ("_INTERNAL_", "_GLOBAL__N__"):
            symbol = symbol.replace(f"{len(prefix + own)}{prefix}{own}", "1_")
    return symbol


def variable_name(symbol: str) -> str:
    return _REWRITTEN.sub("", mangling.demangle(symbol).rpartition("::")[2])


class Interpreter:
    """It runs once. Its memory holds the launcher's variables, stack and heap, and none of the device's."""

    def __init__(self, ptx: str, resolve: Resolver, device_variables: Collection[str]) -> None:
        self._resolve = resolve
        self._left = MAX_INSTRUCTIONS
        self._code = host_code(ptx, frozenset(device_variables))
        self._linker = self._code.linker
        self._memory = GlobalMemory()
        self._module = CpuModule(b"", self._memory, lambda _: self._linker)
        self._module.heap.region()
        self._kernels = {each.address: each for each in self._linker.source.functions.values() if each.is_kernel}
        self._current: tuple[Group, Instruction] | None = None
        self._blocks: dict[int, int] = {}  # the sizes of those on the heap
        self._starts: list[int] = []  # of the same, in order
        self.variables = {
            _stable(each.name): self._memory.view(self._module.base + offset, each.size)
            for each, offset in self._linker.offsets.items()
            if not each.name.startswith("$")  # a literal
        }
        self._initial = {symbol: content.tobytes() for symbol, content in self.variables.items()}

    def run(self, symbol: str) -> None:
        """Raises a Fault for an illegal access. Any other error has the `file` and `line` that led to it."""
        self._code.run = self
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
            del self._code.run

    def close(self) -> None:
        del self._memory, self._module, self._resolve, self._current, self.variables  # these lead back here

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

    # ---- What the code asks of its run

    def reach(self, group: Group, instruction: Instruction, instructions: int) -> None:
        self._current = group, instruction
        self.charge(instructions)

    def charge(self, instructions: int) -> None:
        self._left -= instructions
        if self._left < 0:
            raise LauncherFailed(
                f"the launcher ran past the limit of {MAX_INSTRUCTIONS:,} instructions. "
                "It may loop for ever, or do work that belongs in a kernel."
            )

    def answer(self, name: str, types: list[str], arguments: list[bytes], size: int) -> bytes:
        return self._resolve(name, types, len(arguments))(arguments, size)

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
        self.charge(size // _BYTES_PER_INSTRUCTION)
        self._memory.view(address, size).fill(0)
        self._blocks[address] = size
        bisect.insort(self._starts, address)
        return address

    def free(self, address: int) -> None:
        if address and not self._module.heap.free(address):
            raise LauncherFailed("the launcher frees host memory that it did not allocate, or has freed already.")
        if address:
            del self._blocks[address], self._starts[bisect.bisect_left(self._starts, address)]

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

    # ---- Its memory, before and after the call

    def changed_variables(self) -> dict[str, bytes]:
        contents = ((symbol, content.tobytes()) for symbol, content in self.variables.items())
        return {symbol: data for symbol, data in contents if data != self._initial[symbol]}

    def is_in_build(self, address: int) -> bool:
        functions = self._linker.source.functions.values()
        is_function = address < self._module.base and any(each.address == address for each in functions)
        return is_function or 0 <= address - self._module.base <= self._linker.variable_bytes

    def block_at(self, address: int) -> int | None:
        """The start of the heap's block that an address is in, or at the end of."""
        position = bisect.bisect_right(self._starts, address)
        start = self._starts[position - 1] if position else None
        return start if start and address <= start + self._blocks[start] else None

    def block(self, start: int) -> bytes:
        return self._memory.view(start, self._blocks[start]).tobytes()

    def restore_heap(self, blocks: dict[int, bytes]) -> None:
        """An empty heap hands out its memory in order, so each block gets its address again."""
        heap, gaps = self._module.heap, []
        end = heap.start
        for start, data in sorted(blocks.items()):
            gaps += [heap.allocate(start - end)] if start > end else []
            self._memory.view(self.allocate(len(data)), len(data))[:] = np.frombuffer(data, np.uint8)
            end = align_up(start + max(len(data), 1), 16)
        for gap in gaps:
            heap.free(gap)
