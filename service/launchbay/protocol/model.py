"""The base of every request model, the types that they share, and validation with readable errors."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.wording import brief, suggest

T = TypeVar("T")


class Model(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_fields(cls, data: Any) -> Any:
        known = cls.__pydantic_fields__
        if type(data) is dict and not data.keys() <= known.keys():
            raise ValueError(cls._explain_unknown(next(name for name in data if name not in known)))
        return data

    @classmethod
    def _explain_unknown(cls, name: str) -> str:
        mend = 'It goes in "tolerance".' if name in ("rtol", "atol") else suggest(name, cls.__pydantic_fields__)
        return f"has the unknown field {brief(name)}. {mend}"


def _as_list(value: Any) -> Any:
    if type(value) is int:
        return [value]
    if type(value) is not list:
        raise ValueError(f"is {brief(value)}, but must be an integer or a list of integers.")
    return value


Name = Annotated[str, Field(max_length=4096)]
Count = Annotated[int, Field(ge=0, le=1 << 48)]
Positive = Annotated[int, Field(ge=1, le=1 << 48)]


def or_one(integer: Any) -> BeforeValidator:
    """For a list of integers: one of them alone stands for a list of one."""
    return BeforeValidator(_as_list, json_schema_input_type=integer | list[integer])


def validate(schema: TypeAdapter[T], data: Any, where: str = "") -> T:
    """A union's alternatives are tagged "<like this>", which keeps them out of the path that an error names."""
    try:
        return schema.validate_python(data)
    except ValidationError as failure:
        error = failure.errors(include_url=False)[0]
    keys = [key for key in error["loc"] if not (isinstance(key, str) and key.startswith("<") and key.endswith(">"))]
    path = (where + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)).lstrip(".")[:200]
    if error["type"] == "value_error":
        fault = str(error["ctx"]["error"])
    elif error["type"] == "missing":
        fault = "is missing."
    else:
        reason = "Input should be an object" if error["type"] in ("model_type", "dict_type") else error["msg"]
        fault = f"is {brief(error['input'])}. {reason}."
    raise InvalidRequest(f'"{path}" {fault}', fields=[path]) if path else InvalidRequest(f"the request {fault}")
