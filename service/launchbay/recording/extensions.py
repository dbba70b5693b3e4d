"""Records calls of a load_inline extension, as steps whose `entry` is the C++ function."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from launchbay.client.encoding import plain
from launchbay.protocol.errors import LauncherFailed
from launchbay.recording.bindings import Binding, read_bindings
from launchbay.recording.recorder import META, ArrayUse, Recorder, arrays_in, unrecorded, unsupported

_HOST_FLAGS = re.compile(r"-l.*|-L.*|-Xcompiler.*|--compiler-options.*|-fPIC|-(gencode|arch|code).*|arch=.*|sm_\d+a?|")
_IMPLICIT = "#include <torch/extension.h>"


def joined(sources: str | Sequence[str] | None) -> str:
    return sources if isinstance(sources, str) else "\n".join(sources or ())


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    sycl_sources: object = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    extra_cflags: object = None,
    extra_cuda_cflags: Sequence[str] | None = None,
    *_: object,
    **__: object,
) -> "Extension":
    """Takes what PyTorch's does. Nothing is built until a function is called, and then by the server."""
    host, device = joined(cpp_sources), joined(cuda_sources)
    if not functions and "TORCH_LIBRARY" in host + device and "PYBIND11_MODULE" not in host + device:
        raise unsupported("operators of a TORCH_LIBRARY cannot be recorded. Name the C++ functions in `functions`.")
    bindings = read_bindings(f"{host}\n{device}", [functions] if isinstance(functions, str) else functions or ())
    # Declarations alone would only repeat the definitions, perhaps with their default arguments.
    source = device + (f"\n{host}" if "{" in host else "")
    source += f"\n// {name!a}"  # extensions of two names have their own variables, even if the source is the same
    # In place of the empty line that such a string mostly begins with, so that errors count lines as its author does.
    code: dict[str, Any] = {"source": _IMPLICIT + "\n" + source.removeprefix("\n")}
    flags = [flag for flag in extra_cuda_cflags or () if not _HOST_FLAGS.fullmatch(flag.strip())]
    return Extension(name, code | ({"options": flags} if flags else {}), bindings)


class Extension:
    def __init__(self, name: str, code: dict[str, Any], bindings: dict[str, Binding]) -> None:
        self.__name__ = name
        self.__dict__ |= {function: partial(_call, code, binding) for function, binding in bindings.items()}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        raise AttributeError(f"module {self.__dict__.get('__name__')!r} has no attribute {name!r}")


def _call(code: dict[str, Any], binding: Binding, /, *given: Any, **keywords: Any) -> Any:
    recorder = Recorder.active
    if recorder is None or recorder.ask is None:
        raise unsupported("an extension's function can be called only in a function that is given to `call`.")
    args, code = binding.arguments(given, keywords), code | {"entry": binding.entry}
    with unrecorded():
        args = tree_map_only(torch.Tensor, partial(_on_device, recorder), args)
        _refuse_requires_grad(code["source"], args)
        encoded = [_encode(recorder, value) for value in args]
        arrays = {each.name: {"dtype": each.dtype, "shape": each.shape} for each in arrays_in(encoded)}
        named = tree_map_only(ArrayUse, lambda use: {"array": use.array.name, **use.fields}, encoded)
        described = _describe(recorder, code | {"args": named, "arrays": arrays})
        recorder.keeps_state |= described["keeps_state"]
        for array in arrays_in(encoded) if recorder.keeps_state else ():
            array.reusable = False
        if described["returns"] == "number":
            raise unsupported(f"{code['entry']} returns a number, which cannot be recorded. Return a tensor.")
        results = [_result(recorder, each, args) for each in described["results"]]
        written = tree_leaves([args[position] for position in described["written"]])
        step = code | {"args": encoded, "results": [name for _, name in results]}
        if recorder.preparing:  # whether a later call may depend on it through something other than a tensor
            step["lasting"] = recorder.keeps_state or not described["launches"] or _has_device_variable(code["source"])
        recorder.add_step(step, [recorder.array_of(each) for each in written if isinstance(each, torch.Tensor)])
    tensors = [tensor for tensor, _ in results]
    return None if described["returns"] == "nothing" else tensors[0] if described["returns"] == "tensor" else tensors


def _refuse_requires_grad(source: str, args: Any) -> None:
    """A step's tensor has no such flag, so the launcher would find it false."""
    flagged = any(isinstance(leaf, torch.Tensor) and leaf.requires_grad for leaf in tree_leaves(args))
    if flagged and re.search(r"[.>]\s*requires_grad\s*\(\s*\)", source):
        raise unsupported("the extension asks requires_grad(), and is given a tensor that does. Pass its detach().")


def _has_device_variable(source: str) -> bool:
    return bool(re.search(r"__constant__|__device__(?:__align__\(|alignas\(|[^(;={])*+[;={]", source))


def _describe(recorder: Recorder, fields: dict[str, Any]) -> dict[str, Any]:
    """The server describes a first call, so a failure may only be for want of what an earlier one has set."""
    assert recorder.ask is not None
    try:
        return recorder.ask("record", fields)
    except LauncherFailed as error:
        if not recorder.keeps_state or all(step.get("source") != fields["source"] for step in recorder.steps):
            raise
        raise unsupported(
            f"{fields['entry']} fails unless it follows the extension's earlier calls, and perhaps then too. "
            f"To be recorded it must work as a first call: pass what it needs as arguments. {error.detail}"
        ) from None


def _on_device(recorder: Recorder, tensor: torch.Tensor) -> torch.Tensor:
    if recorder.is_on_host(tensor) and not recorder.preparing:
        raise ValueError('an extension was given a tensor on the CPU. Make it with device="cuda".')
    return recorder.on_device(tensor)


def _encode(recorder: Recorder, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_encode(recorder, item) for item in value]
    return recorder.view(value) if isinstance(value, torch.Tensor) else plain(value)


def _result(recorder: Recorder, result: dict[str, Any], args: Any) -> tuple[torch.Tensor, ArrayUse | None]:
    """The tensor, and the array that the step makes for it unless it is a view of an argument."""
    if result.get("argument") is not None:
        if not isinstance(args[result["argument"]], torch.Tensor):
            raise unsupported("an extension that returns a tensor of a list that it was given cannot be recorded.")
        if args[result["argument"]].dtype != getattr(torch, result["dtype"]):
            raise unsupported("an extension that returns its argument's memory as another dtype cannot be recorded.")
        return args[result["argument"]].as_strided(result["shape"], result["strides"], result["offset"]), None
    layout = {"shape": list(result["shape"]), "strides": list(result.get("own_strides") or result["strides"])}
    tensor = torch.empty_strided(*layout.values(), dtype=getattr(torch, result["dtype"]), device=META)
    array = recorder.add(tensor, None)
    array.declared = False
    return tensor, ArrayUse(array, layout if result.get("own_strides") else None)
