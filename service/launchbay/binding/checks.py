"""Decides what a launch compares, against what, and how closely."""

from math import prod
from typing import Literal

from msgspec.structs import replace

from launchbay.binding import plan
from launchbay.binding.numbers import Unfit
from launchbay.binding.program_binder import ProgramBinder
from launchbay.binding.records import with_fields
from launchbay.protocol.dtypes import COMPONENTS
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.npy import BIT_PATTERNS
from launchbay.protocol.requests import Tolerance, TuneRequest, VerifiedRequest
from launchbay.protocol.results import Notice
from launchbay.protocol.values import (
    FilledArray,
    InlineArray,
    NamedArray,
    ScalarValue,
    StoredArray,
    Typed,
    UploadedArray,
    Value,
)
from launchbay.protocol.wording import brief, suggest


def _tolerance(chosen: Tolerance | None, dtype: str) -> tuple[float, float | None, bool]:
    if chosen is None or (chosen.rtol is None and chosen.atol is None):
        return plan.default_rtol(dtype), None, False
    return chosen.rtol or 0.0, chosen.atol, True


def _checks(
    request: VerifiedRequest, index: int, tested: plan.Array, expected: plan.Array | int, *, asked: bool = True
) -> list[plan.Check]:
    """One for a plain array. Records get one for each field, and the request's tolerance is for their floats."""
    chosen = request.tolerance.get(tested.name) if isinstance(request.tolerance, dict) else request.tolerance
    role: Literal["asked", "implied"] = "asked" if asked else "implied"
    return [
        plan.Check(
            index, expected, *_tolerance(chosen if plan.default_rtol(each.dtype) else None, each.dtype), role, each
        )
        for each in tested.fields
    ] or [plan.Check(index, expected, *_tolerance(chosen, tested.dtype), role)]


def _require_alike(tested: plan.Array, expected: plan.Array, whose: str) -> None:
    layouts = [[replace(field, name="") for field in each.fields] for each in (tested, expected)]
    if all(layouts) and layouts[0] != layouts[1]:
        raise InvalidRequest(f'{whose} and "{tested.name}" are records of different layouts. Give them one dtype.')
    if any(layouts) and expected.size != tested.size:
        raise InvalidRequest(f'{whose} has {expected.size} bytes, but "{tested.name}" has {tested.size}.')
    if expected.shape != tested.shape:
        raise InvalidRequest(
            f'{whose} has the shape {list(expected.shape)}, but "{tested.name}" has {list(tested.shape)}. '
            "Nothing broadcasts: give them the same shape."
        )
    if (expected.dtype in COMPONENTS) != (tested.dtype in COMPONENTS):
        raise InvalidRequest(
            f'{whose} is {expected.dtype}, which cannot be compared with the {tested.dtype} "{tested.name}".'
        )


def _expectation(request: VerifiedRequest, kernel: ProgramBinder, name: str, value: Value) -> list[plan.Check]:
    table = kernel.table
    index = kernel.find(name, "expect")
    tested = table.arrays[index]
    dtype = tested.dtype
    if isinstance(value, NamedArray) and value.array in table.indices:
        dtype = table.arrays[table.indices[value.array]].dtype
        message = f'"{name}" is compared with what "{value.array}" held before the launch, which the kernel can read.'
        table.inputs.warnings.append(Notice("expected_is_input", message))
    elif isinstance(value, ScalarValue) and not tested.shape:
        value = FilledArray(dtype=value.dtype, fill=value.value)
    try:
        expected = table.content(value, f"expect.{name}", dtype, tested.shape, sealed=True)
        if isinstance(value, InlineArray | NamedArray) and (layout := table.record_of(value)):
            expected = with_fields(expected, layout)
    except Unfit as error:
        raise error.of_field(f"expect.{name}") from None
    sent = table.named.get(value.array) if isinstance(value, NamedArray) else value
    unstated = (
        isinstance(sent, UploadedArray | StoredArray) and isinstance(value, Typed) and not (sent.dtype or value.dtype)
    )
    if unstated and expected.dtype == BIT_PATTERNS.get(tested.dtype):
        expected = replace(expected, dtype=tested.dtype)  # as a .npy file of this output holds it
    if isinstance(expected.source, plan.Empty):
        raise Unfit("is an empty array, which has no values to expect.").of_field(f"expect.{name}")
    _require_alike(tested, expected, f'"expect.{name}"')
    if tested.fields and isinstance(value, InlineArray | NamedArray) and table.reinterprets(value):
        return [plan.Check(index, expected, 0.0, None, False)]
    return _checks(request, index, replace(tested, fields=tested.fields or expected.fields), expected)


