"""The bodies of requests. Only the server imports this: the client sends plain JSON."""

from typing import Annotated, Any, Literal, Self

import pybase64
from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    ModelWrapValidatorHandler,
    SkipValidation,
    Tag,
    TypeAdapter,
    model_validator,
)

from launchbay.protocol.code import CompilerName
from launchbay.protocol.model import Count, Model, Name, Positive, or_one
from launchbay.protocol.results import CacheState
from launchbay.protocol.values import AnyValue, Argument, Base64, NamedArray

MAX_ARRAYS = 512
MAX_ARGUMENTS = 4096
MAX_STEPS = 1024
MAX_LAUNCHES = 1024
MAX_VARIANTS = 1024


def _as_settings(value: Any) -> Any:
    return {} if value is True else None if value is False else value


def _as_macro_text(value: Any) -> Any:
    if value is None:
        return "1"
    return str(int(value) if isinstance(value, bool) else value) if isinstance(value, int | float) else value


def _decoded(binary: Any) -> Any:
    """Once, for all the steps and variants that inherit it. Binding refuses what is left, and says whose it is."""
    try:
        return pybase64.b64decode(binary.replace("\n", "").replace("\r", ""), validate=True)
    except (AttributeError, TypeError, ValueError):
        return binary


Names = Annotated[list[Name], Field(max_length=MAX_ARRAYS)]
Extents = Annotated[list[Positive], Field(min_length=1, max_length=3), or_one(Positive)]
Macro = Annotated[str, BeforeValidator(_as_macro_text, json_schema_input_type=str | float | bool | None)]
Arrays = Annotated[dict[Name, AnyValue], Field(max_length=MAX_ARRAYS)]
Result = Annotated[
    Annotated[Name, Tag("<name>")] | Annotated[NamedArray, Tag("<view>")],
    Discriminator(lambda value: "<name>" if isinstance(value, str) else "<view>"),
]
_FEW = Field(max_length=MAX_ARGUMENTS)
Arguments = Annotated[
    Annotated[dict[Name, Argument], _FEW, Tag("<object>")] | Annotated[list[Argument], _FEW, Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<object>"),
]


class CodeFields(Model):
    """Exactly one of `source`, `ptx`, `binary` and `module`."""

    source: str | None = Field(default=None, description="CUDA C++. Of its host code, only an `entry` is used.")
    ptx: str | None = Field(default=None, description="PTX text.")
    binary: Annotated[Base64, BeforeValidator(_decoded)] = Field(default=None, description="A cubin or fatbin.")
    module: Name | None = Field(default=None, description="An id from an earlier reply.")
    headers: dict[Name, str] | None = Field(
        default=None, description="Names, as the source includes them, to their text."
    )
    defines: dict[Name, Macro] | None = Field(default=None, description="Macro names to values.")
    kernels: Names | None = Field(default=None, description='Template instances, such as "reduce<float, 256>".')
    options: Names | None = Field(default=None, description="Compiler options, such as --use_fast_math.")
    arch: Name | None = Field(default=None, description="Default: the device's own.")
    compiler: CompilerName | None = Field(
        default=None, description="For `source`. nvrtc, the default, is quicker. nvcc builds the file as it is."
    )


class CompileRequest(CodeFields):
    device: Name | None = Field(default=None, description="The device whose architecture to build for.")


class Step(CodeFields):
    """One kernel, or with `steps` a sequence of them."""

    kernel: Name | None = Field(default=None, description="Optional where the module has one kernel.")
    entry: Name | None = Field(
        default=None,
        description="A host function that launches the kernels, in place of `kernel` and the geometry. "
        "With none of those, the source's only launcher.",
    )
    grid: Extents | None = Field(default=None, description="In blocks.")
    block: Extents | None = Field(default=None, description="In threads. With `threads`, the service can pick one.")
    threads: Extents | None = Field(default=None, description="In place of `grid`, which is rounded up to cover them.")
    shared_bytes: Count | None = Field(default=None, description="Dynamic shared memory.")
    cluster: Extents | None = Field(default=None, description="In blocks.")
    cooperative: bool = Field(default=False, description="All blocks resident at once, for grid-wide sync.")
    args: Arguments | None = Field(default=None, description="By parameter name, or by position.")
    steps: "Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)] | None" = Field(
        default=None, description="Kernels to run in order. Each inherits what it leaves out."
    )
    repeat: Annotated[int, Field(ge=1, le=10_000_000)] = Field(
        default=1, description="Times to run the kernel or the steps."
    )
    op: Name | None = Field(default=None, description='In a step: a PyTorch operator, such as "aten.add.Tensor".')
    results: Annotated[list[Result | None], Field(max_length=MAX_ARRAYS)] | None = Field(
        default=None, description="The arrays that take what the step returns, in order. Null skips one."
    )
    timed: bool = Field(default=True, description="False for an operator that only makes inputs or arranges outputs.")


class Program(Step):
    """A kernel or steps, with the arrays and module variables that they work on."""

    arrays: Arrays | None = Field(default=None, description="Named arrays, for parameters and steps to share.")
    globals: Annotated[dict[Name, Argument], Field(max_length=MAX_ARRAYS)] | None = Field(
        default=None, description="Values for __constant__ and __device__ variables."
    )


class RecordRequest(CompileRequest):
    """Of the arrays, only the dtypes and shapes matter."""

    entry: Name | None = Field(default=None, description="Default: the source's only launcher.")
    args: Arguments | None = Field(default=None, description="By parameter name, or by position.")
    arrays: Arrays | None = Field(default=None, description="Named arrays, for `args` to take views of.")


class Tolerance(Model):
    rtol: float | None = Field(default=None, ge=0, description="The error allowed, as a share of the expected value.")
    atol: float | None = Field(default=None, ge=0, description="The error allowed beyond that. Alone, it means rtol 0.")


def _tolerance_form(value: Any) -> str:
    by_name = isinstance(value, dict) and any(isinstance(entry, dict) for entry in value.values())
    return "<each>" if by_name else "<all>"


class BenchmarkSettings(Model):
    cache: CacheState = Field(
        default="cold",
        description='Before each run the L2 cache is filled by writing other memory, by reading it ("clean"), or not.',
    )
    seconds: float = Field(
        default=0.5, gt=0, le=30, description="The most time for samples. If given, waiting jobs do not hurry them."
    )
    flops: float | None = Field(default=None, gt=0, le=1e30, description="Operations in one launch, for a rate.")
    bytes: float | None = Field(default=None, gt=0, le=1e30, description="Bytes moved in one launch, for a rate.")


class VerifiedRequest(Program):
    """What launching and tuning share."""

    expect: Arrays | None = Field(default=None, description="Array names to expected arrays.")
    reference: Program | None = Field(default=None, description="A second launch, on fresh copies of the same inputs.")
    compare: Names | None = Field(default=None, description="Default: every array that both may write.")
    tolerance: (
        Annotated[
            Annotated[Tolerance, Tag("<all>")] | Annotated[dict[Name, Tolerance], Tag("<each>")],
            Discriminator(_tolerance_form),
        ]
        | None
    ) = Field(default=None, description="For every compared array, or by name. Default: by dtype.")
    trials: int = Field(
        default=1, ge=1, le=1000, description="Repeats of kernel and reference, on fresh random inputs."
    )
    strict: bool = Field(default=False, description="Make a mismatch the error verification_failed.")
    benchmark: Annotated[
        BenchmarkSettings | None,
        BeforeValidator(_as_settings, json_schema_input_type=BenchmarkSettings | bool | None),
    ] = Field(default=None, description="Time the launch on the device: true, or these settings.")
    outputs: Names | None = Field(default=None, description="Default: every array that a kernel may write.")
    encoding: Literal["list", "base64"] = Field(default="list", description="Of outputs in a JSON reply.")
    device: Name | None = Field(default=None, description="Default: the least busy.")
    timeout: float = Field(
        default=10, gt=0, description="Seconds of device time. The default is cut to the server's limit."
    )


class LaunchRequest(VerifiedRequest):
    keep: Names | None = Field(default=None, description="Arrays to store as buffers.")
    sanitize: Literal["memory", "race", "sync"] | None = Field(
        default=None, description="Check the launch with compute-sanitizer, or with the CPU device's own checks."
    )
    profile: bool = Field(default=False, description="Add Nsight Compute's metrics.")


class TuneRequest(VerifiedRequest):
    variants: Annotated[list[Program], Field(min_length=1, max_length=MAX_VARIANTS)] = Field(
        description="Overrides of the launch's fields. Objects merge by key."
    )
    _written: list[dict[str, Any]]

    @model_validator(mode="wrap")
    @classmethod
    def _complete(cls, data: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        request = handler(data)
        if request.expect is None and request.reference is None:
            raise ValueError('needs "expect" or "reference" for tuning, so that only correct variants are ranked.')
        request.benchmark = request.benchmark or BenchmarkSettings()
        request._written = data["variants"]
        return request

    def as_written(self, variant: int) -> dict[str, Any]:
        return self._written[variant]


class LaunchesRequest(Model):
    launches: list[SkipValidation[LaunchRequest]] = Field(
        max_length=MAX_LAUNCHES,
        description="Each is checked on its own, and names the uploads that it takes by `part`.",
    )


RECORD_REQUEST = TypeAdapter(RecordRequest)
COMPILE_REQUEST = TypeAdapter(CompileRequest)
LAUNCH_REQUEST = TypeAdapter(LaunchRequest)
LAUNCHES_REQUEST = TypeAdapter(LaunchesRequest)
TUNE_REQUEST = TypeAdapter(TuneRequest)
