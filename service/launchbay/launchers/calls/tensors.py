"""PyTorch's tensors: what they say of themselves, their views, their copies and their factories."""

import struct
from collections.abc import Callable
from dataclasses import replace
from math import ceil, isfinite, prod

import ml_dtypes
import numpy as np

from launchbay.launchers.calls.table import SCALAR_FORMAT, SCALAR_TYPES, Options, Text, answers, scalar
from launchbay.launchers.messages import TensorValue
from launchbay.launchers.recorder import MAX_HOST_BYTES, Recorder
from launchbay.launchers.views import Sizes, Tensor, strides_in_order, wrap_axis
from launchbay.protocol.dtypes import DTYPES, FLOATS, SIZES
from launchbay.protocol.errors import LauncherFailed, Unsupported

Scalar = bool | int | float
_NUMBERS = {dtype: number for number, (dtype, _) in SCALAR_TYPES.items()}
_NAMES = dict(SCALAR_TYPES.values())
_CPP_NAMES = {"uint8": "unsigned char", "int8": "signed char", "int16": "short int", "int32": "int", "bool": "bool"}
_CPP_NAMES |= {"int64": "long int", "float16": "c10::Half", "bfloat16": "c10::BFloat16"}
_CPP_NAMES |= {"float32": "float", "float64": "double"}
_CONTIGUOUS, _PRESERVE, _CHANNELS_LAST = range(3)  # c10::MemoryFormat
_NO_OPTIONS = Options(None, None)
_MAX_RESULTS = 16


def _method(name: str, function: Callable[..., object]) -> None:
    answers(f"at::Tensor::{name}")(lambda recorder, *values: function(*values))


_method("dim", lambda tensor: len(tensor.shape))
_method("__numel", lambda tensor: tensor.count)
_method("size", lambda tensor, axis: tensor.shape[tensor.axis(axis)])
_method("stride", lambda tensor, axis: tensor.strides[tensor.axis(axis)])
_method("sizes", lambda tensor: tensor.shape)
_method("strides", lambda tensor: tensor.strides)
_method("storage_offset", lambda tensor: tensor.offset)
_method("is_floating_point", lambda tensor: tensor.dtype in FLOATS)
_method("is_contiguous", lambda tensor, format: tensor.has_order(_order(tensor, format)))
_method("__slice", Tensor.slice)
for _view in ("squeeze", "unsqueeze", "permute", "transpose", "t", "expand", "select", "narrow"):
    _method(_view, getattr(Tensor, _view))


def _order(tensor: Tensor, format: int) -> list[int] | None:
    rank = len(tensor.shape)
    if format < _CHANNELS_LAST:
        return None
    if rank != format + 2:
        raise Unsupported(f"a channels-last format of a tensor with {rank} dimensions cannot be recorded")
    return [0, *range(2, rank), 1]


@answers("c10::toString")
def _type_name(recorder: Recorder, dtype: str | None) -> int:
    return recorder.constant(_NAMES.get(dtype or "", "Undefined").encode() + b"\0")


@answers("c10::__cpp_name")
def _cpp_name(recorder: Recorder, dtype: str) -> Text:
    return Text(_CPP_NAMES[dtype].encode())


@answers("c10::elementSize")
def _element_size(recorder: Recorder, dtype: str | None) -> int:
    return SIZES[dtype] if dtype else 0


@answers("c10::same_integers")
def _same(recorder: Recorder, first: Sizes, second: Sizes) -> bool:
    return first == second


@answers("at::Tensor::options")
def _options(recorder: Recorder, tensor: Tensor) -> bytes:
    if tensor.dtype not in _NUMBERS:
        raise Unsupported(f"the ScalarType of a {tensor.dtype} tensor cannot be recorded")
    return bytes([_NUMBERS[tensor.dtype], not tensor.on_host])


@answers("at::Tensor::__data")
def _data(recorder: Recorder, tensor: Tensor, expected: str | None, rank: int) -> int:
    if expected not in (None, tensor.dtype):
        found = _NAMES.get(tensor.dtype, tensor.dtype)
        raise LauncherFailed(f"expected scalar type {_NAMES[expected or '']} but found {found}")
    if rank not in (-1, len(tensor.shape)):
        raise LauncherFailed(f"TensorAccessor expected {rank} dims but tensor has {len(tensor.shape)}")
    return tensor.address if tensor.count else 0


