"""The table of the functions that the recorder answers, and how their arguments and results are passed.

    @answers("at::Tensor::size")
    def _size(recorder: Recorder, tensor: Tensor, axis: int) -> int: ...

An argument is converted by its C++ type, which the function's symbol holds, and a result by its Python type.
"""

import struct
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from launchbay.launchers.interpreter import Answer
from launchbay.launchers.recorder import Recorder
from launchbay.launchers.views import Sizes, Tensor
from launchbay.protocol.errors import LauncherFailed, Unsupported
from launchbay.protocol.safetensors import MAX_RANK

Function = TypeVar("Function", bound=Callable[..., Any])
Conversion = Callable[[Recorder, bytes], Any]

# By their numbers in c10::ScalarType, with PyTorch's names for them.
SCALAR_TYPES = {0: ("uint8", "Byte"), 1: ("int8", "Char"), 2: ("int16", "Short"), 3: ("int32", "Int")}
SCALAR_TYPES |= {4: ("int64", "Long"), 5: ("float16", "Half"), 6: ("float32", "Float"), 7: ("float64", "Double")}
SCALAR_TYPES |= {11: ("bool", "Bool"), 15: ("bfloat16", "BFloat16")}
SCALAR_FORMAT = "dqq"
_MOVED = -1  # the handle that std::move leaves

_FUNCTIONS: dict[str, Callable[..., Any]] = {}
_TYPED: set[str] = set()


class Options(NamedTuple):
    """None leaves a setting to the function that takes the options."""

    dtype: str | None
    on_host: bool | None


class Text(bytes):
    """A result that the launcher gets a handle of."""


def answers(*names: str, typed: bool = False) -> Callable[[Function], Function]:
    """A `typed` function is also given the C++ types of its parameters, as `types`."""

    def add(function: Function) -> Function:
        _FUNCTIONS.update(dict.fromkeys(names, function))
        _TYPED.update(names if typed else ())
        return function

    return add


def _signed(recorder: Recorder, data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def _unsigned(recorder: Recorder, data: bytes) -> int:
    return int.from_bytes(data, "little")


def _tensor(recorder: Recorder, data: bytes) -> Tensor:
    if (handle := _signed(recorder, data)) == _MOVED:
        raise Unsupported("the use of a tensor after std::move cannot be recorded. Assign to it first.")
    if handle not in recorder.tensors:
        raise LauncherFailed("the launcher uses an undefined tensor.")
    return recorder.tensors[handle]


def _text(recorder: Recorder, data: bytes) -> bytes:
    if (handle := _signed(recorder, data)) not in recorder.texts:
        raise LauncherFailed("the launcher uses a string that was never made.")
    return recorder.texts[handle]


def _c_string(recorder: Recorder, data: bytes) -> bytes:
    return recorder.cpu.memory.string(_unsigned(recorder, data))


def _sizes(recorder: Recorder, data: bytes) -> Sizes:
    address, count = struct.unpack("QQ", data)
    if count > MAX_RANK:
        raise LauncherFailed(f"the launcher uses a list of {count} sizes, and the limit is {MAX_RANK}.")
    return recorder.cpu.unpack(f"{count}q", address)


def scalar_type(recorder: Recorder, data: bytes) -> str | None:
    (number,) = struct.unpack_from("b", data)
    if number >= 0 and number not in SCALAR_TYPES:
        raise Unsupported(f"tensors of the ScalarType {number} cannot be recorded")
    return SCALAR_TYPES[number][0] if number >= 0 else None


def _options(recorder: Recorder, data: bytes) -> Options:
    return Options(scalar_type(recorder, data), {0: True, 1: False}.get(data[1]))


def scalar(recorder: Recorder, data: bytes) -> bool | int | float:
    real, integer, kind = struct.unpack(SCALAR_FORMAT, data)
    return float(real) if kind == 7 else bool(integer) if kind == 11 else int(integer)


_CONVERSIONS: dict[str, Conversion] = {
    "at::Tensor": _tensor,
    "__launchbay::Text": _text,
    "std::string": _text,
    "char const*": _c_string,
    "c10::ArrayRef<long>": _sizes,
    "c10::ScalarType": scalar_type,
    "c10::TensorOptions": _options,
    "c10::Scalar": scalar,
    "float": lambda recorder, data: struct.unpack_from("f", data)[0],
    "double": lambda recorder, data: struct.unpack("d", data)[0],
}


def _conversion(type: str) -> Conversion:
    return _CONVERSIONS.get(type) or (_unsigned if type.endswith("*") or type.startswith("unsigned") else _signed)


def _this(convert: Conversion) -> Conversion:
    return lambda recorder, data: convert(recorder, recorder.cpu.read(_unsigned(recorder, data), 8))


def _unknown(recorder: Recorder, data: bytes) -> int | bytes:
    return _unsigned(recorder, data) if len(data) <= 8 else data


def _result(recorder: Recorder, value: object, size: int) -> bytes:
    """None is zero, which is also cudaSuccess. Sizes become an IntArrayRef."""
    match value:
        case Tensor():
            value = recorder.keep_tensor(value)
        case Text():
            value = recorder.keep_text(value)
        case tuple():
            return struct.pack("QQ", recorder.constant(struct.pack(f"{len(value)}q", *value)), len(value))
        case float():
            return struct.pack("f" if size == 4 else "d", value)
        case bytes():
            return value
    assert value is None or isinstance(value, int)
    return ((value or 0) % (1 << 64)).to_bytes(8, "little")


def resolve(recorder: Recorder, name: str, types: list[str], count: int) -> Answer:
    """A function with C linkage has no `types`, and a method takes its object before them."""
    conversions = list(map(_conversion, types))
    if (owner := name.rpartition("::")[0]) in _CONVERSIONS:
        conversions.insert(0, _this(_CONVERSIONS[owner]))
    conversions += [_unknown] * (count - len(conversions))
    keywords = {"types": types} if name in _TYPED else {}

    def answer(arguments: list[bytes], size: int) -> bytes:
        if name not in _FUNCTIONS:
            raise Unsupported(f"{name[:200]} cannot be recorded")
        try:
            values = [convert(recorder, data) for convert, data in zip(conversions, arguments, strict=False)]
            return _result(recorder, _FUNCTIONS[name](recorder, *values, **keywords), size)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, struct.error):
            # A source can declare one of these names with other parameters, or pass values that mean nothing.
            raise Unsupported(f"this call of {name} cannot be recorded") from None

    return answer
