"""Runs a launcher's PTX with one thread of the CPU device, and hands its calls of bodiless functions to Python."""

import contextlib
import re
import struct
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from launchbay.compiler import mangling
from launchbay.devices.base import Fault, Launch
from launchbay.devices.cpu.device import CpuModule
from launchbay.devices.cpu.instructions.builtins import ThreadMemory
from launchbay.devices.cpu.locations import source_line
from launchbay.devices.cpu.memory import GlobalMemory
from launchbay.devices.cpu.ptx.syntax import Array, Function, Instruction
from launchbay.devices.cpu.state import Group, Violation
from launchbay.launchers.host_code import host_code
from launchbay.protocol.errors import LaunchbayError, LauncherFailed, Unsupported

MAX_INSTRUCTIONS = 1_000_000
_BYTES_PER_INSTRUCTION = 4096
_NOT_A_GLOBAL = re.compile(rf"\$|_ZZ|_ZGV|{mangling.PREFIX}")  # literals, functions' own statics, and the stand-ins'

# From a function's name, the types of its parameters and how many arguments it is given, to what answers its calls.
Answer = Callable[[list[bytes], int], bytes]
Resolver = Callable[[str, list[str], int], Answer]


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
        self.variables: dict[str, bool] = {}  # the source's global ones that it can reach, and whether it changed each

    def run(self, symbol: str) -> None:
        """Raises a Fault for an illegal access. Any other error has the `file` and `line` that led to it."""
        self._code.run = self
        try:
            start = self._prepare(symbol)
            with self._noting_changes(symbol):
                start()
        except LaunchbayError as error:
            if "line" not in error.extra and self._current:
                error.extra["file"], error.extra["line"] = self.place()
            raise
        except Fault as fault:
            fault.file = fault.file and fault.file.removeprefix("/")
            raise
        finally:
            del self._code.run, self._memory, self._module, self._resolve, self._current  # these lead back here

    @contextlib.contextmanager
    def _noting_changes(self, symbol: str) -> Iterator[None]:
        reached = self._linker.kernel(symbol).layout.offsets
        contents = {
            mangling.name_of(each.name): self._memory.view(self._module.base + offset, each.size)
            for each, offset in self._linker.offsets.items()
            if each in reached and each.space == "global" and not _NOT_A_GLOBAL.search(each.name)
        }
        before = {name: content.tobytes() for name, content in contents.items()}
        try:
            yield
        finally:
            self.variables = {name: content.tobytes() != before[name] for name, content in contents.items()}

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
