"""Records a whole function, from its arguments to what it returns."""

import contextlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import (
    keystr,
    tree_flatten_with_path,
    tree_leaves,
    tree_map_only,
    tree_unflatten,
)

from launchbay.client.arrays import as_numpy, as_torch, dtype_name
from launchbay.client.handles import Buffer
from launchbay.client.results import Result
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.results import DeviceInfo
from launchbay.recording.modules import holds_recorded_tensor, modules_restored
from launchbay.recording.operators import OperatorMode
from launchbay.recording.preparation import needed_preparation
from launchbay.recording.program import LaunchArray, Program
from launchbay.recording.recorder import META, ArrayUse, Ask, Recorder, finish, is_whole, unrecorded, unsupported
from launchbay.recording.remote_cuda import remote_cuda
from launchbay.recording.tensors import HostForGpuMode, TensorMode
from launchbay.recording.threads import other_threads_refused

Function = Callable[..., Any]


@dataclass(frozen=True)
class Returned:
    """Stands for a tensor in what a function returned."""

    name: str


def record(
    function: Function,
    args: Sequence[Any],
    device: DeviceInfo,
    ask: Ask | None = None,
    names: Sequence[str] = (),
    like: Any = None,
) -> tuple[Program, Any]:
    """The program, and what the function returned. `names` are the arguments', by default its parameters'.

    A function with fewer parameters than there are arguments gets those that it names, or else the first.
    `like` is what another function returned. Dicts with the same keys are numbered in its order.
    """
    recorder = Recorder(device, ask)
    with _recording(recorder):
        recorded = _Call(recorder, function, args, names).run(like)
    if recorder.untimeable and any(isinstance(each, LaunchArray) for each in args):  # that launch may be timed
        raise recorder.untimeable
    return recorded


def record_prepared(
    prepare: Callable[[], tuple[Function, Sequence[Any]]], device: DeviceInfo, ask: Ask | None = None
) -> Program:
    """Records the function and the arguments that `prepare` returns. What that makes is on the device.

    Its random draws become arrays that the server makes, named by their order. So where a program and its reference
    draw alike, they get the same values.
    """
    recorder = Recorder(device, ask)
    with _recording(recorder):
        recorder.preparing = True
        function, args = prepare()
        recorder.end_preparation()
        program, _ = _Call(recorder, function, args, [f"input{index}" for index in range(len(args))]).run()
    if recorder.untimeable:
        raise recorder.untimeable
    return program


def rebuild(returned: Any, result: Result) -> Any:
    return tree_map_only(Returned, lambda each: result.torch(each.name), returned)


def import_file(path: Path, device: DeviceInfo) -> ModuleType:
    """Runs a Python file whose top level expects a GPU, as one that calls load_inline does."""
    with remote_cuda(device), HostForGpuMode():
        return run_file(path)


def run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"{path.stem}-{abs(hash(path.resolve())):x}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise InvalidRequest(f"{path} is not a Python file.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    # Not through __pycache__, which misses a change of the same length within a second.
    exec(compile(path.read_bytes(), str(spec.origin), "exec"), vars(module))
    return module


def parameter_names(function: Function, count: int) -> list[str]:
    named, _ = _parameters(function)
    return [*named, *(f"arg{index}" for index in range(len(named), count))][:count]


def _parameters(function: Function) -> tuple[list[str], bool]:
    """The names of the positional parameters, and whether it takes any number more."""
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except ValueError:  # built in
        return [], True
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return named, any(each.kind == each.VAR_POSITIONAL for each in parameters)


@contextlib.contextmanager
def _recording(recorder: Recorder) -> Iterator[None]:
    tensors = TensorMode(recorder)
    with (
        remote_cuda(recorder.device),
        modules_restored(),
        torch.inference_mode(),
        other_threads_refused(recorder),
        tensors,
        OperatorMode(recorder, tensors),
    ):
        outer, Recorder.active = Recorder.active, recorder
        try:
            yield
        finally:
            Recorder.active = outer


def is_server_array(value: Any) -> bool:
    return isinstance(value, dict) and ("shape" in value or "buffer" in value)


def _is_host_array(value: Any) -> bool:
    return (hasattr(value, "__array__") or hasattr(value, "__dlpack__")) and not isinstance(value, np.generic | Buffer)


