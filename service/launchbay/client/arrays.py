"""Arrays that the server makes, and other libraries' arrays as NumPy's."""

import operator
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Literal, SupportsIndex

import numpy as np

from launchbay.protocol import records
from launchbay.protocol.dtypes import DTYPES, NAMES
from launchbay.protocol.errors import InvalidRequest

Array = np.ndarray[Any, np.dtype[Any]]
Shape = SupportsIndex | Iterable[SupportsIndex]

_DLPACK_CPU = 1


def zeros(shape: Shape, dtype: Any = None) -> dict[str, Any]:
    """An array of zeros, for a kernel that adds to it. `dtype` defaults to what the parameter points to."""
    lengths: Any = [shape] if isinstance(shape, int) or not isinstance(shape, Iterable) else shape
    try:
        array: dict[str, Any] = {"shape": [operator.index(length) for length in lengths]}
    except TypeError:
        raise InvalidRequest(f"the shape {shape!r} is not an integer or a tuple of integers.") from None
    if isinstance(dtype, int):
        raise InvalidRequest(f"a shape is one argument: write ({shape}, {dtype}), not {shape}, {dtype}.")
    if dtype is not None:
        array["dtype"] = dtype_name(dtype)
    return array


def empty(shape: Shape, dtype: Any = None) -> dict[str, Any]:
    """An output that the kernel must write in full: an element that it leaves out, or adds to, does not verify."""
    return zeros(shape, dtype) | {"empty": True}


def full(shape: Shape, value: complex, dtype: Any = None) -> dict[str, Any]:
    """An array that holds one value throughout."""
    return zeros(shape, dtype) | {"fill": value}


def arange(shape: Shape, dtype: Any = None, *, start: float = 0, step: float = 1) -> dict[str, Any]:
    """An array that counts from `start`, in C order."""
    return zeros(shape, dtype) | {"range": {"start": start, "step": step}}


def random(
    shape: Shape,
    dtype: Any = None,
    *,
    distribution: Literal["uniform", "normal", "permutation"] | None = None,
    seed: int | None = None,
    low: float | None = None,
    high: float | None = None,
    mean: float | None = None,
    std: float | None = None,
) -> dict[str, Any]:
    """Random values made on the device: uniform in [-1, 1) by default, with a fresh seed unless one is given."""
    settings = {"distribution": distribution, "seed": seed, "low": low, "high": high, "mean": mean, "std": std}
    return zeros(shape, dtype) | {"random": {name: value for name, value in settings.items() if value is not None}}


def named(name: str, offset: int = 0) -> dict[str, Any]:
    """The entry of `arrays` that has this name, from `offset` elements on."""
    return {"array": name, "offset": offset} if offset else {"array": name}


def dtype_name(dtype: Any) -> str:
    """The API's name for a dtype as NumPy or PyTorch spells it."""
    name = str(dtype).removeprefix("torch.")
    if name in DTYPES:
        return name
    # To NumPy the word "float" means float64, and to CUDA float32, so only exact names are taken as text.
    if isinstance(dtype, np.dtype | type) and np.dtype(dtype).name in DTYPES:
        return str(np.dtype(dtype).name)
    raise InvalidRequest(f"the dtype {dtype!r} is not one of {', '.join(DTYPES)}.")


def as_numpy(value: Any) -> Array:
    """Any library's array as a little-endian NumPy array of one of the API's dtypes, copied only if it must be."""
    array = value if type(value) is np.ndarray else _view(value)
    if array.dtype in NAMES:
        return array
    if array.dtype.names and not array.dtype.hasobject:
        return records.as_bytes(array)
    little = array.dtype.newbyteorder("<") if array.dtype.kind in "iufcV" else array.dtype
    return array.astype(dtype_name(little), order="C")


def as_torch(array: Array) -> Any:
    """A NumPy array as a tensor, which shares its memory if PyTorch can."""
    import torch

    array = np.require(array, requirements=["W", "A"] if min(array.strides, default=0) >= 0 else ["C"])
    if array.dtype.itemsize > 2:
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.dtype.itemsize}")).view(getattr(torch, NAMES[array.dtype]))


def record_of(value: Any) -> dict[str, Any]:
    """The field `record` for a structured array or one of its elements, and for anything else no field."""
    dtype = getattr(value, "dtype", None)
    return {"record": records.layout_of(dtype)} if isinstance(dtype, np.dtype) and dtype.names else {}


class _StridedMemory(Array):
    """An array that is computed from one of these has no `tensor_view`."""

    tensor_view: dict[str, list[int]] | None = None


def view_of(value: Any) -> dict[str, Any]:
    """The field `view` for what `strided` returned, and for anything else no field."""
    return {"view": value.tensor_view} if isinstance(value, _StridedMemory) and value.tensor_view else {}


def strided(value: Any) -> Array:
    """The memory of an array or tensor from its first element to its last, for a kernel that is given its strides.

    A launcher's tensor parameter gets the original's shape and strides with it.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        memory = as_numpy(value.as_strided((_span(value.shape, value.stride()),), (1,)))
        return _with_view(memory, value.shape, value.stride())
    array = value if type(value) is np.ndarray else _view(value)
    if any(stride < 0 or stride % array.itemsize for stride in array.strides):
        raise InvalidRequest(f"the strides {array.strides} are negative or no whole elements. Send a copy.")
    strides = [stride // array.itemsize for stride in array.strides]
    elements = array.view(f"V{array.itemsize}")  # as_strided cannot name the types of ml_dtypes
    memory = np.lib.stride_tricks.as_strided(
        elements, (_span(array.shape, strides),), (array.itemsize,), writeable=False
    )
    return _with_view(memory.view(array.dtype), array.shape, strides)


def _with_view(memory: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    marked = memory.view(_StridedMemory)
    if not memory.dtype.names:  # records travel as bytes
        marked.tensor_view = {"shape": list(shape), "strides": list(strides)}
    return marked


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 0 if 0 in shape else 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))


def is_repacked(value: Any) -> bool:
    """Whether the array reaches the device with other strides than it has here."""
    if hasattr(value, "is_contiguous"):
        return not value.is_contiguous()
    return not getattr(getattr(value, "flags", None), "c_contiguous", True)


def _view(value: Any) -> Array:
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        if value.is_meta or value.is_nested or value.layout != torch.strided:
            raise InvalidRequest("a sparse, nested or meta tensor cannot be sent. Send a dense one that has values.")
        dtype = DTYPES[dtype_name(value.dtype)]
        tensor = value.detach().cpu().resolve_conj().resolve_neg()
        if dtype.itemsize <= 2:  # PyTorch exports neither bfloat16 nor float8 to NumPy
            tensor = tensor.view(torch.int16 if dtype.itemsize == 2 else torch.int8)
        return np.asarray(tensor.numpy()).view(dtype)
    if hasattr(value, "_mask") and np.ma.is_masked(value):
        raise InvalidRequest("a masked array cannot be sent with its mask. Send array.filled(value).")
    try:
        return _export(value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise InvalidRequest(
            f"this {type(value).__name__} cannot be sent: {error}. Send a number, a list or a NumPy array."
        ) from error


def _export(value: Any) -> Array:
    if hasattr(value, "__dlpack__") and value.__dlpack_device__()[0] != _DLPACK_CPU:
        return np.from_dlpack(value, device="cpu")
    if hasattr(value, "__array__"):  # before DLPack, through which NumPy takes no bfloat16
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        return np.from_dlpack(value)
    return np.asarray(memoryview(value))
