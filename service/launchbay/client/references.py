"""A launch whose reference is a Python function: the arguments that it gets, and the arrays that it is compared on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from launchbay.client.arrays import as_numpy, dtype_name, view_of
from launchbay.client.handles import Buffer, Kernel, stem
from launchbay.protocol.errors import InvalidRequest, UnknownKernel
from launchbay.protocol.results import EntryInfo, ModuleInfo, ParamInfo
from launchbay.recording.program import LaunchArray, Program, is_blank, store_results, whole_view


def entry_of(module: ModuleInfo, fields: Mapping[str, Any]) -> EntryInfo | None:
    """The launcher that the launch calls, if it calls one."""
    name, kernel = fields.get("entry"), fields.get("kernel")
    if handle := next((each for each in (name, kernel) if isinstance(each, Kernel) and each.field == "entry"), None):
        name = handle.name
    if name is None:
        plain = all(fields.get(field) is None for field in ("kernel", "threads", "grid"))
        return next((each for each in module.entries if each.default and plain), None)
    found = [each for each in module.entries if f"::{each.name}".endswith(f"::{name}")]
    if len(found) != 1:
        names = ", ".join(each.name for each in module.entries) or "no launchers"
        raise UnknownKernel(f'with a Python reference, "entry" must name one of {names}.', kernels=[])
    return found[0]


def parameters_of(module: ModuleInfo, fields: Mapping[str, Any]) -> list[ParamInfo]:
    name = fields.get("kernel")
    name = name.name if isinstance(name, Kernel) else name
    exact = [each for each in module.kernels if _compact(name or "") in (_compact(each.name), each.symbol)]
    found = exact or [each for each in module.kernels if name is None or stem(each.name) == stem(name)]
    if len(found) != 1:
        names = [each.name for each in module.kernels]
        raise UnknownKernel(f'"kernel" must name one of {", ".join(names) or "no kernels"}.', kernels=names)
    return found[0].params


def _compact(name: str) -> str:
    return name.replace(" ", "")


class LaunchArguments:
    """With `steps` there are no `params`, and the arguments are the entries of `arrays`."""

    def __init__(self, fields: Mapping[str, Any], params: list[ParamInfo] | None, stored: Mapping[str, Buffer]) -> None:
        self._named = fields.get("arrays") or {}
        self._stored = stored
        self._arrays: dict[str, LaunchArray] = {}
        self._writable: list[str] = []
        self._blank: list[str] = []
        given = fields.get("args") or {}
        if params is None:
            params = [ParamInfo(name, "", 8, "pointer") for name in self._named]
        if not isinstance(given, Mapping):
            if len(given) != len(params):
                raise InvalidRequest(f"the kernel takes {len(params)} arguments, but {len(given)} were given.")
            given = {param.name: value for param, value in zip(params, given, strict=True)}
        self.values = {each.name: self._argument(each, given.get(each.name, {"array": each.name})) for each in params}

    def _argument(self, param: ParamInfo, value: Any) -> Any:
        name, offset, view = param.name, 0, None
        if isinstance(value, dict) and "array" in value:
            name, offset = value["array"], value.get("offset", 0)
            view = value if value.get("strides") is not None else None
            if name not in self._named:
                raise InvalidRequest(f'"{name}" is in neither "args" nor "arrays".', fields=["args", "arrays"])
            value = self._named[name]
        if isinstance(value, dict) and value.keys() & {"fields", "tensor_map"}:
            raise InvalidRequest(f'"{name}" is a struct or a tensor map, which a Python reference cannot be given.')
        if isinstance(value, dict) and value.keys() & {"value", "bytes"}:
            return value.get("value", value.get("bytes"))
        if (
            value is None
            or np.isscalar(value)
            or param.kind in ("scalar", "vector")
            or (param.kind == "list" and param.dtype)
        ):
            return value
        dtype, shape = self._describe(value)
        if (dtype := dtype or param.dtype or ("float32" if param.kind == "tensor" else None)) is None or shape is None:
            raise InvalidRequest(f'the reference needs the dtype and the shape of "{name}". State both.')
        self._arrays[name] = LaunchArray(name, dtype, tuple(shape))
        if not param.const and name not in self._writable:
            self._writable.append(name)
            self._blank += [name] * is_blank(value)
        if param.kind == "tensor":
            stated = view_of(value.get("data")) | value if isinstance(value, dict) else view_of(value)
            view = view or stated.get("view")
        axes = view and (np.atleast_1d(view["shape"]).tolist(), np.atleast_1d(view["strides"]).tolist())
        return LaunchArray(name, dtype, tuple(shape), offset, axes or None)

    def _describe(self, value: Any) -> tuple[str | None, Any]:
        if isinstance(value, Buffer):
            value = self._stored.get(value.id, value)
            return value.dtype, value.shape
        if isinstance(value, list | tuple | range):
            return None, np.shape(value)
        if not isinstance(value, dict):
            return dtype_name(as_numpy(value).dtype), as_numpy(value).shape
        content = Buffer(value["buffer"]) if "buffer" in value else value.get("data")
        dtype, shape = (None, None) if content is None else self._describe(content)
        shape = value.get("shape", shape)
        return dtype_name(value["dtype"]) if value.get("dtype") else dtype, [shape] if type(shape) is int else shape

    def reference_fields(
        self, reference: Program, compare: list[str] | None, *, returns: bool = False
    ) -> dict[str, Any]:
        """With `returns`, the code under test returns tensors, which the reference's results then stand for."""
        reference.written = [reference.arguments[name]["array"] for name in reference.written]
        reference.arguments = {name: whole_view(name, each.dtype, each.shape) for name, each in self._arrays.items()}
        if returns:
            for name, view in reference.results.items():
                reference.expose(name, view)
        elif reference.returns_in_place_of(self._blank):
            names = store_results(reference, compare or self._writable, self._blank)
            compare = names if reference.written else compare
        if not reference.steps:
            raise InvalidRequest(
                "the reference neither returns a tensor nor writes to an argument.", origin="reference"
            )
        return {"reference": {"steps": reference.steps, "arrays": reference.arrays}, "compare": compare}
