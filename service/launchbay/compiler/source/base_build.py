"""What a build needs to know of a request, whichever compiler runs it."""

from abc import ABC, abstractmethod
from pathlib import Path

from launchbay.compiler import naming, nvrtc, options
from launchbay.compiler.source.headers import standins
from launchbay.compiler.source.interface import signatures
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.protocol.code import Code

NAME_MAP = "__nv_name_map"  # the file in which a compiler places its errors about name expressions


class SourceBuild(ABC):
    words: set[str]  # all that the device code may mention

    def __init__(self, code: Code, arch: str, wanted: list[str], scratch: Path | None) -> None:
        self.flags, macros = options.translate(code)
        self.parsed = ParsedSource(code.source or "", code.headers, macros)
        self.files = {file.name for file in self.parsed.files}
        names = [name for name in wanted if naming.is_instance(name) and options.is_one_line(name)]
        self.instances = {name: signatures.instance_probe(self.parsed, name) for name in names}
        self.probes = [*self.instances.values(), *signatures.probes(self.parsed)]
        self._arch = arch
        self._scratch = scratch
        self._debug = nvrtc.DEBUG in self.flags
        self._refused: dict[str, str] = {}  # why, by name expression without its spaces

    @abstractmethod
    def run(self) -> nvrtc.CompilerOutput:
        """The log is fit to show. Raises CompileError."""

    @abstractmethod
    def _compile(self, *, debug: bool, bodies: bool = True) -> nvrtc.CompilerOutput:
        """One run of the compiler."""

    def debug_image(self, *, bodies: bool) -> bytes:
        """A second build, for its debugging information. It is quicker without the kernels' bodies."""
        return self._compile(debug=True, bodies=bodies).image

    def refusal(self, instance: str) -> str:
        """Why the compiler made no instance of this name."""
        return self._refused.get(_compact(self.instances[instance].symbol), "")

    def _expressions(self) -> list[str]:
        return list(dict.fromkeys(name for one in self.probes for name in one if _compact(name) not in self._refused))

    def _refuse(self, reasons: dict[str, str]) -> bool:
        """Leaves these name expressions out of the next run. False if none of them is new."""
        count = len(self._refused)
        self._refused |= {_compact(expression): reason for expression, reason in reasons.items()}
        return len(self._refused) > count

    def _common_flags(self, *, debug: bool) -> list[str]:
        # Without a seed, the symbols of an unnamed namespace would differ from one process to the next.
        return list(dict.fromkeys([*self.flags, "--frandom-seed=1", nvrtc.DEBUG if debug else "--generate-line-info"]))


def _compact(expression: str) -> str:
    return "".join(expression.replace(standins.PREFIX, "").split())
