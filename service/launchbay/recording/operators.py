"""Records PyTorch's operators. A listed one is a step, a view is none, and others are taken apart into those."""

from contextlib import AbstractContextManager
from math import isfinite, prod
from typing import Any

import torch
from torch._C import DispatchKey
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload, OpOverloadPacket
from torch._prims_common import suggest_memory_format
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from launchbay.client.arrays import dtype_name
from launchbay.protocol.operators import CHOSEN_BY_SERVER, is_listed, written_arguments
from launchbay.recording.known_values import work_out
from launchbay.recording.recorder import META, Recorder, is_whole, needs_values, storage_key, unsupported

_EMPTY = frozenset({"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"})
_RANDOM = frozenset({"rand", "randn", "randint", "randperm", "normal"})
_UNMARKED_VIEWS = frozenset(
    {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "lift_fresh", "_reinterpret_tensor"}
)
_LAZY_VIEWS = {"_conj": torch.conj_physical, "_neg_view": torch.neg}  # a step's view has no such flags
_CONJUGATE = "a write is not seen through a conjugate view. Use conj_physical() for a copy."
_COMPUTE_IN_OUT_DTYPE = frozenset({"sum", "nansum", "mean", "prod", "cumsum", "cumprod"})
_CONVOLUTIONS = frozenset({"conv2d", "conv3d", "conv_transpose2d", "conv_transpose3d", "convolution"})
_READ_VALUES = frozenset({"item", "_local_scalar_dense", "is_nonzero", "equal", "allclose"})
_READ_LAYOUT = frozenset({"is_same_size", "is_set_to"})
_DEPEND_ON_VALUES = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_LARGEST_PREPARED_ON_HOST = 1 << 16  # elements


