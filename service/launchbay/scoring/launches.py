"""Joins a problem's case and a candidate's program into a launch.

A program comes from a process that ran the candidate's Python, so it may say anything. It gets no say in the inputs,
the reference, what is compared, or what is timed once it has seen an input.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from launchbay.recording.program import IDLE_STEP, Program, View, own_arrays, whole_view
from launchbay.scoring.messages import INPUT_PREFIX, Case
from launchbay.scoring.verdicts import Verdict

_OPERATOR_FIELDS = {"op", "args", "results", "timed"}
_KERNEL_FIELDS = {"binary", "ptx", "source", "options", "kernel", "entry", "args", "results", "timed"}
_KERNEL_FIELDS |= {"grid", "block", "shared_bytes", "cluster", "cooperative", "arch", "compiler", "defines"}
_ARRAY_FIELDS = {"dtype", "shape", "random", "fill", "empty"}
_FOREIGN_CONTENT = {"buffer", "part", "seed"}  # these would reach other arrays of the key, or of the request
_MAX_DEPTH = 12


class _View(msgspec.Struct, forbid_unknown_fields=True):
    array: str
    dtype: str
    shape: list[int]
    strides: list[int]
    offset: int


def forged() -> Verdict:
    return Verdict("python_error", "its Python process sent something that no recording gives.")


def _leaves(value: Any, depth: int = 0) -> Iterator[Any]:
    if depth > _MAX_DEPTH or (isinstance(value, dict) and not _FOREIGN_CONTENT.isdisjoint(value)):
        raise forged()
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, depth + 1)
    elif isinstance(value, str | bytes | int | float | None):
        yield value
    else:
        raise forged()


def _names_an_input(step: Any) -> bool:
    """Raises Verdict for a step that no recording gives. True if it names one of the problem's arrays."""
    if not isinstance(step, dict) or not step.keys() <= (_OPERATOR_FIELDS if "op" in step else _KERNEL_FIELDS):
        raise forged()
    texts = [leaf for leaf in _leaves(step) if isinstance(leaf, str)]
    return any(text.startswith(INPUT_PREFIX) for text in texts)


def _check_arrays(arrays: Any) -> None:
    if not isinstance(arrays, dict):
        raise forged()
    for name, array in arrays.items():
        declared = isinstance(array, dict) and array.keys() <= _ARRAY_FIELDS and list(_leaves(array))
        if not isinstance(name, str) or not (declared or isinstance(array, np.ndarray)):
            raise forged()


def check_launcher_call(fields: dict[str, Any]) -> None:
    """For a question about what a launcher returns."""
    _check_arrays(fields.get("arrays"))
    _names_an_input({name: value for name, value in fields.items() if name != "arrays"})


def joined(case: Case, arrays: Any, steps: Any, *, tuning: bool = False) -> dict[str, Any]:
    """The problem's inputs, and then the candidate's steps. Only leading operators on its own weights go untimed."""
    _check_arrays(arrays)
    if not isinstance(steps, list) or any(name.startswith(INPUT_PREFIX) for name in arrays):
        raise forged()
    own, timed = [], False
    for step in steps:
        timed |= (_names_an_input(step) and not tuning) or "op" not in step or step.get("timed") is not False
        own.append(step | {"timed": timed})
    return {"arrays": arrays | case.arrays, "steps": [*case.steps, *own]}


def _program(case: Case, recorded: Program) -> Program:
    return Program(**joined(case, recorded.arrays, recorded.steps), lines=[], arguments={}, results={}, written=[])


def _results(candidate: Program, reference: Program) -> list[tuple[View, View]]:
    try:
        msgspec.convert(candidate.results, dict[str, _View])
    except msgspec.ValidationError:
        raise forged() from None
    if len(candidate.results) != len(reference.results):
        counts = f"{len(candidate.results)} tensors, and the reference {len(reference.results)}"
        raise Verdict("mismatch", f"it returns {counts}.")
    views = list(candidate.results.values())
    if reference.paths and sorted(candidate.paths) == sorted(reference.paths):  # a dict's keys, in any order
        views = [views[candidate.paths.index(path)] for path in reference.paths]
    pairs = list(zip(views, reference.results.values(), strict=True))
    for got, wanted in pairs:
        if (got["dtype"], got["shape"]) != (wanted["dtype"], wanted["shape"]):
            shown = "{dtype} of shape {shape}"
            raise Verdict("mismatch", f"it returns {shown.format(**got)}, and the reference {shown.format(**wanted)}.")
    return pairs


def _is_whole(program: Program, view: View) -> bool:
    """Whether the view is all of an array that the program declares. What a launcher makes may have any dtype."""
    array = program.arrays.get(view["array"])
    if not isinstance(array, dict) or array.get("shape") != view["shape"]:
        return False
    return view == whole_view(view["array"], array.get("dtype", ""), view["shape"])


def launch_fields(case: Case, recorded: Program) -> dict[str, Any]:
    program = _program(case, recorded)
    if len(program.steps) == len(case.steps) and not recorded.results:
        if case.timed:
            raise Verdict("mismatch", "it launches no kernel, runs no operator and returns no tensor.")
        program.steps.append(IDLE_STEP)  # as is right for reversing one element
    fields: dict[str, Any] = {"outputs": [], "tolerance": case.tolerance}
    if case.reference is None:
        return fields | {"arrays": program.arrays, "steps": program.steps, "expect": case.expect}
    reference, compare = _program(case, case.reference), []
    pairs = [(view, view) for view in case.outputs.values()] or _results(recorded, case.reference)
    for number, (got, wanted) in enumerate(pairs):
        in_place = got == wanted and _is_whole(program, got) and _is_whole(reference, wanted)
        compare.append(got["array"] if in_place else f"{INPUT_PREFIX}compared.{number}")
        if not in_place:
            if got["array"] == compare[-1]:
                raise forged()
            program.expose(compare[-1], got)
            reference.expose(compare[-1], wanted)
    if not program.steps:
        raise Verdict("mismatch", "it launches no kernel and runs no operator, so nothing writes its result.")
    fields |= {"reference": {"steps": reference.steps, "arrays": own_arrays(reference, program.arrays)}}
    return fields | {"arrays": program.arrays, "steps": program.steps, "compare": compare}


def with_zeroed_outputs(case: Case) -> Case | None:
    """None if the case has no uploaded output that the challenge made with `torch.empty`."""
    zeroed = {}
    for name in case.expect:
        array = case.arrays[name]
        unwritten = array == np.iinfo(array.dtype).max if array.dtype.kind in "iu" else np.isnan(array)
        if array.size and unwritten.all():
            zeroed[name] = np.zeros_like(array)
    return msgspec.structs.replace(case, arrays=case.arrays | zeroed) if zeroed else None


def solve_program(case: Case, source: str) -> Program:
    """A challenge's CUDA solution, which is called as C would call it: with bare addresses and numbers."""
    args = [
        {"array": each["array"], "offset": each["offset"], "reinterpret": True} if isinstance(each, dict) else each
        for each in case.call.args
    ]
    return Program({}, [{"source": source, "entry": "solve", "args": args}], [], {}, {}, [])