def _refuse_uncompared_outputs(request: VerifiedRequest, kernel: ProgramBinder, reference: ProgramBinder) -> None:
    """Arrays are paired by name, so an output with two names would be left out. Scratch arrays need no partner."""
    ours, theirs = kernel.table, reference.table
    settled = {*(request.expect or ()), *(ours.indices.keys() & theirs.indices.keys())}
    unpaired = [(index, ours.arrays[index]) for name, index in ours.indices.items() if name not in settled]
    for name, index in theirs.indices.items():
        array = theirs.arrays[index]
        if name in settled or name.startswith("*") or index not in theirs.writable or reference.passes_on(index):
            continue
        twins = [
            each.name
            for place, each in unpaired
            if prod(each.shape) == prod(array.shape) and not each.name.startswith("*") and not kernel.passes_on(place)
            if place in ours.writable or _is_blank(each)
        ]
        if twins or (_is_blank(array) and name not in (reference.tree.program.arrays or ())):
            other = f' The kernel has "{twins[0]}", which the reference has not.' if twins else ""
            raise InvalidRequest(
                f'the reference may write "{name}", but the kernel has no array of that name.{other} '
                'Give an output one name on both sides, or if it is scratch, list the outputs in "compare".',
                fields=["compare"],
            )


def _is_blank(array: plan.Array) -> bool:
    return isinstance(array.source, plan.Empty | None)


def _warn_if_own_reference(request: VerifiedRequest, kernel: ProgramBinder, reference: ProgramBinder) -> None:
    """A variant may well be the code that all variants are compared with."""

    def work(program: ProgramBinder) -> list[object]:
        return [
            (program.artifacts[step.module].id, step.symbol, step.params)
            if isinstance(step, plan.KernelLaunch)
            else (step, isinstance(step, plan.LauncherCall) and program.artifacts[step.module].id)
            for step in program.steps
        ]

    same = (
        kernel.steps
        and work(kernel) == work(reference)
        and kernel.tree.program.globals == reference.tree.program.globals
    )
    if same and request.expect is None and not isinstance(request, TuneRequest):
        message = "the reference is the same code with the same arguments, so it shares the kernel's mistakes."
        kernel.table.inputs.warnings.append(Notice("own_reference", message))


def _compared(request: VerifiedRequest, kernel: ProgramBinder, reference: ProgramBinder) -> list[str] | None:
    return request.compare if request.compare is not None else [*reference.results, *kernel.results] or None


def _against_reference(request: VerifiedRequest, kernel: ProgramBinder, reference: ProgramBinder) -> list[plan.Check]:
    """By default, an array that only one side may write is checked too, so that no signature can excuse a kernel."""
    ours, theirs = kernel.table, reference.table
    shared = [name for name in ours.indices if name in theirs.indices]
    checks: list[plan.Check] = []
    compare = _compared(request, kernel, reference)
    for name in dict.fromkeys(shared if compare is None else compare):
        if compare is None:
            index, other = ours.indices[name], theirs.indices[name]
        elif name in ours.named and name not in ours.indices and name not in theirs.indices:
            raise Unfit(f"names {brief(name)}, which neither kernel takes. {suggest(name, shared)}").of_field("compare")
        else:
            index, other = kernel.find(name, "compare"), reference.find(name, "compare")
        tested = ours.arrays[index]
        if compare is not None or other in theirs.writable:
            _require_alike(tested, theirs.arrays[other], f'the reference\'s "{name}"')
            asked = compare is not None or index in ours.writable
            tested = replace(tested, fields=tested.fields or theirs.arrays[other].fields)
            checks += _checks(request, index, tested, other, asked=asked)
        elif name in (request.expect or ()) or kernel.sets(name):
            continue
        elif not isinstance(tested.source, plan.Packed | plan.TensorMapPlan):
            checks.append(
                plan.Check(index, tested, 0.0, 0.0, False, "advisory" if index in ours.writable else "implied")
            )
    return checks


def bind_checks(
    request: VerifiedRequest, kernel: ProgramBinder, reference: ProgramBinder | None
) -> tuple[plan.Check, ...]:
    checks: list[plan.Check] = []
    for name, value in (request.expect or {}).items():
        checks += _expectation(request, kernel, name, value)
    if reference is not None:
        checks += _against_reference(request, kernel, reference)
        if _compared(request, kernel, reference) is None:
            _refuse_uncompared_outputs(request, kernel, reference)
        _warn_if_own_reference(request, kernel, reference)
    elif request.compare is not None or request.trials > 1:
        raise InvalidRequest('"compare" and "trials" need a "reference".', fields=["compare", "trials", "reference"])
    arrays = kernel.table.arrays
    if request.expect is None and reference is None:
        if request.strict or request.tolerance is not None:
            raise InvalidRequest(
                '"strict" and "tolerance" need something to compare with: "expect" or "reference".',
                fields=["strict", "tolerance", "expect", "reference"],
            )
    elif not any(check.role == "asked" and arrays[check.array].size for check in checks):
        raise InvalidRequest(
            'nothing would be compared. Name an array that has elements in "expect" or "compare"; '
            "by default a reference is compared on the arrays that both kernels may write.",
            fields=["expect", "compare"],
        )
    if isinstance(request.tolerance, dict):
        compared = [arrays[check.array].name for check in checks if check.role == "asked"]
        for name in request.tolerance:
            if name not in compared:
                raise InvalidRequest(
                    f'"tolerance" names {brief(name)}, which is not compared. {suggest(name, compared)}'
                )
    return tuple(checks)