class _Call:
    def __init__(self, recorder: Recorder, function: Function, args: Sequence[Any], names: Sequence[str]) -> None:
        self._recorder = recorder
        self._function = function
        self._lenient = bool(names)
        self._views: dict[str, ArrayUse] = {}
        self._made: dict[object, torch.Tensor] = {}
        self._args: dict[str, Any] = {}
        with unrecorded():
            given = {id(leaf): leaf for leaf in tree_leaves(list(args), is_server_array) if _is_host_array(leaf)}
            self._given = {
                key: leaf if isinstance(leaf, torch.Tensor) else as_torch(as_numpy(leaf)) for key, leaf in given.items()
            }
            recorder.upload_together(self._given.values())
            for name, value in zip(names or parameter_names(function, len(args)), args, strict=True):
                leaves, structure = tree_flatten_with_path(value, is_server_array)
                placed = [self._argument(name + keystr(path), leaf) for path, leaf in leaves]
                self._args[name] = tree_unflatten(placed, structure)

    def _argument(self, name: str, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        tensor = self._tensor(name, value)
        if tensor is None:
            return value
        array = self._recorder.array_of(tensor)
        if array.name.startswith(("tensor.", "given.")):
            array.name = name if is_whole(tensor) and list(tensor.shape) == array.shape else f"{name}.storage"
        self._views[name] = self._recorder.view(tensor)
        return tensor

    def _tensor(self, name: str, value: Any) -> torch.Tensor | None:
        recorder = self._recorder
        if id(value) in self._given:
            tensor = recorder.on_device(real := self._given[id(value)])
            if isinstance(value, np.ndarray) and real.data_ptr() != value.ctypes.data:  # PyTorch needed a copy
                recorder.watch(recorder.array_of(tensor), value)
            return tensor
        if isinstance(value, LaunchArray):
            if value.name not in self._made:
                self._made[value.name] = whole = torch.empty(
                    value.shape, dtype=getattr(torch, value.dtype), device=META
                )
                array = recorder.add(whole, {})
                array.name, array.declared = value.name, False
            if value.view:
                return self._made[value.name].as_strided(*value.view, value.offset)
            if value.offset:
                return self._made[value.name].view(-1)[value.offset :]
            return self._made[value.name]
        if isinstance(value, Buffer):
            value = {"buffer": value.id, "dtype": value.dtype, "shape": value.shape}
        if is_server_array(value):
            if value.get("shape") is None:
                raise InvalidRequest(f'the argument "{name}" needs a "shape" and a "dtype".')
            return self._server_array(name, value)
        return None

    def _server_array(self, name: str, value: dict[str, Any]) -> torch.Tensor:
        """A buffer that is given twice is one memory."""
        dtype = getattr(torch, dtype_name(value.get("dtype") or "float32"))
        tensor = torch.empty(value["shape"], dtype=dtype, device=META)
        first = self._made.setdefault(("buffer", value["buffer"]), tensor) if "buffer" in value else tensor
        if first is tensor:
            self._recorder.add(tensor, value, "given")
            return tensor
        if (first.dtype, first.numel()) != (dtype, tensor.numel()):
            raise InvalidRequest(f'the argument "{name}" is an earlier one\'s buffer, with another dtype or length.')
        return first.view(tensor.shape)

    def _chosen_args(self) -> list[Any]:
        wanted, takes_more = _parameters(self._function)
        if takes_more or not self._lenient or len(wanted) >= len(self._args):
            return list(self._args.values())
        if set(wanted) <= self._args.keys():
            return [self._args[name] for name in wanted]
        return list(self._args.values())[: len(wanted)]

    def run(self, like: Any = None) -> tuple[Program, Any]:
        recorder = self._recorder
        found, structure = tree_flatten_with_path(self._function(*self._chosen_args()))
        leaves = [leaf for _, leaf in found]
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
        order = [path for path, leaf in tree_flatten_with_path(like)[0] if isinstance(leaf, Returned)]
        if set(order) == {found[place][0] for place in places}:
            places.sort(key=lambda place: order.index(found[place][0]))
        stem = "returned" if any(name.startswith("result") for name in self._views) else "result"
        results = {}
        recorder.stop_watching()
        recorder.drop_needless_copies()
        with unrecorded():
            for leaf in leaves:
                if not isinstance(leaf, torch.Tensor) and holds_recorded_tensor(getattr(leaf, "__dict__", {})):
                    raise unsupported(f"a {type(leaf).__name__} cannot bring tensors back. Return a tuple or a dict.")
            for number, place in enumerate(places):
                name = f"{stem}{number}" if len(places) > 1 else stem
                results[name] = self._result(name, recorder.on_device(leaves[place]))
                leaves[place] = Returned(name)
        called = recorder.steps[recorder.prepared_steps :]
        prepared = needed_preparation(recorder.steps[: recorder.prepared_steps], called, (self._views, results))
        arrays, steps, (arguments, results) = finish(prepared + called, (self._views, results))
        written = [name for name, view in self._views.items() if view.array.written]
        lines = [step["line"] for step in prepared + called]
        paths = [keystr(found[place][0]) for place in places]
        refusal = {"detail": error.detail, **error.extra} if (error := recorder.untimeable) else None
        program = Program(arrays, steps, lines, arguments, results, written, paths, refusal)
        program.timed_preparation = sum(step.get("timed", True) for step in prepared)
        return program, tree_unflatten(leaves, structure)

    def _result(self, name: str, tensor: torch.Tensor) -> ArrayUse:
        """A tensor that is all of an array of its own gives that its name, and needs no copy."""
        array = self._recorder.array_of(tensor)
        own = array.name.startswith("temporary.") and all(array is not view.array for view in self._views.values())
        fits = array.shape == list(tensor.shape) or (array.declared and array.reusable)
        if own and fits and is_whole(tensor) and dtype_name(tensor.dtype) == array.dtype:
            array.name, array.shape = name, list(tensor.shape)
        return self._recorder.view(tensor)
