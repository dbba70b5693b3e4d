"""Every supported form of instruction gives the GPU's bits, except where PTX leaves them open."""

import re

import ml_dtypes
import numpy as np
import pytest

from cpu.forms import all_cases, batches, kernel_of
from cpu.operands import FLOATS, as_floats, operands_for
from cpu.reference_gpu import assemble, needs_gpu
from launchbay.devices.cpu.instructions import matrices
from launchbay.devices.cpu.instructions.table import BUILDERS, FORMS
from launchbay.devices.cpu.site import split_opcode

CASES = all_cases()
BATCHES = list(batches(CASES))
each_batch = pytest.mark.parametrize("batch", BATCHES, ids=[batch[0].name for batch in BATCHES])


def test_the_cases_cover_the_table():
    assert len({case.name for case in CASES}) == len(CASES)
    assert {form.spelling for form in FORMS.values()} <= {case.name.split()[0] for case in CASES}
    used = set(re.findall(r"(?<![.\w])[a-z]\w+", " ".join(kernel_of(batch)[0] for batch in BATCHES)))
    # These do nothing here, or end the kernel with a fault. Calls are compared as parts of whole kernels,
    # and the tensor cores have tests of their own.
    hints = {"applypriority", "discard", "pmevent", "griddepcontrol"}
    assert BUILDERS.keys() - used == hints | {"brkpt", "trap", "call", "ret", "elect", *matrices.NAMES}


@each_batch
def test_the_forms_are_valid_and_run(batch):
    ptx, call = kernel_of(batch)
    assert assemble(ptx, "sm_90")
    assert call.on_cpu(ptx)[1].any()


def approximately_equal(case, got, expected):
    """Within the error that PTX states for an approximate instruction."""
    type, name = case.results[0], split_opcode(case.name).name
    info = ml_dtypes.finfo(FLOATS[type.removesuffix("x2")])
    operand = as_floats(operands_for(case.operands)[0], type)
    got, expected = as_floats(got, type), as_floats(expected, type)
    relative, absolute = 2 * float(info.eps), 2 * float(info.smallest_subnormal)
    if "ftz" in case.name:
        absolute = float(info.smallest_normal)
    if name in ("sin", "cos"):
        absolute = 2.0**-20.5 * np.maximum(1, np.abs(np.nan_to_num(operand, posinf=0, neginf=0)))
    elif name == "lg2":
        absolute = 2.0**-22
    elif name == "tanh":
        relative = max(relative, 2.0**-11)
    elif "ftz.f64" in case.name:
        relative = 2.0**-19
    with np.errstate(all="ignore"):
        close = np.abs(got - expected) <= absolute + relative * np.minimum(np.abs(expected), float(info.max))
    return (close | (got == expected) | (np.isnan(got) & np.isnan(expected))).all(axis=1)


def agreement(case, type, got, expected):
    same = got == expected
    if re.search(r"\.(approx|full)", case.name):
        return same | approximately_equal(case, got, expected)
    if type == "f64":
        # Which of several NaNs comes through depends on the order that the assembler gives the operands.
        rows = zip(operands_for(case.operands), case.operands, strict=True)
        nans = sum(np.isnan(row.view(np.float64)) for row, kind in rows if kind == "f64")
        several = (nans > 1) | case.name.startswith("contraction")
        same |= several & np.isnan(got.view(np.float64)) & np.isnan(expected.view(np.float64))
    return same


def differences(case, got, expected):
    for row, type in enumerate(case.results):
        wrong = np.flatnonzero(~agreement(case, type, got[row], expected[row]))
        if wrong.size:
            operands = operands_for(case.operands)
            examples = [
                f"({' '.join(f'{x:x}' for x in operands[:, i])}) cpu {got[row, i]:x} gpu {expected[row, i]:x}"
                for i in wrong[:: -(-wrong.size // 3)]
            ]
            yield f"{case.name} result {row}: {wrong.size} differ: {', '.join(examples)}"


@needs_gpu
@each_batch
def test_the_gpu_agrees(reference_gpu, batch):
    if reference_gpu.capability < 90:
        pytest.skip("needs a GPU of compute capability 9.0")
    ptx, call = kernel_of(batch)

    def on_gpu():
        results = reference_gpu.launch(ptx, call)[1]
        return [rows[: len(case.results)] for case, rows in zip(batch, results, strict=True)]

    answers = reference_gpu.ask([case.name for case in batch], on_gpu)
    results = zip(batch, call.on_cpu(ptx)[1], answers, strict=True)
    report = [
        line for case, got, expected in results if expected is not None for line in differences(case, got, expected)
    ]
    assert not report, "\n".join(report)
