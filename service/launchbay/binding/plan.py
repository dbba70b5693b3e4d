"""What a worker is asked to do. Arrays and modules are referred to by their place in their run's lists."""

from typing import Literal

from msgspec import Struct

from launchbay.protocol.dtypes import COMPONENTS, FLOATS, SIZES
from launchbay.protocol.results import CacheState, Dim3

Origin = Literal["kernel", "reference"]
SEED_BITS = 53  # what a JSON number holds in every language
_DEFAULT_RTOL = {"float64": 1e-9, "float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}
_DEFAULT_RTOL |= {"float8_e4m3fn": 1e-5, "float8_e5m2": 1e-5}  # computed in float32, and rounded once


class Node(Struct, frozen=True, array_like=True, tag=True):
    pass


class Address(Node, frozen=True):
    array: int
    offset: int = 0  # in bytes


class VariableAddress(Node, frozen=True):
    module: int
    symbol: str
    offset: int


class TiledMap(Node, frozen=True):
    """A launcher's tensor map, as the arguments of cuTensorMapEncodeTiled."""

    base: Address
    data_type: int
    axes: tuple[tuple[int, ...], ...]  # the sizes, strides, box and element strides
    modes: tuple[int, ...]  # the interleave, swizzle, L2 promotion and fill


Patch = Address | VariableAddress | TiledMap


class Packed(Node, frozen=True):
    """A struct's bytes, with addresses to write at some offsets."""

    data: bytes
    pointers: tuple[tuple[int, Patch], ...]


class TensorMapPlan(Node, frozen=True):
    array: int
    box: tuple[int, ...]
    swizzle: int


class Staged(Node, frozen=True):
    """A place in one of the request's shared-memory segments."""

    segment: int
    offset: int


class Stored(Node, frozen=True):
    buffer: str


class Fill(Node, frozen=True):
    element: bytes


class Empty(Node, frozen=True):
    """Bytes that mark each element as not yet written: see `unwritten_pattern`."""


class Range(Node, frozen=True):
    """Integers are given modulo 2**64."""

    start: int | float
    step: int | float


class Random(Node, frozen=True):
    """Values are `base + width * draw`, kept within `bounds`. Integers are given modulo 2**64."""

    distribution: Literal["uniform", "normal", "permutation"]
    seed: int
    base: int | float = 0
    width: int | float = 0
    bounds: tuple[float, float] = (0.0, 0.0)


class Converted(Node, frozen=True):
    """Another array's values in this array's float type."""

    original: "Array"


Source = Staged | Stored | Empty | Fill | Range | Random | Converted | Packed | TensorMapPlan | None  # None is zeros
Parameter = bytes | Address | Packed | TensorMapPlan


class RecordField(Node, frozen=True):
    """`count` numbers at `offset` in each record of `stride` bytes."""

    name: str
    dtype: str
    offset: int
    count: int
    stride: int


class Array(Node, frozen=True):
    name: str
    dtype: str
    shape: tuple[int, ...]
    size: int  # in bytes
    source: Source
    fields: tuple[RecordField, ...] = ()  # if it holds records


class VariableCopy(Node, frozen=True):
    """A module variable and the array that stands for it: copied in first if `given`, and always copied back."""

    module: int
    symbol: str
    array: int
    given: bool


class KernelLaunch(Node, frozen=True):
    number: int | None  # its place among the request's steps, if there are steps
    module: int
    symbol: str
    grid: Dim3
    block: Dim3
    shared_bytes: int
    cluster: Dim3 | None
    cooperative: bool
    params: tuple[Parameter, ...]


class View(Node, frozen=True):
    """A tensor within an array. `strides` and `offset` count elements of its own dtype."""

    array: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class OperatorCall(Node, frozen=True):
    number: int | None
    name: str
    arguments: bytes  # a JSON object, in which {"tensor": i} is one of `tensors`
    tensors: tuple[View, ...]
    results: tuple[View | None, ...]
    timed: bool


class Strided(Node, frozen=True):
    """One side of a copy. A source may be bytes from the host. `strides` count elements."""

    start: Address | VariableAddress | Packed
    dtype: str
    strides: tuple[int, ...]


class Copy(Node, frozen=True):
    """It converts between dtypes, and with a source whose strides are zero it fills."""

    target: Strided
    source: Strided
    shape: tuple[int, ...]

    @property
    def pattern(self) -> bytes | None:
        """The one or two bytes that it repeats, if it is a plain memset."""
        host = self.source.start
        if not isinstance(host, Packed) or host.pointers or self.target.strides != (1,):
            return None
        repeated = (
            part for part in (host.data[:1], host.data[:2]) if part * (len(host.data) // len(part)) == host.data
        )
        return next((part for part in repeated if len(part) <= SIZES[self.target.dtype]), None)


Work = KernelLaunch | Copy | OperatorCall


class LauncherCall(Node, frozen=True):
    """The device work of a host function.

    One that reads device memory back has no recorded `work`. The worker interprets it as it runs, from `live`.
    """

    number: int | None
    module: int
    work: tuple[Work, ...]
    untimed: tuple[Copy, ...]  # they put what it returned into arrays of their own
    live: bytes | None  # a launchers.messages.LiveCall


BoundStep = KernelLaunch | OperatorCall | LauncherCall


def has_operators(step: object) -> bool:
    return any(map(has_operators, step.work)) if isinstance(step, LauncherCall) else isinstance(step, OperatorCall)


def is_untimed(step: object) -> bool:
    return isinstance(step, OperatorCall) and not step.timed


class Loop(Node, frozen=True):
    body: "tuple[BoundStep | Loop, ...]"
    repeat: int


class ModuleUse(Node, frozen=True):
    artifact: str
    fresh: bool  # its variables change, so no other run may use the loaded copy


class RunPlan(Node, frozen=True):
    origin: Origin
    modules: tuple[ModuleUse, ...]
    arrays: tuple[Array, ...]
    writable: frozenset[int]
    variables: tuple[VariableCopy, ...]
    program: Loop


class Check(Node, frozen=True):
    """One comparison. `expected` is an array to make, or an array of the reference after it has run.

    A check that is not `asked` for is reported only if it fails: as a mismatch if it is `implied`, else as a warning.
    """

    array: int
    expected: Array | int
    rtol: float
    atol: float | None  # None is rtol times the expected values' scale
    chosen: bool  # the tolerance is the request's own
    role: Literal["asked", "implied", "advisory"] = "asked"
    field: RecordField | None = None  # records have a check for each


class Measurement(Node, frozen=True):
    cache: CacheState
    seconds: float
    patient: bool  # the request chose the seconds, so other jobs that wait do not cut its sampling short
    seeded: bool  # the request chose a seed, so a kernel may have seen that draw before


class Download(Node, frozen=True):
    array: int
    place: Staged


class Plan(Node, frozen=True):
    run: RunPlan
    reference: RunPlan | None
    checks: tuple[Check, ...]
    trials: int
    measurement: Measurement | None
    downloads: tuple[Download, ...]
    timeout: float
    spoils_context: bool  # it calls device malloc, and what that leaks would outlive the request
    has_operators: bool = False

    @property
    def runs(self) -> tuple[RunPlan, ...]:
        return (self.run, self.reference) if self.reference else (self.run,)

    @property
    def allowance(self) -> float:
        """The seconds for which the trials may hold the device. A benchmark has as many again."""
        return self.timeout * len(self.runs)

    @property
    def redraws(self) -> bool:
        """Whether the kernel can be checked on any draw of its random inputs."""
        drawn = any(isinstance(array.source, Random) for array in self.run.arrays)
        return drawn and all(isinstance(check.expected, int) for check in self.checks if check.role == "asked")


def default_rtol(dtype: str) -> float:
    return _DEFAULT_RTOL.get(COMPONENTS.get(dtype, dtype), 0.0)


def unwritten_pattern(dtype: str) -> bytes:
    """The one or two bytes that fill an empty array. As any float they are a NaN that no arithmetic gives."""
    if COMPONENTS.get(dtype, dtype) not in FLOATS:
        return b"\xa5"
    return b"\xff" if SIZES[dtype] == 1 else b"\xf5\xff"


def trial_seed(seed: int, trial: int) -> int:
    """The first trial takes the seed as it is, so any trial can be repeated alone from its reported seeds."""
    return (seed + trial * 0x13C6EF372FE94F) % (1 << SEED_BITS) if trial else seed
