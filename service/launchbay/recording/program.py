"""A recorded function as plain data, and the launch that runs it and compares it with a recorded reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.errors import InvalidRequest, Unsupported

View = dict[str, Any]  # array, dtype, shape, strides and offset, as an operator step takes them

LARGEST_UNASKED_OUTPUT = 64 << 20
# Triton ranks by time alone, and the call's own reference judges the winner. Tuning must compare something.
UNJUDGED: dict[str, Any] = {"arrays": {"unjudged": {"dtype": "int32", "data": [1]}}, "expect": {"unjudged": [1]}}
IDLE_STEP = {"source": "__global__ void nothing() {}", "threads": 1}  # a launch needs a step, and empty inputs may not


@dataclass(frozen=True)
class LaunchArray:
    """An argument that is an array of the launch already, from `offset` elements on."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int = 0
    view: tuple[Sequence[int], Sequence[int]] | None = None  # the shape and strides of a tensor within it


def whole_view(name: str, dtype: str, shape: Sequence[int]) -> View:
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return {"array": name, "dtype": dtype, "shape": list(shape), "strides": strides, "offset": 0}


class Program(Struct):
    """An array has the name of an argument or of a result only if it is all of that tensor, in C order."""

    arrays: dict[str, Any]  # the API's values, and NumPy arrays
    steps: list[dict[str, Any]]
    lines: list[str]  # for each step, where the function made it
    arguments: dict[str, View]
    results: dict[str, View]
    written: list[str]  # the arguments that the function may change
    paths: list[str] = []  # of the results in what the function returned, such as "['sum']"
    untimeable: dict[str, Any] | None = None  # the refusal of a benchmark, if that would not give the function's time
    timed_preparation: int = 0  # the steps from before the call that cannot be left out of its time

    def expose(self, name: str, view: View) -> None:
        """Have the view's values in an array of this name after the run, at no cost in measured time."""
        if view["array"] == name:
            return
        self.arrays[name] = {"dtype": view["dtype"], "shape": view["shape"]}
        self._copy({"array": name}, view)

    def returns_in_place_of(self, blank: list[str]) -> bool:
        """Whether it returns what the other side writes in place. `blank` are the arguments that look like outputs."""
        return bool(self.results) and not set(self.written).intersection(blank or self.written)

    def store(self, view: View, argument: str) -> None:
        """Make a returned tensor the final content of an argument."""
        target = self.arguments[argument]
        if prod(target["shape"]) != prod(view["shape"]):
            raise InvalidRequest(
                f'the reference returns the shape {view["shape"]} for "{argument}", which has {target["shape"]}.'
            )
        if target["array"] != argument:
            self.arrays[argument] = {"dtype": target["dtype"], "shape": target["shape"]}
        place = whole_view(argument, target["dtype"], view["shape"])
        if view != place:
            self._copy(place, view)

    def _copy(self, target: View, source: View) -> None:
        self.steps.append({"op": "aten.copy_.default", "args": {"self": target, "src": source}, "timed": False})

    def copy(self) -> "Program":
        return replace(self, arrays=dict(self.arrays), steps=list(self.steps))


def is_blank(array: Any) -> bool:
    """Whether it is given as zeros or as empty, as outputs are."""
    return isinstance(array, dict) and array.keys() <= {"dtype", "shape", "empty"}


def store_results(reference: Program, candidates: list[str], blank: list[str]) -> list[str]:
    """For code that works in place and a reference that returns: the arguments that its results stand for."""
    count = len(reference.results)
    names = next((names for names in (candidates, blank) if len(names) == count), None)
    if names is None or not set(names) <= reference.arguments.keys():
        raise InvalidRequest(
            f"the reference returns {count} tensors, and it is not clear which of the arrays "
            f'{", ".join(reference.arguments)} they stand for. Name them, in order, in "compare".',
            fields=["compare"],
        )
    for name, view in zip(names, reference.results.values(), strict=True):
        reference.store(view, name)
    return names


def launch_fields(program: Program, reference: Program | None = None, /, **fields: Any) -> dict[str, Any]:
    """The keywords for `launch`. The reference's arguments and results match the program's by position."""
    for side in filter(None, (program, reference)):
        if side.untimeable and (fields.get("benchmark") or fields.get("profile")):
            raise Unsupported(**side.untimeable)
    program = program.copy()
    tensors = program.arguments | program.results
    returned = list(program.results or program.written)
    if reference is not None:
        reference = reference.copy()
        fields["compare"] = _pair(program, reference, fields.get("compare"))
    if fields.get("outputs") is None:
        judged = reference is not None or fields.get("expect") or fields.get("benchmark")
        fields["outputs"] = [
            name
            for name in returned
            if name not in (fields.get("keep") or ())
            and not (judged and prod(tensors[name]["shape"]) * SIZES[tensors[name]["dtype"]] > LARGEST_UNASKED_OUTPUT)
        ]
    wanted = [name for field in ("outputs", "compare", "expect", "keep") for name in fields.get(field) or ()]
    for name in filter(tensors.__contains__, dict.fromkeys(wanted)):
        program.expose(name, tensors[name])
    if not program.steps and not program.results:
        raise InvalidRequest("the function launches no kernel, runs no operator and returns no tensor.")
    if reference is not None:
        fields["reference"] = {"steps": reference.steps or [IDLE_STEP], "arrays": own_arrays(reference, program.arrays)}
    return fields | {"arrays": program.arrays, "steps": program.steps or [IDLE_STEP]}


def _pair(program: Program, reference: Program, compare: list[str] | None) -> list[str]:
    """Gives the reference's outputs the program's names, and returns those to compare."""
    names = dict(zip(reference.arguments, program.arguments, strict=False))
    reference.arguments = {names.get(name, name): view for name, view in reference.arguments.items()}
    returned_arrays = {view["array"] for view in reference.results.values()}
    written = reference.written = [names[name] for name in reference.written if name in names]
    blank = [name for name in program.written if is_blank(program.arrays.get(name))]
    if not program.results and reference.returns_in_place_of(blank):
        return store_results(reference, compare or program.written, blank)
    views = dict(reference.arguments)
    if reference.results and program.results:
        if len(reference.results) != len(program.results):
            counts = f"{len(program.results)} tensors, and the reference {len(reference.results)}"
            raise InvalidRequest(f"the function returns {counts}.", origin="kernel")
        views |= dict(zip(program.results, reference.results.values(), strict=True))
        written = [*program.results, *(name for name in written if views[name]["array"] not in returned_arrays)]
    elif not written:
        raise InvalidRequest("the reference neither returns a tensor nor writes to an argument.", origin="reference")
    for name in filter(views.__contains__, compare or written):
        reference.expose(name, views[name])
    return compare or written


def own_arrays(reference: Program, shared: dict[str, Any]) -> dict[str, Any]:
    """The reference's arrays that it cannot inherit. One that both sides upload is sent once, whatever its names."""
    uploads = {_identity(array): array for array in shared.values() if isinstance(array, np.ndarray)}
    arrays = {
        name: uploads.get(_identity(array), array) if isinstance(array, np.ndarray) else array
        for name, array in reference.arrays.items()
    }
    return {name: array for name, array in arrays.items() if array is not shared.get(name)}


def _identity(array: np.ndarray[Any, Any]) -> object:
    return array.ctypes.data, array.dtype, array.shape, array.strides
