"""A launcher's PTX, made ready to interpret. That takes ten times as long as a call, so the latest few are kept."""

import platform
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from launchbay.compiler import mangling
from launchbay.compiler.mangling import PREFIX
from launchbay.devices.cpu.instructions import build
from launchbay.devices.cpu.instructions.control import call_operands, read_argument, write_argument
from launchbay.devices.cpu.linking import Linker
from launchbay.devices.cpu.ptx.syntax import Array, Function, Instruction, Operand, PtxVariable, Special
from launchbay.devices.cpu.site import Site
from launchbay.devices.cpu.state import BasicBlock, Group, InstructionStep, Violation
from launchbay.launchers import x86
from launchbay.protocol.errors import LauncherFailed

LOWEST_ADDRESS = 1 << 43  # that of the functions. Memory and handles lie above them.
_MAX_STATIC_BYTES = 64 << 20
_CALL_COST = 8  # in instructions
_GEOMETRY = "%tid", "%ntid", "%ctaid", "%nctaid"
_TEMPLATE_ARGUMENTS = re.compile(r"(?<!operator)<.*")
_INTERNAL = re.compile(rf"{PREFIX}|__cudaCDP2|\bcuda(?=GetParameterBuffer|LaunchDevice)")
_KEPT_PTX_BYTES = 256 << 10  # the code takes some fifty times the memory of its text


class Run(Protocol):
    def reach(self, group: Group, instruction: Instruction, instructions: int) -> None:
        """It has come to this instruction, after so many more."""

    def answer(self, name: str, types: list[str], arguments: list[bytes], size: int) -> bytes:
        """The result of a function that has no body."""


class HostCode:
    """It holds nothing of any call, except for `run` during one."""

    run: Run

    def __init__(self, ptx: str, device_variables: Collection[str]) -> None:
        self._counted: tuple[BasicBlock | None, int] = None, 0
        self.linker = Linker(ptx.replace("WARP_SZ;", "%ntid.x;").encode(), self._build)  # to refuse warpSize too
        if self.linker.variable_bytes > _MAX_STATIC_BYTES:
            raise LauncherFailed(f"the launcher's variables take more than the limit of {_MAX_STATIC_BYTES:,} bytes.")
        for function in self.linker.source.functions.values():
            function.address += LOWEST_ADDRESS
        for variable in self.linker.offsets:
            if mangling.name_of(variable.name) in device_variables:  # nvcc gives the host a copy that starts as zeros
                variable.data, variable.pointers = [], []

    def close(self) -> None:
        self.linker.close()
        del self.linker, self._counted  # these lead back here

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
        if platform.machine() == "x86_64":
            step = x86.overflowing(site, step)
        if site.opcode.name in ("div", "rem") and site.opcode.type[0] in "su":
            return partial(_divide, step, site.reader(site.operands[2], site.opcode.type))
        return step if site.targets is None else partial(self._count, step, count, site.instruction)

    def _count(self, step: InstructionStep, count: int, instruction: Instruction, group: Group) -> BasicBlock | None:
        self.run.reach(group, instruction, count)
        return step(group)

    def _external(
        self, instruction: Instruction, symbol: str, results: Sequence[Operand], arguments: Sequence[Operand]
    ) -> InstructionStep:
        symbol = symbol.replace("_ZNK", "_ZN", 1)  # whether a method is const does not matter
        name = _TEMPLATE_ARGUMENTS.sub("", _INTERNAL.sub("", mangling.name_of(symbol)))
        types = mangling.parameter_types(symbol) or []
        size = sum(result.size if isinstance(result, PtxVariable) else 8 for result in results)

        def call(group: Group) -> None:
            self.run.reach(group, instruction, _CALL_COST)
            data = self.run.answer(name, types, [read_argument(group, each).tobytes() for each in arguments], size)
            for result in results:
                write_argument(group, result, np.frombuffer(data, np.uint8).reshape(1, -1))

        return call


_recent: dict[tuple[str, frozenset[str]], HostCode] = {}


def host_code(ptx: str, device_variables: frozenset[str]) -> HostCode:
    """Valid until this is called again."""
    code = _recent.pop((ptx, device_variables), None)
    while _recent and sum(len(text) for text, _ in _recent) + len(ptx) > _KEPT_PTX_BYTES:
        _recent.pop(next(iter(_recent))).close()
    code = _recent[ptx, device_variables] = code or HostCode(ptx, device_variables)
    return code


def _read_geometry(group: Group) -> None:
    raise Violation("host code has no threadIdx, blockIdx, blockDim, gridDim or warpSize")


def _divide(step: InstructionStep, divisor: Callable[[Group], Array], group: Group) -> BasicBlock | None:
    if not divisor(group)[0]:
        raise Violation("integer division by zero")
    return step(group)