@answers("at::Tensor::item")
def _item(recorder: Recorder, tensor: Tensor) -> bytes:
    if tensor.count != 1:
        raise LauncherFailed(f"a Tensor with {tensor.count} elements cannot be converted to Scalar")
    value = recorder.read(tensor).item()
    if tensor.dtype in FLOATS:
        return struct.pack(SCALAR_FORMAT, value, 0, _NUMBERS["float64"])
    return struct.pack(SCALAR_FORMAT, value, value, _NUMBERS["int64"])


# ---- Factories


def new_tensor(recorder: Recorder, shape: Sizes, strides: Sizes, dtype: str, on_host: bool) -> Tensor:
    if min((*shape, *strides), default=0) < 0 or len(shape) != len(strides):
        raise LauncherFailed(f"Trying to create tensor with negative dimension: {list(shape)}")
    tensor = Tensor(0, dtype, shape, strides, on_host=on_host)
    storage = recorder.cpu.allocate(tensor.span) if on_host else recorder.allocate("tensor", dtype, tensor.span)
    return replace(tensor, storage=storage)


@answers("at::empty_strided")
def _empty_strided(recorder: Recorder, shape: Sizes, strides: Sizes, options: Options) -> Tensor:
    return new_tensor(recorder, shape, strides, options.dtype or "float32", options.on_host is not False)


@answers("at::empty")
def _empty(recorder: Recorder, shape: Sizes, options: Options) -> Tensor:
    return _empty_strided(recorder, shape, strides_in_order(shape), options)


def _inherited(options: Options, model: Tensor) -> Options:
    return Options(options.dtype or model.dtype, model.on_host if options.on_host is None else options.on_host)


@answers("at::Tensor::new_empty")
def _new_empty(recorder: Recorder, model: Tensor, shape: Sizes, options: Options) -> Tensor:
    return _empty(recorder, shape, _inherited(options, model))


@answers("at::empty_like")
def _empty_like(recorder: Recorder, model: Tensor, options: Options, format: int = _PRESERVE) -> Tensor:
    strides = model.like_strides() if format == _PRESERVE else strides_in_order(model.shape, _order(model, format))
    return _empty_strided(recorder, model.shape, strides, _inherited(options, model))


def _for_values(options: Options, *values: Scalar) -> Options:
    kinds = set(map(type, values))
    inferred = "bool" if kinds == {bool} else "int64" if kinds and float not in kinds else "float32"
    return options._replace(dtype=options.dtype or inferred)


def _overflows(value: Scalar, dtype: str) -> bool:
    """As in PyTorch, a negative integer may wrap around to an unsigned one."""
    if dtype in FLOATS:
        return isfinite(value) and abs(value) > float(ml_dtypes.finfo(DTYPES[dtype]).max)
    if DTYPES[dtype].kind not in "iu":
        return False
    limits = np.iinfo(dtype)
    wraps = not limits.min and isinstance(value, int)
    return not (-limits.max if wraps else limits.min) <= value <= limits.max


@answers("at::Tensor::fill_")
def _fill(recorder: Recorder, tensor: Tensor, value: Scalar) -> Tensor:
    if tensor.count and _overflows(value, tensor.dtype):
        name = _NAMES.get(tensor.dtype, tensor.dtype)
        raise LauncherFailed(f"{value} cannot be converted to type {name} without overflow")
    recorder.assign(tensor, np.array(value))
    return tensor


@answers("at::full")
def _full(recorder: Recorder, shape: Sizes, value: Scalar, options: Options) -> Tensor:
    return _fill(recorder, _empty(recorder, shape, _for_values(options, value)), value)


