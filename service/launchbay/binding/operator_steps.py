"""Binds a step that is a PyTorch operator. Its arguments meet the operator's schema only in the worker."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from launchbay.binding import plan
from launchbay.binding.numbers import Unfit
from launchbay.binding.table import ArrayTable
from launchbay.protocol.code import CODE_FIELDS
from launchbay.protocol.errors import ArgumentMismatch, InvalidRequest, Unsupported
from launchbay.protocol.model import validate
from launchbay.protocol.operators import CHOSEN_BY_SERVER, OPERATORS, is_listed, written_arguments
from launchbay.protocol.requests import Step
from launchbay.protocol.results import DeviceInfo
from launchbay.protocol.values import VALUE, ListArray, NamedArray, ScalarValue
from launchbay.protocol.wording import brief, suggest

_NAME = re.compile(r"aten\.(\w+)\.\w+", re.ASCII)
_OWN_FIELDS = frozenset({"op", "args", "results", "timed", "repeat"})
_LONGEST_LIST = 4096


def check_fields(step: Step) -> None:
    """Before the step has inherited any."""
    for name in sorted(step.model_fields_set - _OWN_FIELDS):
        if getattr(step, name):
            kind = "code" if name in CODE_FIELDS else f'"{name}"'
            raise InvalidRequest(f'a step with "op" is one PyTorch operator, and takes no {kind}.')
    if isinstance(step.args, list):
        raise InvalidRequest('an operator takes its "args" by name, as in {"self": {"array": "x"}, "dim": 1}.')


def require_torch(operator: str, device: DeviceInfo) -> None:
    if device.torch is None:
        build = " with its CUDA build of PyTorch" if device.backend == "cuda" else ""
        raise Unsupported(f"{operator} is a PyTorch operator. Install the server's `torch` extra{build}.")


def bind_operator(step: Step, number: int, table: ArrayTable, device: DeviceInfo) -> plan.OperatorCall:
    assert step.op is not None and not isinstance(step.args, list)
    if not (match := _NAME.fullmatch(step.op)):
        raise InvalidRequest(f'"op" is {brief(step.op)}. Name an operator and its overload: "aten.add.Tensor".')
    if not is_listed(match[1]):
        raise Unsupported(f"{brief(step.op)} is not among the server's operators. {suggest(match[1], OPERATORS)}")
    require_torch(step.op, device)
    tensors: list[plan.View] = []

    def encode(value: Any, written: bool) -> Any:
        if isinstance(value, NamedArray):
            tensors.append(table.view(value, written))
            return {"tensor": len(tensors) - 1}
        if isinstance(value, ScalarValue):
            return _constant(value)
        if isinstance(value, ListArray) and len(items := _as_list(value.data)) <= _LONGEST_LIST:
            nested = [item if item is None or isinstance(item, list) else validate(VALUE, item) for item in items]
            return [encode(item, written) for item in nested]
        if value is not None:
            raise Unfit('must be a number, a word, a short flat list, null, or an entry of "arrays": {"array": name}.')
        return None

    arguments = {}
    for name, value in (step.args or {}).items():
        try:
            if name in CHOSEN_BY_SERVER:
                raise Unfit("is the server's to choose. Leave it out.")
            arguments[name] = encode(value, name in written_arguments(match[1]))
        except Unfit as error:
            raise ArgumentMismatch(
                f"argument {brief(name)} of {step.op} {error}", argument=name, signature=step.op
            ) from None
    try:
        named = [NamedArray(array=each) if isinstance(each, str) else each for each in step.results or ()]
        results = tuple(None if each is None else table.view(each, True) for each in named)
    except Unfit as error:
        raise error.of_field("results") from None
    return plan.OperatorCall(number, step.op, msgspec.json.encode(arguments), tuple(tensors), results, step.timed)


def _as_list(data: Any) -> list[Any]:
    return list(data.tolist()) if isinstance(data, np.ndarray) else data if isinstance(data, list) else [[]]


def _constant(value: ScalarValue) -> Any:
    """With a dtype it is a tensor of one number, and a pair is a complex number."""
    parts = value.value if isinstance(value.value, list) and len(value.value) == 2 else [value.value]
    if not all(isinstance(part, int | float | str) for part in parts):
        raise Unfit("is not a number.")
    return {"number": parts, "dtype": value.dtype} if value.dtype or len(parts) == 2 else value.value


def check_timed(steps: Sequence[plan.BoundStep], loop: plan.Loop) -> None:
    """Steps that are not timed stand before or after all that are, and run once."""
    once = [item for item in loop.body if isinstance(item, plan.Loop) and item.repeat == 1 == loop.repeat]
    outermost = {id(item.body[0]) for item in once if len(item.body) == 1}
    timed = [index for index, step in enumerate(steps) if not plan.is_untimed(step)]
    for index, step in enumerate(steps):
        if plan.is_untimed(step) and (id(step) not in outermost or (timed and timed[0] < index < timed[-1])):
            detail = 'a step with "timed": false comes before or after all timed steps, and is not nested or repeated.'
            raise InvalidRequest(detail, step=step.number)
