"""A launcher's matrix products, convolutions and scans, as PyTorch's operators. Their results are contiguous."""

from typing import Any

import numpy as np

from launchbay.launchers.calls.operators import listed, operate
from launchbay.launchers.calls.table import answers
from launchbay.launchers.calls.tensors import new_tensor
from launchbay.launchers.recorder import Recorder
from launchbay.launchers.views import Sizes, Tensor, strides_in_order, wrap_axis
from launchbay.protocol.dtypes import FLOATS
from launchbay.protocol.errors import LauncherFailed, Unsupported

_RANKS = {"matmul": None, "mm": 2, "bmm": 3}
_ALONG_AXIS = {"softmax": "int", "log_softmax": "int", "cumsum": "default", "cumprod": "default"}


def _run(recorder: Recorder, name: str, shape: Sizes, overload: str = "default", **arguments: Any) -> Tensor:
    dtypes = {each.dtype for each in arguments.values() if isinstance(each, Tensor)}
    if len(dtypes) > 1:
        raise LauncherFailed(f"{name} needs tensors of one dtype, and is given {' and '.join(sorted(dtypes))}")
    if not dtypes <= FLOATS:
        raise Unsupported(f"{name} of {dtypes.pop()} tensors cannot be recorded")
    result = new_tensor(recorder, shape, strides_in_order(shape), dtypes.pop(), False)
    return operate(recorder, name, overload, result, **arguments)


def _product_shape(left: Sizes, right: Sizes) -> Sizes:
    try:
        batch = np.broadcast_shapes(left[:-2], right[:-2])
    except ValueError:
        batch = None
    if batch is None or not left or not right or left[-1] != right[-2:][0]:
        raise LauncherFailed(f"the shapes {list(left)} and {list(right)} cannot be multiplied")
    return (*batch, *left[-2:-1], *right[1:][-1:])


@answers("at::__product")
def _product(recorder: Recorder, spelling: bytes, left: Tensor, right: Tensor) -> Tensor:
    name = listed(spelling, _RANKS, in_place=False)
    rank = _RANKS[name]
    if rank and (len(left.shape) != rank or len(right.shape) != rank or left.shape[:-2] != right.shape[:-2]):
        raise LauncherFailed(f"{name} cannot multiply the shapes {list(left.shape)} and {list(right.shape)}")
    return _run(recorder, "matmul", _product_shape(left.shape, right.shape), self=left, other=right)


@answers("at::__add_product")
def _add_product(recorder: Recorder, start: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return _run(recorder, "addmm", _product_shape(left.shape, right.shape), self=start, mat1=left, mat2=right)


@answers("at::__linear")
def _linear(recorder: Recorder, tensor: Tensor, weight: Tensor, bias: Tensor, biased: int) -> Tensor:
    shape = _product_shape(tensor.shape, weight.shape[::-1])
    return _run(recorder, "linear", shape, input=tensor, weight=weight, bias=bias if biased else None)


@answers("at::__along_axis")
def _along_axis(recorder: Recorder, spelling: bytes, tensor: Tensor, axis: int) -> Tensor:
    name, axis = listed(spelling, _ALONG_AXIS, in_place=False), wrap_axis(axis, len(tensor.shape) or 1)
    return _run(recorder, name, tensor.shape, _ALONG_AXIS[name], self=tensor, dim=axis)


@answers("at::__convolve")
def _convolve(
    recorder: Recorder,
    rank: int,
    transposed: int,
    tensor: Tensor,
    weight: Tensor,
    bias: Tensor,
    biased: int,
    groups: int,
    *given: Sizes,
) -> Tensor:
    """`given` are the stride, padding, dilation and output padding, each for all axes or for each."""
    if any(len(each.shape) != rank + 2 or each.strides != strides_in_order(each.shape) for each in (tensor, weight)):
        raise Unsupported("a convolution can be recorded only of a contiguous batch, with contiguous weights")
    stride, padding, dilation, extra = settings = [each * rank if len(each) == 1 else each for each in given]
    if any(len(each) != rank for each in settings) or min(groups, *stride, *dilation) < 1:
        raise LauncherFailed(f"a convolution's settings need 1 or {rank} numbers, and strides and groups above 0")
    sizes = []
    for size, width, step, pad, spacing, more in zip(tensor.shape[2:], weight.shape[2:], *settings, strict=True):
        reach = spacing * (width - 1) + 1 - 2 * pad
        sizes.append((size - 1) * step + reach + more if transposed else (size - reach) // step + 1)
    if min(sizes, default=0) < 1:
        raise LauncherFailed(f"a convolution's result would have the sizes {sizes}")
    shape = tensor.shape[0], weight.shape[1] * groups if transposed else weight.shape[0], *sizes
    arguments: dict[str, Any] = {"stride": stride, "padding": padding, "dilation": dilation, "output_padding": extra}
    arguments |= {"transposed": bool(transposed), "groups": groups, "bias": bias if biased else None}
    return _run(recorder, "convolution", shape, input=tensor, weight=weight, **arguments)