@answers("at::arange")
def _arange(recorder: Recorder, start: Scalar, end: Scalar, step: Scalar, options: Options) -> Tensor:
    count = ceil((end - start) / step) if step else -1
    if not 0 <= count <= MAX_HOST_BYTES // 8:
        raise Unsupported(f"an arange of {count} elements cannot be recorded")
    recorder.cpu.charge(count // 1024)
    tensor = _empty(recorder, (count,), _for_values(options, start, end, step))
    recorder.assign(tensor, start + step * np.arange(count))
    return tensor


@answers("at::__from_scalars")
def _from_scalars(recorder: Recorder, address: int, count: int, options: Options) -> Tensor:
    size = struct.calcsize(SCALAR_FORMAT)
    data = recorder.cpu.read(address, count * size)
    recorder.cpu.charge(count)
    values = [scalar(recorder, data[start : start + size]) for start in range(0, len(data), size)]
    tensor = _empty(recorder, (count,), _for_values(options, *values))
    recorder.assign(tensor, np.array(values))
    return tensor


@answers("at::from_blob", "at::__from_strided_blob")
def _from_blob(recorder: Recorder, address: int, shape: Sizes, options: Options, given: Sizes | None = None) -> Tensor:
    strides = strides_in_order(shape) if given is None else given
    if min((*shape, *strides), default=0) < 0 or len(shape) != len(strides):
        raise LauncherFailed(f"Trying to create tensor with negative dimension: {list(shape)}")
    on_host = recorder.memory.find(address) is None
    if prod(shape) and on_host != (options.on_host is not False):
        side, device = ("host", "kCPU") if on_host else ("device", "kCUDA")
        raise LauncherFailed(f"from_blob is given {side} memory, so the device of its options must be {device}.")
    return Tensor(address, options.dtype or "float32", shape, strides, on_host=on_host)


# ---- Copies


@answers("at::Tensor::copy_")
def _copy(recorder: Recorder, target: Tensor, source: Tensor, *_: int) -> Tensor:
    if target.repeats:
        raise LauncherFailed("more than one element of the written-to tensor refers to a single memory location.")
    if target.partly_overlaps(source):
        raise LauncherFailed(
            "some elements of the input tensor and the written-to tensor refer to a single memory location."
        )
    recorder.copy(target, source.expand(target.shape))
    return target


@answers("at::Tensor::clone")
def _clone(recorder: Recorder, tensor: Tensor, format: int) -> Tensor:
    return _copy(recorder, _empty_like(recorder, tensor, _NO_OPTIONS, format), tensor)


@answers("at::Tensor::contiguous")
def _contiguous(recorder: Recorder, tensor: Tensor, format: int = _CONTIGUOUS) -> Tensor:
    return tensor if tensor.has_order(_order(tensor, format)) else _clone(recorder, tensor, format)


@answers("at::Tensor::to")
def _to(recorder: Recorder, tensor: Tensor, options: Options, _: int, always: int) -> Tensor:
    if _inherited(options, tensor) == (tensor.dtype, tensor.on_host) and not always:
        return tensor
    return _copy(recorder, _empty_like(recorder, tensor, options), tensor)


@answers("at::Tensor::view")
def _view_as(recorder: Recorder, tensor: Tensor, shape: Sizes) -> Tensor:
    if (viewed := tensor.view(tensor.complete(shape))) is None:
        raise LauncherFailed("view size is not compatible with input tensor's size and stride. Use .reshape(...).")
    return viewed


@answers("at::Tensor::reshape")
def _reshape(recorder: Recorder, tensor: Tensor, shape: Sizes) -> Tensor:
    return tensor.view(tensor.complete(shape)) or _view_as(recorder, _contiguous(recorder, tensor), shape)


@answers("at::Tensor::flatten")
def _flatten(recorder: Recorder, tensor: Tensor, first: int, last: int) -> Tensor:
    shape = tensor.shape or (1,)
    first, last = wrap_axis(first, len(shape)), wrap_axis(last, len(shape))
    return _reshape(recorder, tensor, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


@answers("__launchbay::return_defined")
def _return(recorder: Recorder, tensor: Tensor) -> None:
    if len(recorder.results) == _MAX_RESULTS:
        raise LauncherFailed(f"the launcher returns more than the limit of {_MAX_RESULTS} tensors.")
    tensor = _to(recorder, tensor, Options(None, False), 0, 0)
    recorder.results.append(TensorValue(tensor.shape, recorder.elements(tensor, writes=False)))
    recorder.memory.give_away(tensor.address)
