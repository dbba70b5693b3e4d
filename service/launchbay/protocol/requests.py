"""The bodies of requests. Only the server imports this: the client sends plain JSON."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from launchbay.protocol.dtypes import DTYPES
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.safetensors import MAX_RANK

MAX_ARRAYS = 512
MAX_ARGUMENTS = 4096
MAX_STEPS = 1024
MAX_VARIANTS = 1024
CODE_FIELDS = ("source", "ptx", "binary", "module")
CONTENTS = frozenset(
    ("data", "base64", "fill", "range", "random", "buffer", "array", "part", "value", "fields", "bytes", "tensor_map")
)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of the known names, or else lists them."""
    known = list(known)
    nearest = difflib.get_close_matches(name[:100], known, n=1)
    if nearest:
        return f'Did you mean "{nearest[0]}"?'
    return f"Known names: {', '.join(known[:40])}." if known else "There are none."


def brief(value: object) -> str:
    """A value as an error message shows it."""
    text = f'"{value}"' if isinstance(value, str) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


class Model(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        known = cls.__pydantic_fields__
        if type(data) is dict and not data.keys() <= known.keys():
            unknown = next(name for name in data if name not in known)
            mend = 'It goes in "tolerance".' if unknown in ("rtol", "atol") else suggest(unknown, known)
            raise ValueError(f"has the unknown field {brief(unknown)}. {mend}")
        return data


def _check_dtype(name: Any) -> Any:
    if isinstance(name, str) and name not in DTYPES:
        raise ValueError(f"is the unknown dtype {brief(name)}. {suggest(name, DTYPES)}")
    return name


def _as_list(value: Any) -> Any:
    if type(value) is int:
        return [value]
    if type(value) is not list:
        raise ValueError(f"is {brief(value)}, but must be an integer or a list of integers.")
    return value


def _as_object(value: Any) -> Any:
    if type(value) is dict or value is None:
        return value
    return {"data": value} if isinstance(value, list | np.ndarray) else {"value": value}


def _as_settings(value: Any) -> Any:
    return {} if value is True else None if value is False else value


def _as_macro_text(value: Any) -> Any:
    if value is None:
        return "1"
    return str(int(value) if isinstance(value, bool) else value) if isinstance(value, int | float) else value


_NUMBER_SCHEMA: dict[str, Any] = {"anyOf": [{"type": ["number", "boolean", "array"]}, {"enum": ["nan", "inf", "-inf"]}]}
Number = Annotated[Any, WithJsonSchema(_NUMBER_SCHEMA)]
Data = Annotated[Any, WithJsonSchema({"type": "array", "items": _NUMBER_SCHEMA})]
Base64 = Annotated[Any, WithJsonSchema({"type": "string", "contentEncoding": "base64"})]
Dtype = Annotated[str, BeforeValidator(_check_dtype), WithJsonSchema({"enum": list(DTYPES)})]
Name = Annotated[str, Field(max_length=4096)]
Names = Annotated[list[Name], Field(max_length=MAX_ARRAYS)]
Count = Annotated[int, Field(ge=0, le=1 << 48)]
Positive = Annotated[int, Field(ge=1, le=1 << 48)]
_Extents = Annotated[list[Positive], Field(min_length=1, max_length=3)]
Extents = Annotated[_Extents, BeforeValidator(_as_list, json_schema_input_type=Positive | _Extents)]
_Shape = Annotated[list[Count], Field(max_length=MAX_RANK)]
Shape = Annotated[_Shape, BeforeValidator(_as_list, json_schema_input_type=Count | _Shape)]
Macro = Annotated[str, BeforeValidator(_as_macro_text, json_schema_input_type=str | float | bool | None)]


class Range(Model):
    start: Number = 0
    step: Number = 1


class Random(Model):
    seed: Annotated[int, Field(ge=0, lt=1 << 64)] | None = Field(default=None, description="Default: a fresh one.")
    distribution: Literal["uniform", "normal", "permutation"] = "uniform"
    low: Number = Field(default=None, description="Default for floats: [-1, 1).")
    high: Number = Field(default=None, description="Exclusive.")
    mean: float = 0
    std: float = Field(default=1, ge=0)

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        own = {"uniform": {"low", "high"}, "normal": {"mean", "std"}, "permutation": set()}[self.distribution]
        if foreign := self.model_fields_set - own - {"seed", "distribution"}:
            raise ValueError(f'has "{min(foreign)}", which the distribution "{self.distribution}" does not take.')
        return self


class TensorMap(Model):
    array: Name
    box: Annotated[list[Positive], Field(min_length=1, max_length=5)]
    swizzle: Literal[0, 32, 64, 128] = 0


class Value(Model):
    """An array, scalar or struct, with at most one kind of content. An array with none is zeros."""

    dtype: Dtype | None = Field(default=None, description="Default: what the parameter declares.")
    shape: Shape | None = Field(default=None, description="Default: the content's own.")
    reinterpret: bool = Field(default=False, description="Pass the bytes as they are, whatever the parameter declares.")
    data: Data = Field(default=None, description="A flat or nested list.")
    base64: Base64 = Field(default=None, description="Raw bytes, little-endian and in C order.")
    fill: Number = Field(default=None, description="One value for every element.")
    range: Range | None = None
    random: Random | None = None
    buffer: Name | None = Field(default=None, description="A stored array's id.")
    array: Name | None = Field(default=None, description="The name of an entry in `arrays`.")
    offset: Count = Field(default=0, description="With `array`: elements to skip.")
    part: Name | None = Field(default=None, description="An uploaded tensor or part, taken as an inline array.")
    value: Number = Field(default=None, description="A scalar.")
    weak: bool = Field(
        default=False, description="With `value`: use `dtype` only where the parameter's type is unknown."
    )
    fields: "dict[str, Argument] | None" = Field(default=None, description="A struct's members.")
    bytes: Base64 = Field(default=None, description="Any parameter, as its raw bytes.")
    tensor_map: TensorMap | None = None

    @property
    def content(self) -> str | None:
        """The name of the field that holds the content."""
        for name in self.__pydantic_fields_set__ & CONTENTS:
            return name
        return None

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        given = self.__pydantic_fields_set__ & CONTENTS
        if len(given) > 1:
            raise ValueError(f"has both {' and '.join(sorted(given))}. Give one kind of content.")
        if given and getattr(self, name := given.pop()) is None:
            raise ValueError(f'has "{name}": null. Give it a value, or leave it out.')
        if self.offset and self.array is None:
            raise ValueError('has "offset", which goes only with "array".')
        if self.shape is not None and self.array is not None:
            raise ValueError('has "shape" beside "array". State the shape in the entry of "arrays".')
        return self


_Bare = list[Any] | float | bool | Literal["nan", "inf", "-inf"]
Array = Annotated[Value, BeforeValidator(_as_object, json_schema_input_type=Value | _Bare)]
Argument = Annotated[Value | None, BeforeValidator(_as_object, json_schema_input_type=Value | _Bare | None)]
Arrays = Annotated[dict[Name, Array], Field(max_length=MAX_ARRAYS)]
_FEW = Field(max_length=MAX_ARGUMENTS)
Arguments = Annotated[
    Annotated[dict[Name, Argument], _FEW, Tag("<object>")] | Annotated[list[Argument], _FEW, Tag("<list>")],
    Discriminator(lambda value: "<list>" if isinstance(value, list) else "<object>"),
]
Value.model_rebuild()


class CodeFields(Model):
    """Exactly one of `source`, `ptx`, `binary` and `module`."""

    source: str | None = Field(default=None, description="CUDA C++. Host code is ignored.")
    ptx: str | None = Field(default=None, description="PTX text.")
    binary: Base64 = Field(default=None, description="A cubin or fatbin.")
    module: Name | None = Field(default=None, description="An id from an earlier reply.")
    headers: dict[Name, str] | None = Field(
        default=None, description="Names, as the source includes them, to their text."
    )
    defines: dict[Name, Macro] | None = Field(default=None, description="Macro names to values.")
    kernels: Names | None = Field(default=None, description='Template instances, such as "reduce<float, 256>".')
    options: Names | None = Field(default=None, description="Compiler options, such as --use_fast_math.")
    arch: Name | None = Field(default=None, description="Default: the device's own.")


class CompileRequest(CodeFields):
    device: Name | None = Field(default=None, description="The device whose architecture to build for.")


class Step(CodeFields):
    """One kernel, or with `steps` a sequence of them."""

    kernel: Name | None = Field(default=None, description="Optional where the module has one kernel.")
    grid: Extents | None = Field(default=None, description="In blocks.")
    block: Extents | None = Field(default=None, description="In threads. With `threads`, the service can pick one.")
    threads: Extents | None = Field(default=None, description="In place of `grid`, which is rounded up to cover them.")
    shared_bytes: Count | None = Field(default=None, description="Dynamic shared memory.")
    cluster: Extents | None = Field(default=None, description="In blocks.")
    cooperative: bool = Field(default=False, description="All blocks resident at once, for grid-wide sync.")
    args: Arguments | None = Field(default=None, description="By parameter name, or by position.")
    steps: "Annotated[list[Step], Field(min_length=1, max_length=MAX_STEPS)] | None" = None
    repeat: Annotated[int, Field(ge=1, le=10_000_000)] = Field(
        default=1, description="Times to run the kernel or the steps."
    )


class Program(Step):
    """A kernel or steps, with the arrays and module variables that they work on."""

    arrays: Arrays | None = Field(default=None, description="Named arrays, for parameters and steps to share.")
    globals: Annotated[dict[Name, Argument], Field(max_length=MAX_ARRAYS)] | None = Field(
        default=None, description="Values for __constant__ and __device__ variables."
    )


class Tolerance(Model):
    rtol: Annotated[float, Field(ge=0)] | None = None
    atol: Annotated[float, Field(ge=0)] | None = Field(default=None, description="Alone, it means rtol 0.")


def _tolerance_form(value: Any) -> str:
    by_name = isinstance(value, dict) and any(isinstance(entry, dict) for entry in value.values())
    return "<each>" if by_name else "<all>"


class BenchmarkSettings(Model):
    cache: Literal["cold", "warm"] = "cold"
    seconds: float = Field(default=0.5, gt=0, le=30, description="Sampling stops sooner once the median is steady.")
    flops: Annotated[float, Field(gt=0, le=1e30)] | None = None
    bytes: Annotated[float, Field(gt=0, le=1e30)] | None = None


class Judged(Program):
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
    ) = None
    trials: int = Field(
        default=1, ge=1, le=1000, description="Repeats of kernel and reference, on fresh random inputs."
    )
    strict: bool = Field(default=False, description="Make a mismatch the error verification_failed.")
    benchmark: Annotated[
        BenchmarkSettings | None,
        BeforeValidator(_as_settings, json_schema_input_type=BenchmarkSettings | bool | None),
    ] = None
    outputs: Names | None = Field(default=None, description="Default: every array that a kernel may write.")
    encoding: Literal["list", "base64"] = Field(default="list", description="Of outputs in a JSON reply.")
    device: Name | None = Field(default=None, description="Default: the least busy.")
    timeout: float = Field(default=10, gt=0, description="Seconds of device time.")


