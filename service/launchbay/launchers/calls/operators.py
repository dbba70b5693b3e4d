"""A launcher's arithmetic and reductions on tensors, which PyTorch runs as operators.

No PyTorch is at hand here, so only those are answered whose result's shape, strides and dtype are plain to see.
"""

from collections.abc import Iterable
from math import isfinite
from typing import Any

import msgspec
import numpy as np

from launchbay.binding import plan
from launchbay.binding.operator_steps import require_torch
from launchbay.launchers.calls.table import answers
from launchbay.launchers.calls.tensors import Scalar, new_tensor
from launchbay.launchers.recorder import Recorder
from launchbay.launchers.views import Sizes, Tensor, strides_in_order, wrap_axis
from launchbay.protocol.dtypes import FLOATS, SIZES
from launchbay.protocol.errors import LauncherFailed, Unsupported

_UNARY = frozenset({"abs", "exp", "log", "neg", "reciprocal", "relu", "rsqrt", "sigmoid", "sqrt", "tanh"})
# The overload, and its name for the second operand.
_WITH_TENSOR = dict.fromkeys(("add", "sub", "mul", "div"), ("Tensor", "other"))
_WITH_NUMBER = _WITH_TENSOR | {"rsub": ("Scalar", "other"), "pow": ("Tensor_Scalar", "exponent")}
_REDUCTIONS = {"sum": "dim_IntList", "mean": "dim", "amax": "default", "amin": "default"}


def listed(spelling: bytes, names: Iterable[str], *, in_place: bool = True) -> str:
    """The launcher's own code can call these functions too, with any text."""
    name = spelling.decode(errors="replace")
    if (name.removesuffix("_") if in_place else name) not in names:
        raise Unsupported(f"the operator {name[:100]} cannot be recorded")
    return name


def _view(recorder: Recorder, tensor: Tensor, *, writes: bool) -> plan.View:
    start = None if tensor.on_host else recorder.elements(tensor, writes=writes).start
    if not isinstance(start, plan.Address) or start.offset % SIZES[tensor.dtype]:
        raise Unsupported("an operator on a tensor that is not in the device's arrays cannot be recorded")
    return plan.View(start.array, tensor.dtype, tensor.shape, tensor.strides, start.offset // SIZES[tensor.dtype])


def operate(recorder: Recorder, name: str, overload: str, result: Tensor | None, **arguments: Any) -> Tensor:
    """Without `result` it works in place."""
    operator = f"aten.{name}.{overload}"
    require_torch(operator, recorder.job.device)
    target: Tensor = result or arguments["self"]
    tensors: list[plan.View] = []
    for key, value in arguments.items():
        if isinstance(value, Tensor):
            arguments[key] = {"tensor": len(tensors)}
            tensors.append(_view(recorder, value, writes=value is target))
        elif isinstance(value, float) and not isfinite(value):
            arguments[key] = str(value)
    results = () if result is None else (_view(recorder, result, writes=True),)
    encoded = msgspec.json.encode(arguments)
    recorder.run(plan.OperatorCall(recorder.job.number, operator, encoded, tuple(tensors), results, True))
    return target


def _elementwise(recorder: Recorder, name: str, *operands: Tensor) -> Tensor | None:
    """The tensor for its result, laid out as its first operand of that shape is. None if it works in place."""
    try:
        shape = np.broadcast_shapes(*(each.shape for each in operands))
    except ValueError:
        raise LauncherFailed(f"{name} cannot broadcast the sizes {[list(each.shape) for each in operands]}") from None
    dtypes = {each.dtype for each in operands if each.shape} or {each.dtype for each in operands}
    if len(dtypes) > 1 or not dtypes <= FLOATS:
        raise Unsupported(f"{name} of {' and '.join(sorted(dtypes))} tensors cannot be recorded")
    if name.endswith("_"):
        if shape != operands[0].shape:
            raise LauncherFailed(f"output with shape {list(operands[0].shape)} doesn't match the shape {list(shape)}")
        return None
    model = next((each for each in operands if each.shape == shape), None)
    return new_tensor(recorder, shape, model.like_strides() if model else strides_in_order(shape), dtypes.pop(), False)


@answers("at::__unary")
def _unary(recorder: Recorder, spelling: bytes, tensor: Tensor) -> Tensor:
    name = listed(spelling, _UNARY)
    return operate(recorder, name, "default", _elementwise(recorder, name, tensor), self=tensor)


@answers("at::__with_number")
def _with_number(recorder: Recorder, spelling: bytes, tensor: Tensor, number: Scalar) -> Tensor:
    name = listed(spelling, _WITH_NUMBER)
    overload, parameter = ("Scalar", "exponent") if name == "pow_" else _WITH_NUMBER[name.removesuffix("_")]
    return operate(recorder, name, overload, _elementwise(recorder, name, tensor), self=tensor, **{parameter: number})


@answers("at::__with_tensor")
def _with_tensor(recorder: Recorder, spelling: bytes, tensor: Tensor, other: Tensor) -> Tensor:
    name = listed(spelling, _WITH_TENSOR)
    if other.on_host and not other.shape:
        return _with_number(recorder, spelling, tensor, recorder.read(other).item())
    return operate(recorder, name, "Tensor", _elementwise(recorder, name, tensor, other), self=tensor, other=other)


@answers("at::__reduce")
def _reduce(recorder: Recorder, spelling: bytes, tensor: Tensor, given: Sizes, keep: int) -> Tensor:
    """With no axes given, over all."""
    name, rank = listed(spelling, _REDUCTIONS), len(tensor.shape)
    axes = [wrap_axis(axis, rank or 1) for axis in given] or list(range(rank))
    if name == "mean" and tensor.dtype not in FLOATS:
        raise LauncherFailed("mean(): could not infer output dtype. Input dtype must be a floating point dtype.")
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(tensor.shape) if keep or axis not in axes)
    dtype = "int64" if name == "sum" and tensor.dtype not in FLOATS else tensor.dtype
    result = new_tensor(recorder, shape, strides_in_order(shape), dtype, False)
    return operate(recorder, name, _REDUCTIONS.get(name, ""), result, self=tensor, dim=axes, keepdim=bool(keep))
