"""Turns a reference of half-precision operators into one that keeps its intermediate results in float32."""

from itertools import count

import msgspec
from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.worker.graphs import steps_of

_HALVES = frozenset({"float16", "bfloat16"})
_COPY = "aten.copy_.default"
_COPY_ARGUMENTS = b'{"self":{"tensor":0},"src":{"tensor":1}}'


def _converted_into(step: plan.OperatorCall) -> plan.View | None:
    """The target of a copy between two dtypes."""
    if step.name != _COPY or len({view.dtype for view in step.tensors}) < 2:
        return None
    view: plan.View = step.tensors[msgspec.json.decode(step.arguments)["self"]["tensor"]]
    return view


def widened(spec: plan.RunPlan) -> plan.RunPlan | None:
    """The timed steps work on float32 copies, which are rounded once at the end. None if there is no such program.

    Inputs are made as before, and a conversion to a half type still rounds.
    """
    steps = list(steps_of(spec.program, repeated=False))
    if not all(isinstance(step, plan.OperatorCall) for step in steps):
        return None
    used = {(view.array, view.dtype) for step in steps if step.timed for view in (*step.tensors, *step.results) if view}
    halves = {array: dtype for array, dtype in sorted(used) if dtype in _HALVES}
    if not halves or any(halves.get(array, dtype) != dtype for array, dtype in used):  # its bits are read
        return None
    copies = dict(zip(halves, count(len(spec.arrays)), strict=False))
    lengths = {array: spec.arrays[array].size // 2 for array in halves}
    wholes = [plan.View(array, dtype, (lengths[array],), (1,), 0) for array, dtype in halves.items()]
    numbers = count(1 + max(step.number or 0 for step in steps))

    def wide(view: plan.View) -> plan.View:
        return replace(view, array=copies[view.array], dtype="float32") if view.array in copies else view

    def on_copies(item: plan.BoundStep | plan.Loop) -> plan.BoundStep | plan.Loop:
        if isinstance(item, plan.Loop):
            return plan.Loop(tuple(map(on_copies, item.body)), item.repeat)
        if not isinstance(item, plan.OperatorCall) or not item.timed:
            return item
        results = tuple(view and wide(view) for view in item.results)
        step = replace(item, tensors=tuple(map(wide, item.tensors)), results=results)
        if (target := _converted_into(item)) and target.array in copies:
            return plan.Loop((step, copy(target, wide(target)), copy(wide(target), target)), 1)
        return step

    def copy(target: plan.View, source: plan.View) -> plan.OperatorCall:
        return plan.OperatorCall(next(numbers), _COPY, _COPY_ARGUMENTS, (target, source), (), True)

    before = [copy(wide(whole), whole) for whole in wholes]
    after = [copy(whole, wide(whole)) for whole in wholes]
    added = [plan.Array(spec.arrays[array].name, "float32", (n,), 4 * n, None) for array, n in lengths.items()]
    program = plan.Loop((*before, on_copies(spec.program), *after), 1)
    return replace(spec, arrays=(*spec.arrays, *added), program=program)
