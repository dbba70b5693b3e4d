"""The values of a request. Each kind is a class, chosen by the one field that holds its content."""

from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    TypeAdapter,
    WithJsonSchema,
    model_validator,
)

from launchbay.protocol.dtypes import DTYPES, SIZES
from launchbay.protocol.model import Count, Model, Name, Positive, or_one
from launchbay.protocol.records import MAX_FIELDS
from launchbay.protocol.safetensors import MAX_RANK
from launchbay.protocol.wording import brief, suggest


def _check_dtype(name: str) -> str:
    if name not in DTYPES:
        raise ValueError(f"is the unknown dtype {brief(name)}. {suggest(name, DTYPES)}")
    return name


# Binding checks these against their dtype, and large ones arrive already decoded.
_NUMBER_SCHEMA: dict[str, Any] = {"anyOf": [{"type": ["number", "boolean", "array"]}, {"enum": ["nan", "inf", "-inf"]}]}
Number = Annotated[Any, WithJsonSchema(_NUMBER_SCHEMA)]
Numbers = Annotated[Any, WithJsonSchema({"type": "array", "items": _NUMBER_SCHEMA})]
Base64 = Annotated[Any, WithJsonSchema({"type": "string", "contentEncoding": "base64"})]

Dtype = Annotated[str, AfterValidator(_check_dtype), WithJsonSchema({"enum": list(DTYPES)})]
Shape = Annotated[list[Count], Field(max_length=MAX_RANK), or_one(Count)]


class Range(Model):
    start: Number = Field(default=0, description="The first element.")
    step: Number = Field(default=1, description="What each element adds to the one before.")


class Random(Model):
    seed: Annotated[int, Field(ge=0, lt=1 << 64)] | None = Field(default=None, description="Default: a fresh one.")
    distribution: Literal["uniform", "normal", "permutation"] = Field(default="uniform", description="What to draw.")
    low: Number = Field(default=None, description="The least uniform value. Default for floats: -1.")
    high: Number = Field(default=None, description="Uniform values are below this. Default for floats: 1.")
    mean: float = Field(default=0, description="The normal distribution's mean.")
    std: float = Field(default=1, ge=0, description="The normal distribution's standard deviation.")

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        own = {"uniform": {"low", "high"}, "normal": {"mean", "std"}, "permutation": set()}[self.distribution]
        if foreign := self.model_fields_set - own - {"seed", "distribution"}:
            raise ValueError(f'has "{min(foreign)}", which the distribution "{self.distribution}" does not take.')
        return self


class TensorMap(Model):
    array: Name = Field(description="The entry of `arrays` to map.")
    box: list[Positive] = Field(min_length=1, max_length=5, description="A tile's shape, in the array's order.")
    swizzle: Literal[0, 32, 64, 128] = Field(default=0, description="The span of the swizzle, in bytes.")


class RecordField(Model):
    name: Name = Field(description="As in `pos.x` or `items[0].id`, for a field of a nested record.")
    dtype: Dtype = Field(description="The type of its numbers.")
    offset: Count = Field(description="The bytes before it in the record.")
    count: Positive = Field(default=1, description="How many numbers it has.")


class RecordLayout(Model):
    size: Positive = Field(description="The bytes of one record, with its padding.")
    fields: list[RecordField] = Field(max_length=MAX_FIELDS, description="Where its numbers are.")

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        for field in self.fields:
            if field.offset + field.count * SIZES[field.dtype] > self.size:
                raise ValueError(f"has the field {brief(field.name)}, which ends past the size of {self.size} bytes.")
        return self


Records = Annotated[RecordLayout | None, Field(description="How its bytes are laid out, to check against the struct.")]


class TensorView(Model):
    shape: Shape = Field(description="The tensor's shape.")
    strides: Shape = Field(description="In elements, one for each axis.")

    @model_validator(mode="after")
    def _check_rank(self) -> Self:
        if len(self.shape) != len(self.strides):
            raise ValueError('has "strides", which need a "shape" of the same length.')
        return self


class BaseValue(Model):
    @classmethod
    def _explain_unknown(cls, name: str) -> str:
        own = next(iter(cls.model_fields.keys() & _KINDS), "")
        if name in _KINDS:
            return f"has both {' and '.join(sorted((own, name)))}. Give one kind of content."
        takers = {field: content for content, kind in _KINDS.items() for field in kind.model_fields}
        if name not in takers:
            return f"has the unknown field {brief(name)}. {suggest(name, takers)}"
        if name in ("offset", "strides", "weak"):
            return f'has "{name}", which goes only with "{takers[name]}".'
        mend = f'State the {name} in the entry of "arrays".' if own == "array" else "Leave it out."
        return f'has "{name}" beside "{own}". {mend}'


class Typed(BaseValue):
    dtype: Dtype | None = Field(default=None, description="Default: what the parameter declares.")
    reinterpret: bool = Field(default=False, description="Pass the bytes as they are, whatever the parameter declares.")


