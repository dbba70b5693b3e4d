"""Binds a launch of one kernel from an earlier one that differed only in its numbers and its arrays' contents."""

from typing import Any, NamedTuple, Self

from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.binding.binder import LARGEST_UNASKED_OUTPUT, FirstKernel, PreparedLaunch
from launchbay.binding.geometry import bind_geometry
from launchbay.binding.inputs import Inputs
from launchbay.binding.launch_sites import GEOMETRY_DIFFERS, geometry_warning
from launchbay.binding.numbers import Unfit
from launchbay.binding.table import ArrayTable
from launchbay.binding.values import encode_number, points_to_struct
from launchbay.compiler.naming import find_kernel
from launchbay.protocol import signatures as types
from launchbay.protocol.code import BUILD_FIELDS, CODE_FIELDS
from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.requests import LaunchRequest
from launchbay.protocol.values import InlineArray, ScalarValue

_GEOMETRY = frozenset({"threads", "grid", "block", "shared_bytes", "cluster", "cooperative"})
_VALUES = frozenset({"args", "arrays", "expect"})
_FIXED = {*CODE_FIELDS, *BUILD_FIELDS, "kernel", "repeat", "tolerance", "strict", "outputs", "keep", "encoding"}
_FIELDS = frozenset(_GEOMETRY | _VALUES | _FIXED | {"device", "timeout"})
_CONTENTS = {"empty", "data", "base64", "fill", "range", "random", "buffer", "part", "value"}
_VALUE_FIELDS = frozenset(_CONTENTS | {"shape", "weak", "dtype", "array"})


def structure_of(fields: Any) -> list[Any] | None:
    """Of a request that is not yet validated, all that a template takes as fixed. None if it can have no template."""
    if type(fields) is not dict or not fields.keys() <= _FIELDS or _GEOMETRY.isdisjoint(fields):
        return None
    structure: list[Any] = []
    for name, content in fields.items():
        if name in _GEOMETRY:
            continue
        if name not in _VALUES or type(content) not in (dict, list):
            structure.append((name, content))
            continue
        kinds: list[Any] = []
        for value in content.values() if type(content) is dict else content:
            if type(value) is not dict:
                kinds.append(None if value is None else type(value) is list)
            elif value.keys() <= _VALUE_FIELDS:
                kinds.append((value.get("dtype"), value.get("array"), *value))
            else:
                return None
        structure.append((name, kinds, list(content) if type(content) is dict else None))
    return structure


class _ArraySlot(NamedTuple):
    """`argument` is the array's place in `args`, or None for an entry of `arrays`."""

    argument: Any
    name: str
    kind: Any  # an entry of `arrays` is zeros or an upload, by whether a part has its name
    dtype: str
    large: bool