def _tensors(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


class OperatorMode(TorchDispatchMode):  # type: ignore[misc]
    """It relies on inference mode, in which an operator such as conv2d arrives whole. The server then picks its kernels
    as PyTorch does on that device.
    """

    def __init__(self, recorder: Recorder, functions: AbstractContextManager[Any]) -> None:
        super().__init__()
        self._recorder = recorder
        self._functions = functions

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # which spares importing it

    def __torch_dispatch__(self, op: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        bodies = OPDEFS[op.name()]._backend_fns if op.name() in OPDEFS else {}
        if body := bodies.get("cuda") or bodies.get(None):  # of torch.library's custom_op or triton_op
            with self._functions, self:
                return body(*args, **kwargs)
        with torch._C.DisableTorchFunction():
            return self._dispatch(op, args, kwargs)

    def _dispatch(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder, name = self._recorder, op.overloadpacket.__name__
        inputs = _tensors((args, kwargs))
        if recorder.preparing and not inputs and _is_prepared_on_device(name, args):
            kwargs = kwargs | {"device": META}
        if kwargs.get("device") != META and not any(tensor.is_meta for tensor in inputs):
            return self._on_host(op, args, kwargs, inputs)
        if name in _READ_VALUES:
            what = "turning a tensor into a Python number or condition"
            return op(*tree_map_only(torch.Tensor, lambda each: recorder.values_of(each, what), args), **kwargs)
        if name in _READ_LAYOUT:
            one, other = args
            return one.shape == other.shape and (
                name == "is_same_size" or _start_and_strides(one) == _start_and_strides(other)
            )
        if name in _EMPTY:
            recorder.add(result := op(*args, **kwargs), {"empty": True})
            return result
        if op.namespace == "aten" and is_listed(name):
            return self._record(op, args, kwargs)
        with self:
            if name in _LAZY_VIEWS:
                result = _LAZY_VIEWS[name](*args)
                source, copy = recorder.array_of(args[0]), recorder.array_of(result)
                recorder.note_twins(source, copy, _CONJUGATE)
                return result
            if op is torch.ops.aten.repeat_interleave.Tensor:
                return _repeated_indices(*args, **kwargs)
            if torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), DispatchKey.CompositeImplicitAutograd):
                return op._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        if op.is_view or name in _UNMARKED_VIEWS or (torch.Tag.inplace_view in op.tags and "resize" not in name):
            return op(*args, **kwargs)
        if name == "resize_" and prod(args[1]) <= args[0].numel():
            return op(*args, **kwargs)
        if _DEPEND_ON_VALUES.intersection(op.tags):
            raise needs_values(f"the result of {name}")
        raise unsupported(f"the operator {op} is not among those that the server runs.")

    def _on_host(self, op: OpOverload, args: Any, kwargs: dict[str, Any], inputs: list[torch.Tensor]) -> Any:
        result = op(*args, **kwargs)
        old = set() if op is torch.ops.aten.lift_fresh.default else set(map(storage_key, inputs))
        for tensor in _tensors(result):
            if storage_key(tensor) not in old:
                self._recorder.host_storages[storage_key(tensor)] = tensor.untyped_storage()
        return result

    def _record(self, op: OpOverload, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder, name = self._recorder, op.overloadpacket.__name__
        parameters = op._schema.arguments
        if outs := [each.name for each in parameters if each.is_out]:
            return self._record_out(op.overloadpacket, args, kwargs, outs)
        given = dict(zip((each.name for each in parameters), args, strict=False)) | kwargs
        if name == "index" and any(each.dtype in (torch.bool, torch.uint8) for each in _tensors(given["indices"])):
            raise needs_values("the shape of a selection by a mask")
        written = written_arguments(name)
        for key, value in given.items():
            place = recorder.on_device if key in written else self._operand
            given[key] = tree_map_only(torch.Tensor, place, value)
        values = list(given.values())
        result = op(*values[: len(args)], **{key: given[key] for key in kwargs})
        if name == "scaled_dot_product_attention":
            result = _as_attention_lays_out(result, given["query"])
        elif name in _CONVOLUTIONS:
            result = _as_convolution_lays_out(result, given["input"], given["weight"])
        results = _tensors(result)
        fresh = [tensor for tensor in results if not recorder.knows(tensor)]
        if not fresh and not written:  # as with dropout in evaluation
            return result
        for tensor in fresh:
            if not recorder.knows(tensor):
                recorder.add(tensor, None)
        if recorder.preparing and self._becomes_content(name, given, results[0]):
            return result
        if (generator := given.pop("generator", None)) is not None:
            given["generator"] = int(torch.randint(1 << 62, (), generator=generator, device=generator.device))
        elif torch.Tag.nondeterministic_seeded in op.tags and (seed := recorder.next_seed(str(op))) is not None:
            given["generator"] = seed
        arguments = {key: self._encode(value) for key, value in given.items() if key not in CHOSEN_BY_SERVER}
        step: dict[str, Any] = {"op": str(op), "args": arguments}
        if fresh:
            step["results"] = [recorder.view(each) if any(each is new for new in fresh) else None for each in results]
        recorder.add_step(step, [recorder.array_of(each) for each in _tensors([given.get(key) for key in written])])
        if fresh and not written and not recorder.preparing:
            work_out(recorder, op, given, result)
        return result

    def _operand(self, tensor: torch.Tensor) -> torch.Tensor:
        """One number on the CPU stays there, as it may beside tensors on a GPU."""
        if not self._recorder.is_on_host(tensor):
            return self._recorder.on_device(tensor)
        return self._recorder.copy_to_device(tensor) if tensor.dim() else tensor

    def _record_out(self, packet: OpOverloadPacket, args: Any, kwargs: dict[str, Any], outs: list[str]) -> Any:
        """The plain operator, with the `out` tensors as the places of its results."""
        recorder = self._recorder
        targets = [recorder.on_device(kwargs[name]) for name in outs]
        others = {name: value for name, value in kwargs.items() if name not in outs}
        if not _tensors(args):
            others |= {"device": META, "dtype": targets[0].dtype}
        elif packet.__name__ in _COMPUTE_IN_OUT_DTYPE and others.get("dtype") is None:
            others["dtype"] = targets[0].dtype
        preparing, recorder.preparing = recorder.preparing, False
        with self:
            results = _tensors(packet(*args, **others))
        recorder.preparing = preparing
        if [each.shape for each in results] != [each.shape for each in targets]:
            raise unsupported(f"`out` must have the result's shape {list(results[0].shape)}: it is not resized.")
        pairs = list(zip(targets, results, strict=True))
        if all(result.is_meta and result.dtype == target.dtype for target, result in pairs):
            step = recorder.steps.pop() | {"results": [recorder.view(each) for each in targets]}
            recorder.add_step(step, [recorder.array_of(each) for each in targets])
        else:
            for pair in pairs:
                self._record(torch.ops.aten.copy_.default, pair, {})
        return targets[0] if len(targets) == 1 else tuple(targets)

    def _becomes_content(self, name: str, given: dict[str, Any], tensor: torch.Tensor) -> bool:
        """Random draws and constants that fill a new tensor are what the server makes its array from."""
        array = self._recorder.array_of(tensor)
        if array.used or array.values is not None or not is_whole(tensor) or dtype_name(tensor.dtype) != array.dtype:
            return False
        content = _content(name.removesuffix("_like").removeprefix("new_"), given)
        if content is not None:
            array.content = content
            if "random" in content:
                array.name = self._recorder.new_name("random")
        return content is not None

    def _encode(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.is_meta:
                return self._recorder.view(value)
            return {"dtype": dtype_name(value.dtype), "value": _number(value.item())}
        if isinstance(value, list | tuple):
            return [self._encode(item) for item in value]
        if isinstance(value, torch.dtype | torch.memory_format):
            return str(value).removeprefix("torch.")
        return {"value": _number(value)} if isinstance(value, complex) else _number(value)


def _start_and_strides(tensor: torch.Tensor) -> object:
    return storage_key(tensor), tensor.storage_offset(), tensor.stride()


def _repeated_indices(repeats: torch.Tensor, output_size: int | None = None) -> torch.Tensor:
    """Each position, as often as `repeats` says. The server's operators have shapes that depend on no values."""
    count = int(repeats.sum()) if output_size is None else output_size
    places = torch.arange(count, device=META)
    return torch.searchsorted(repeats.cumsum(0), places, right=True, out_int32=repeats.dtype == torch.int32)


def _number(value: Any) -> Any:
    if isinstance(value, complex):
        return [_number(value.real), _number(value.imag)]
    return str(value) if isinstance(value, float) and not isfinite(value) else value


def _is_prepared_on_device(name: str, args: Any) -> bool:
    """Small constants stay on the host until they are needed, so that Python can still read them."""
    large = bool(args) and isinstance(args[0], list) and prod(args[0]) > _LARGEST_PREPARED_ON_HOST
    return name in _EMPTY or name in _RANDOM or large


def _content(name: str, given: dict[str, Any]) -> dict[str, Any] | None:
    if _tensors([value for key, value in given.items() if key != "self"]):
        return None
    match name:
        case "rand" | "uniform_":
            low, high = given.get("from", 0), given.get("to", 1)
            return {"random": {"low": low, "high": high}} if low < high else {"fill": low}
        case "randn" | "normal" | "normal_":
            return {"random": {"distribution": "normal", "mean": given.get("mean", 0), "std": given.get("std", 1)}}
        case "randint":
            return {"random": {"low": given.get("low", 0), "high": given["high"]}}
        case "randperm":
            return {"random": {"distribution": "permutation"}}
        case "zeros" | "zero_":
            return {"fill": 0}
        case "ones" | "full" | "fill_":
            return {"fill": _number(given.get("value", given.get("fill_value", 1)))}
    return None


def _as_attention_lays_out(result: torch.Tensor, query: torch.Tensor) -> torch.Tensor:
    """On a GPU the heads of a float32 result are interleaved, and a 16-bit one is laid out like the query."""
    if result.dim() == 4 and result.dtype == torch.float32:
        return torch.empty_permuted(result.shape, (0, 2, 1, 3), dtype=result.dtype, device=META)
    return torch.empty_like(query) if result.shape == query.shape and result.itemsize == 2 else result


def _as_convolution_lays_out(result: torch.Tensor, tensor: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """cuDNN puts the channels last if either operand has them there, except in float64."""
    formats = {suggest_memory_format(each) for each in (tensor, weight)} - {torch.contiguous_format}
    if formats and result.dim() == weight.dim() and result.dtype != torch.float64:
        return torch.empty_like(result, memory_format=formats.pop())
    return result
