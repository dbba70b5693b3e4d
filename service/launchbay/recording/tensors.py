"""Makes a recording's meta tensors answer as tensors on a GPU do."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils._pytree import tree_map_only

from launchbay.recording.recorder import META, Recorder, needs_values, unrecorded, unsupported

_ANSWERS = {
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.is_meta.__get__: False,
    Tensor.device.__get__: torch.device("cuda", 0),
    Tensor.get_device: 0,
    Tensor.is_pinned: False,
}
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray)
_NEED_VALUES = (Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)
_CALL_PYTHON = (Tensor.apply_, Tensor.map_, Tensor.map2_)  # which would do nothing to a meta tensor
# As in PyTorch, a short list with one of these has an index for each axis, like a tuple.
_AXIS_INDICES, _SHORTEST_PLAIN_LIST = (Sequence, np.ndarray, Tensor, slice, EllipsisType, type(None)), 32
_PRINTING = (Tensor.__repr__, Tensor.__format__)


def refuse_autograd() -> NoReturn:
    raise unsupported("autograd is not recorded. Call the backward computation as a function of its own.")


def _is_gpu(device: Any) -> bool:
    if isinstance(device, Tensor):
        return bool(device.is_meta)
    return type(device) is int or (isinstance(device, str | torch.device) and str(device).startswith(("cuda", "meta")))


def _is_cpu(device: Any) -> bool:
    return isinstance(device, Tensor | str | torch.device) and not _is_gpu(device)


def _with_default_device(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """What torch.set_default_device or `with torch.device(...)` would add once these modes had seen the call."""
    if _device.CURRENT_DEVICE and kwargs.get("device") is None and function in _device._device_constructors():
        return kwargs | {"device": _device.CURRENT_DEVICE}
    return kwargs


class TensorMode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.device:
            return function(*args, **kwargs or {})
        if torch.is_autocast_enabled("cuda"):
            raise unsupported("autocast is not recorded. Convert the tensors with .half() or .bfloat16().")
        if function is Tensor.new:  # before a torch.Size has become a tuple
            function, args = _new_by_its_arguments(*args)
        placed, keywords = tree_map_only(Tensor, self._place, (args, kwargs or {}))
        try:
            result = self._call(function, placed, keywords)
        except RuntimeError as error:
            if function in (torch.autograd.backward, torch.autograd.grad) and "grad_fn" in str(error):
                refuse_autograd()
            if "cannot be called on meta tensors" not in str(error):
                raise
            raise needs_values(function.__name__) from None
        # The caller's modules must not come to hold meta tensors, as after `self.steps += 1` or `model.cuda()`.
        return args[0] if args and isinstance(result, Tensor) and result is placed[0] else result

    def _place(self, tensor: Tensor) -> Tensor:
        if tensor.is_meta or self._recorder.is_on_host(tensor):
            return tensor
        with unrecorded():
            return self._recorder.on_device(tensor)

    def _call(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self._recorder
        if function in (Tensor.cuda, Tensor.cpu, Tensor.to):
            return self._move(function, args, kwargs)
        if function is Tensor.type:
            return self._type(*args, **kwargs)
        if function is Tensor.pin_memory:
            return args[0]
        if function is Tensor.new_tensor:
            function, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": args[0].device} | kwargs
        first = args[0] if args and isinstance(args[0], Tensor) else None
        if function == Tensor.data.__set__ and not args[0].is_meta and args[1].is_meta:
            recorder.stand_ins[id(first)] = first, args[1]
            return None
        if first is not None and first.is_meta:
            if function in _ANSWERS:
                return _ANSWERS[function]
            if function is Tensor.data_ptr:
                return recorder.address_of(first)
            if function in _PRINTING:
                return f"tensor(..., device='cuda:0', size={tuple(first.shape)}, dtype={first.dtype})"
            if function is Tensor.tolist:
                with unrecorded():
                    return recorder.values_of(first, "tolist()").tolist()
            if function in _NEED_VALUES:
                raise unsupported(
                    "NumPy needs a tensor's values, which exist only on the server. Use PyTorch's operators, "
                    'or give values that you have computed as expect={"y": array}.'
                )
            if function in _CALL_PYTHON:
                raise needs_values(function.__name__)
            if function is Tensor.backward:
                refuse_autograd()
            if function in (Tensor.__getitem__, Tensor.__setitem__):
                values = [_as_tensor(value, first.dtype) for value in args[2:]]
                return function(first, _index_with_tensors(args[1]), *values)
        kwargs = _with_default_device(function, kwargs)
        kwargs.pop("pin_memory", None)
        if _is_gpu(kwargs.get("device")):
            if function in _FROM_DATA and not (first is not None and first.is_meta):
                return self._copy_to_device(function(*args, **kwargs | {"device": "cpu"}))
            kwargs["device"] = META
        elif "device" in kwargs and first is not None and first.is_meta and kwargs["device"] is not None:
            kwargs["device"] = META  # as in zeros_like(x, device="cpu"), which .cpu() would give too
        return function(*args, **kwargs)

    def _move(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Tensor:
        """What is on the device stays there, so that a function may end with `.cpu()`."""
        tensor, targets = args[0], [*args[1:], *kwargs.values()]
        if not tensor.is_meta and (function is Tensor.cuda or any(map(_is_gpu, targets))):
            tensor = self._copy_to_device(tensor)
        dtypes = [each.dtype if isinstance(each, Tensor) else each for each in targets]
        dtype = next((each for each in dtypes if isinstance(each, torch.dtype | type)), tensor.dtype)
        flags = [each for each in args[1:] if isinstance(each, bool)]  # non_blocking and copy
        copy = kwargs.get("copy", any(flags[1:]))
        moved = tensor.to(dtype, copy=copy, memory_format=kwargs.get("memory_format") or torch.preserve_format)
        leaves_device = args[0].is_meta and (function is Tensor.cpu or any(map(_is_cpu, targets)))
        if moved is tensor and leaves_device and not self._recorder.preparing:
            moved = tensor.clone()
            with unrecorded():
                self._recorder.note_host_copy(tensor, moved)
        return moved

    def _type(self, tensor: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
        """A type such as torch.cuda.FloatTensor, or its name, says where the tensor is too."""
        if dtype is None:
            return tensor.type().replace("torch.meta.", "torch.cuda.")
        if not isinstance(dtype, str | type):
            return tensor.to(dtype)
        module, _, name = (dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}").rpartition(".")
        dtype = torch.get_default_dtype() if name == "Tensor" else getattr(torch, name).dtype
        return self._move(Tensor.to, (tensor, "cuda" if module == "torch.cuda" else "cpu", dtype), {})

    def _copy_to_device(self, tensor: Tensor) -> Tensor:
        with unrecorded():
            return self._recorder.copy_to_device(tensor)


def _new_by_its_arguments(tensor: Tensor, *given: Any) -> tuple[Any, tuple[Any, ...]]:
    """`x.new(...)` takes sizes or values."""
    if all(isinstance(each, int) for each in given):
        return Tensor.new_empty, (tensor, given or (0,))
    if isinstance(given[0], Tensor):
        return Tensor.detach, given
    return Tensor.new_empty if isinstance(given[0], torch.Size) else Tensor.new_tensor, (tensor, *given)


def _as_tensor(value: Any, dtype: torch.dtype) -> Tensor:
    return value if isinstance(value, Tensor) else torch.tensor(value, dtype=dtype, device="cpu")


def _index_with_tensors(index: Any) -> Any:
    """PyTorch would turn a list into a meta tensor, and its numbers would be lost."""
    if isinstance(index, list) and len(index) < _SHORTEST_PLAIN_LIST:
        index = tuple(index) if any(isinstance(each, _AXIS_INDICES) for each in index) else index
    return tuple(map(_axis_index, index)) if isinstance(index, tuple) else _axis_index(index)


def _axis_index(index: Any) -> Any:
    if isinstance(index, list | tuple | range | np.ndarray):
        return torch.as_tensor(index, dtype=None if len(index) else torch.int64, device="cpu")
    return index


class HostForGpuMode(TorchFunctionMode):  # type: ignore[misc]
    """While a file is imported, what it puts on the GPU stays on the CPU. A recording uploads it when it is used."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = _with_default_device(function, kwargs or {})
        if function is Tensor.cuda:
            return args[0]
        if function is Tensor.to and len(args) > 1 and not isinstance(args[1], Tensor) and _is_gpu(args[1]):
            args = args[0], "cpu", *args[2:]
        return function(*args, **kwargs | ({"device": "cpu"} if _is_gpu(kwargs.get("device")) else {}))