class LaunchTemplate:
    """What a request's structure settles: the module, the kernel, and which value goes where.

    Each number and array goes through the functions that bind any launch. It holds nothing of the first launch's data.
    """

    def __init__(self, launch: PreparedLaunch, step: plan.KernelLaunch, kernel: types.KernelSignature) -> None:
        args: Any = launch.request.args or {}
        arrays = launch.plan.run.arrays
        self.device, self.modules, self.artifacts = launch.device, launch.modules, launch.artifacts
        self._kernel, self._plan, self._images, self._omitted = kernel, launch.plan, launch.images, launch.omitted
        self._named = frozenset(launch.inputs.named)
        self._params = step.params
        self._numbers: list[tuple[int, Any, Any]] = []
        inline: dict[int, int | str] = {}
        for position, (param, encoded) in enumerate(zip(kernel.params, step.params, strict=True)):
            place: Any = position if isinstance(args, list) else param.name
            value = args[place] if isinstance(args, list) else args.get(place)
            if isinstance(encoded, plan.Address):
                if isinstance(value, InlineArray):
                    inline[encoded.array] = place
            elif value is not None:
                self._numbers.append((position, place, param.type))
        self._arrays: list[_ArraySlot] = []
        for index, array in enumerate(arrays):
            kind = type(args[inline[index]] if index in inline else launch.inputs.named[array.name])
            large = array.size > LARGEST_UNASKED_OUTPUT
            self._arrays.append(_ArraySlot(inline.get(index), array.name, kind, array.dtype, large))
        self._outputs = [arrays.index(array) for array, _ in launch.outputs]
        self._keep = [arrays.index(array) for array, _ in launch.keep]
        self._warnings = [notice for notice in launch.warnings if notice.code != GEOMETRY_DIFFERS]

    @classmethod
    def of(cls, launch: PreparedLaunch) -> Self | None:
        """For a request that has a structure. None if binding it has looked into more than a template does."""
        run = launch.plan.run
        (step,) = run.program.body
        if not isinstance(step, plan.KernelLaunch) or run.variables or launch.inputs.warnings or launch.inputs.structs:
            return None
        kernel = find_kernel(launch.artifacts[0], launch.request.kernel)
        pointers = [param.type for param in kernel.params if isinstance(param.type, types.Pointer)]
        if any(points_to_struct(kind) or (kind.dtype is None and kind.target) for kind in pointers):
            return None
        template = cls(launch, step, kernel)
        args: Any = launch.request.args
        return template if all(isinstance(args[place], ScalarValue) for _, place, _ in template._numbers) else None

    def bind(self, request: LaunchRequest, inputs: Inputs) -> PreparedLaunch | None:
        """None where the request needs binding in full, as does any that is to be refused."""
        if inputs.structs or inputs.named.keys() != self._named:
            return None
        try:
            return self._bind(request, inputs)
        except (Unfit, LaunchbayError):
            return None

    def _bind(self, request: LaunchRequest, inputs: Inputs) -> PreparedLaunch | None:
        args: Any = request.args
        first, kernel = self._plan, self._kernel
        arrays, total = [], 0
        for argument, name, value_kind, dtype, large in self._arrays:
            value: Any = inputs.named[name] if argument is None else args[argument]
            if type(value) is not value_kind:
                return None
            array = inputs.make(value, name, value.dtype or dtype)
            if array.dtype != dtype or not array.size or (array.size > LARGEST_UNASKED_OUTPUT) != large:
                return None
            arrays.append(array)
            total += array.size
        checks = self._checks(request, inputs, arrays) if first.checks else ()
        if checks is None or total > self.device.memory_bytes:
            return None
        params = list(self._params)
        for position, place, kind in self._numbers:
            params[position] = encode_number(args[place], kind)
        step = plan.KernelLaunch(None, 0, kernel.symbol, *bind_geometry(request, kernel, self.device), tuple(params))
        program = plan.Loop((step,), request.repeat)
        run = plan.RunPlan("kernel", first.run.modules, tuple(arrays), first.run.writable, (), program)
        places, downloads = {}, []
        for download in first.downloads:
            place = places[download.array] = inputs.layout.reserve(arrays[download.array].size)
            downloads.append(plan.Download(download.array, place))
        artifact = self.artifacts[0]
        warnings = inputs.warnings + self._warnings
        if artifact.sites:
            warnings += geometry_warning(artifact, kernel, step)
        areas, streamed = inputs.layout.take()
        return PreparedLaunch(
            request=request,
            device=self.device,
            inputs=inputs,
            modules=self.modules,
            images=self._images,
            areas=areas,
            streamed=streamed,
            plan=plan.Plan(run, None, checks, 1, None, tuple(downloads), first.timeout, first.spoils_context),
            artifacts=self.artifacts,
            first_kernel=FirstKernel(artifact.module, kernel.name, step.grid, step.block),
            outputs=[(arrays[index], places[index]) for index in self._outputs],
            keep=[(arrays[index], places[index]) for index in self._keep],
            omitted=self._omitted,
            warnings=warnings,
            launcher_calls=[],
            entry=None,
        )

    def _checks(
        self, request: LaunchRequest, inputs: Inputs, arrays: list[plan.Array]
    ) -> tuple[plan.Check, ...] | None:
        table = ArrayTable(inputs, inputs.named, reference=False)
        checks = []
        for check, value in zip(self._plan.checks, (request.expect or {}).values(), strict=True):
            assert isinstance(check.expected, plan.Array)
            tested = arrays[check.array]
            expected = table.content(value, check.expected.name, tested.dtype, tested.shape, sealed=True)
            if (expected.dtype, expected.shape) != (check.expected.dtype, tested.shape):
                return None
            checks.append(replace(check, expected=expected))
        return tuple(checks)