class LaunchRequest(Judged):
    keep: Names | None = Field(default=None, description="Arrays to store as buffers.")
    sanitize: Literal["memory", "race", "sync"] | None = Field(
        default=None, description="Check the launch with compute-sanitizer."
    )
    profile: bool = Field(default=False, description="Add Nsight Compute's metrics.")


class TuneRequest(Judged):
    variants: Annotated[list[Program], Field(min_length=1, max_length=MAX_VARIANTS)] = Field(
        description="Overrides of the launch's fields. Objects merge by key."
    )


M = TypeVar("M", bound=Model)


def validate(model: type[M], data: Any, where: str = "") -> M:
    try:
        request: M = model.__pydantic_validator__.validate_python(data)
    except ValidationError as failure:
        error = failure.errors(include_url=False)[0]
        keys = [key for key in error["loc"] if key not in ("<object>", "<list>", "<all>", "<each>")]
        path = (where + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)).lstrip(".")
        subject = f'"{path[:200]}"' if path else "the request"
        if error["type"] == "value_error":
            raise InvalidRequest(f"{subject} {error['ctx']['error']}") from None
        if error["type"] == "missing":
            raise InvalidRequest(f"{subject} is missing.") from None
        reason = "Input should be an object" if error["type"] in ("model_type", "dict_type") else error["msg"]
        raise InvalidRequest(f"{subject} is {brief(error['input'])}. {reason}.") from None
    return request


def parse_value(data: Any, where: str) -> Value | None:
    """An argument that stands inside a list, where validation of the request did not look."""
    return None if data is None else validate(Value, _as_object(data), where)
