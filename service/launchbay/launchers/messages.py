"""The jobs that a compiler process does for launchers, and what comes of them."""

from msgspec import Struct

from launchbay.binding import plan
from launchbay.protocol.code import Code
from launchbay.protocol.errors import Unsupported
from launchbay.protocol.results import DeviceInfo, RecordedLaunch
from launchbay.protocol.signatures import EntrySignature, KernelSignature, VariableSignature

LISTED_LAUNCHES = 64
# The C library's functions that the recorder computes, and how many arguments each takes.
HOST_MATH = dict.fromkeys(("exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "cbrt", "erf", "erfc"), 1)
HOST_MATH |= dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "tgamma", "lgamma"), 1)
HOST_MATH |= dict.fromkeys(("asinh", "acosh", "atanh"), 1)
HOST_MATH |= dict.fromkeys(("pow", "atan2", "hypot", "fmod"), 2)


class Refusal(Struct, frozen=True):
    """Why a function of the source could not be compiled for the interpreter."""

    detail: str
    file: str | None
    line: int | None

    def error(self) -> Unsupported:
        place = f"{self.file} line {self.line}: " if self.line else ""
        advice = "A launcher is interpreted, and has the runtime's memory and launch calls but no host library."
        return Unsupported(f"{place}{self.detail}. {advice}", file=self.file, line=self.line)


class BuiltLauncher(Struct, frozen=True):
    entry: EntrySignature
    ptx: str
    instances: dict[str, str]  # the kernel templates' instances that it names, by their symbols in `ptx`
    kernels: tuple[str, ...]  # the symbols of all the kernels that it names
    refusals: tuple[Refusal, ...]
    file: str | None  # where the entry is defined
    line: int | None

    def refusal(self, detail: str) -> Unsupported:
        """Of a call as a whole."""
        place = f"{self.file} line {self.line}: " if self.line else ""
        return Unsupported(f"{place}{self.entry.function.name} {detail}", file=self.file, line=self.line)


class TensorValue(plan.Node, frozen=True):
    """An argument or a result."""

    shape: tuple[int, ...]
    elements: plan.Strided


# A list is given as its length and then its elements, and an optional value as a list of at most one.
Argument = bytes | plan.Address | plan.Packed | TensorValue


class Recording(Struct, frozen=True):
    work: tuple[plan.Work, ...]
    scratch: tuple[plan.Array, ...]  # they follow the arrays that the run had
    results: tuple[TensorValue, ...]
    written: frozenset[int]
    launches: tuple[RecordedLaunch, ...]
    printed: str
    sets_variables: bool
    read_back_at: str | None  # where it first read device memory. Only `results` then say what it does.
    changes_variables: bool  # on the host
    state: bytes  # the HostState that it leaves for a later step, if any


class Job(Struct, frozen=True, tag=True):
    pass


class BuildLauncher(Job, frozen=True):
    code: Code
    arch: str
    entry: str | None


class DescribeLaunchers(Job, frozen=True):
    code: Code
    arch: str


class Record(Job, frozen=True):
    launcher: BuiltLauncher
    kernels: dict[str, KernelSignature]  # of the built module, by their symbols in the launcher's PTX
    variables: tuple[VariableSignature, ...]
    device: DeviceInfo
    number: int | None
    module: int
    arrays: tuple[tuple[str, str, int], ...]  # the name, dtype and size of each array that the run has so far
    arguments: tuple[Argument, ...]
    state: bytes = b""  # what earlier steps have left
    repeats: bool = False
    after_another: bool = False  # a call of its module that the same list of steps repeats
    followed: bool = False  # it reads device memory, and another call of its module comes after it
    foreseen: Recording | None = None  # for the real run of one that reads device memory, as a step


class LiveCall(Struct, frozen=True):
    """What a worker needs to interpret a launcher that reads device memory."""

    job: Record
    results: tuple[TensorValue | None, ...]  # where each is to be copied to
