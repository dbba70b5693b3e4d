"""Things that live on the server: stored arrays, modules and their kernels."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from launchbay.client import reports
from launchbay.client.display import Block, Printable
from launchbay.protocol.errors import InvalidRequest, UnknownKernel
from launchbay.protocol.results import ModuleInfo

R = TypeVar("R")  # what a launch returns: a Result, or from an AsyncClient a coroutine


@dataclass(frozen=True, slots=True)
class Buffer:
    """A stored array, which stands wherever an array can. One that a launch kept has only its id.

    `record` is the layout of uploaded records, which only this object knows.
    """

    id: str
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    record: dict[str, Any] | None = field(default=None, compare=False, repr=False)


class Module(Printable, Generic[R]):
    """Compiled code. It holds on to the code, which is sent again if the server has dropped the module."""

    def __init__(self, info: ModuleInfo, code: dict[str, Any], launch: Callable[..., R]) -> None:
        self.info = info
        self.code = code
        self.id = info.module
        self.cached = info.cached
        self.kernels = info.kernels
        self.entries = info.entries
        self.templates = info.templates
        self.globals = info.globals
        self.diagnostics = info.diagnostics
        self.log = info.log
        self._launch = launch

    def __getitem__(self, name: str) -> "Kernel[R]":
        """A kernel by its plain, qualified, template or mangled name, or a launcher."""
        if name in (entry.name for entry in self.entries) and name not in self:
            return Kernel(self, name, "entry")
        names = [kernel.name for kernel in self.kernels]
        known = [*names, *self.templates, *(kernel.symbol for kernel in self.kernels)]
        # The server resolves names. This only catches a misspelling at the line that has it.
        if stem(name) not in map(stem, known):
            choices = ", ".join(names + self.templates) or "none"
            raise UnknownKernel(f'the module has no kernel "{name}". It has: {choices}.', kernels=names)
        return Kernel(self, name)

    def __iter__(self) -> Iterator[str]:
        return (kernel.name for kernel in self.kernels)

    def launch(self, **fields: Any) -> R:
        """Launch this module's only kernel, the one named by `kernel`, or `steps`."""
        return self._launch(module=self, **fields)

    def report(self) -> list[Block]:
        return reports.module(self.info, self.code)


def stem(name: str) -> str:
    return re.split("[<(]", name.replace("(anonymous namespace)", ""))[0].rpartition("::")[2].strip()


@dataclass(frozen=True, slots=True, repr=False)
class Kernel(Generic[R]):
    """Call it with the kernel's arguments by position, and the launch's fields as keywords."""

    module: Module[R]
    name: str
    field: Literal["kernel", "entry"] = "kernel"  # of the request, which takes the name

    def __call__(self, *args: Any, **fields: Any) -> R:
        if args:
            if "args" in fields:
                raise InvalidRequest("give the kernel's arguments by position or as args=..., not both.")
            fields["args"] = args
        return self.module.launch(**{self.field: self.name}, **fields)

    def __repr__(self) -> str:
        return f"<Kernel {self.name!r} of module {self.module.id}>"