class InlineArray(Typed):
    shape: Shape | None = Field(default=None, description="Default: the content's own.")
    record: Records = None
    view: TensorView | None = Field(default=None, description="What a tensor parameter sees of it. Default: all.")


class ZeroArray(InlineArray):
    """Zeros, or the dtype and shape of the uploaded array of the same name."""


class EmptyArray(InlineArray):
    empty: Literal[True] = Field(description="An output that the kernel must write in full. Floats start as NaN.")


class ListArray(InlineArray):
    """Written out as numbers. A bare list stands for this."""

    data: Numbers = Field(description="A flat or nested list.")


class Base64Array(InlineArray):
    base64: Base64 = Field(description="Raw bytes, little-endian and in C order.")


class FilledArray(InlineArray):
    fill: Number = Field(description="One value for every element.")


class RangeArray(InlineArray):
    range: Range = Field(description="Evenly spaced values.")


class RandomArray(InlineArray):
    random: Random = Field(description="Values drawn on the device.")


class StoredArray(InlineArray):
    buffer: Name = Field(description="A stored array's id.")


class UploadedArray(InlineArray):
    part: Name = Field(description="An uploaded tensor or multipart part, taken as an inline array.")


class NamedArray(Typed):
    array: Name = Field(description="The name of an entry in `arrays`.")
    offset: Count = Field(default=0, description="Elements to skip.")
    shape: Shape | None = Field(default=None, description="With `strides`: the shape of a view of the array.")
    strides: Shape | None = Field(default=None, description="In elements, for a parameter that takes a tensor.")

    @model_validator(mode="after")
    def _check_view(self) -> Self:
        if self.strides is None and self.shape is not None:
            raise ValueError('has "shape" beside "array". State the shape in the entry of "arrays".')
        if self.strides is not None and (self.shape is None or len(self.shape) != len(self.strides)):
            raise ValueError('has "strides", which need a "shape" of the same length.')
        return self

    @staticmethod
    def whole(name: str) -> "NamedArray":
        """For a name that need not be validated. Copying a model is several times quicker than `model_construct`."""
        return _NAMED.model_copy(update={"array": name})


class ScalarValue(Typed):
    """One number. A bare number stands for this."""

    value: Number = Field(description="The number.")
    weak: bool = Field(default=False, description="Use `dtype` only where the parameter's type is unknown.")


class StructValue(BaseValue):
    fields: "dict[str, Argument]" = Field(description="Every member of the struct, by name.")


class RawValue(BaseValue):
    bytes: Base64 = Field(description="Any parameter, as its raw bytes.")
    record: Records = None


class TensorMapValue(BaseValue):
    tensor_map: TensorMap = Field(description="A tiled CUtensorMap.")


# Each tag is the name of the field that holds that kind's content.
Value = (
    Annotated[ZeroArray, Tag("<>")]
    | Annotated[EmptyArray, Tag("<empty>")]
    | Annotated[ListArray, Tag("<data>")]
    | Annotated[Base64Array, Tag("<base64>")]
    | Annotated[FilledArray, Tag("<fill>")]
    | Annotated[RangeArray, Tag("<range>")]
    | Annotated[RandomArray, Tag("<random>")]
    | Annotated[StoredArray, Tag("<buffer>")]
    | Annotated[UploadedArray, Tag("<part>")]
    | Annotated[NamedArray, Tag("<array>")]
    | Annotated[ScalarValue, Tag("<value>")]
    | Annotated[StructValue, Tag("<fields>")]
    | Annotated[RawValue, Tag("<bytes>")]
    | Annotated[TensorMapValue, Tag("<tensor_map>")]
)
_KINDS: dict[str, type[BaseValue]] = {
    tag.tag.strip("<>"): kind for kind, tag in map(get_args, get_args(Value)) if kind is not ZeroArray
}


def _kind_of(value: dict[str, Any]) -> str:
    for name in value:
        if name in _KINDS:
            return f"<{name}>"
    return "<>"


def _as_object(value: Any) -> dict[str, Any]:
    if value is None:
        raise ValueError("is null, which only a pointer takes.")
    if type(value) is not dict:
        return {"data": value} if isinstance(value, list | np.ndarray) else {"value": value}
    for name, content in value.items():
        if content is None and name in _KINDS:
            raise ValueError(f'has "{name}": null. Give it a value, or leave it out.')
    return value


_Bare = list[Any] | float | bool | Literal["nan", "inf", "-inf"]
AnyValue = Annotated[Value, Discriminator(_kind_of), BeforeValidator(_as_object, json_schema_input_type=Value | _Bare)]
Argument = AnyValue | None
StructValue.model_rebuild()
_NAMED = NamedArray(array="")
VALUE: TypeAdapter[Value] = TypeAdapter(AnyValue)
