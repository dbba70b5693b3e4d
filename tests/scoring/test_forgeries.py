"""A candidate controls its process, and so all of its program. That must buy it no verdict and no time."""

import copy
import random

import numpy as np
import pytest

from launchbay import Client, LaunchbayError
from launchbay.recording.program import Program, whole_view
from launchbay.scoring import launches, messages
from launchbay.scoring.messages import Call, Case
from launchbay.scoring.verdicts import Verdict, verdict_of
from scoring.scoring_kit import needs_torch

FLOATS = {"dtype": "float32", "shape": [8]}


def view(name):
    return whole_view(name, "float32", [8])


def step(source, target, op="aten.exp.default", **fields):
    return {"op": op, "args": {"self": view(source)}, "results": [view(target)], **fields}


def program(steps, arrays=(), result="result"):
    return Program({"result": dict(FLOATS), **dict(arrays)}, steps, [], {}, {"result": view(result)}, [])


CASE = Case(
    "case",
    Call({"input.x": ("float32", [8])}, [view("input.x")]),
    {"input.x": FLOATS | {"random": {}}},
    reference=program([step("input.x", "result")]),
)


def test_nothing_is_off_the_clock_once_it_has_seen_an_input():
    steps = [step("w", "w", timed=False), step("input.x", "t", timed=False), step("t", "result", timed=False)]
    fields = launches.launch_fields(CASE, program(steps, {"w": FLOATS, "t": FLOATS}))
    assert [each["timed"] for each in fields["steps"]] == [False, True, True]


def test_a_result_that_nothing_writes_is_a_mismatch():
    with pytest.raises(Verdict, match="nothing writes its result"):
        launches.launch_fields(CASE, program([]))


@pytest.mark.parametrize(
    "forged",
    [
        program([step("input.x", "result")], {"input.x": FLOATS}),
        program([step("w", "result")], {"w": FLOATS | {"buffer": "0" * 32}}),
        program([step("w", "result")], {"w": FLOATS | {"random": {"seed": 1}}}),
        program([{"source": "", "args": [{"part": "#0"}]}]),
        program([{"module": "0" * 32}]),
        program([{"steps": [step("input.x", "result", timed=False)]}]),
        program([step("input.x", "input.compared.0")], result="input.compared.0"),
    ],
    ids=["inputs", "buffer", "seed", "upload", "module", "nested", "compared"],
)
def test_what_no_recording_gives_is_refused(forged):
    with pytest.raises(Verdict, match="no recording gives"):
        launches.launch_fields(CASE, forged)


@needs_torch
@pytest.mark.filterwarnings("ignore:own_reference")
def test_names_and_dtypes_change_nothing_for_the_reference(cpu_server):
    def passes(candidate):
        try:
            return bool(gpu.launch(**launches.launch_fields(CASE, candidate)))
        except LaunchbayError as error:
            assert error.origin == "kernel"
            return False

    with Client(cpu_server.url) as gpu:
        assert passes(program([step("input.x", "result")]))
        assert passes(program([step("input.x", "t")], {"t": FLOATS}, result="t"))
        assert not passes(program([], result="input.x"))
        coarse = step("input.x", "result") | {"results": [whole_view("result", "bfloat16", [8])]}
        assert not passes(program([coarse], {"result": {"dtype": "bfloat16", "shape": [8]}}))


@needs_torch
def test_a_damaged_report_ends_in_a_verdict(cpu_server):
    chance, odd = random.Random(1), [None, 1, "x", [], {}, [{}], {"array": []}, np.ones(2), b"", True]
    honest = program([step("w", "w", timed=False), step("input.x", "result")], {"w": np.ones(8, "float32")})
    honest.steps.insert(
        1, {"source": "__global__ void k(float* w) {}", "grid": [1], "block": 1, "args": [{"array": "w"}]}
    )
    gpu = Client(cpu_server.url)
    data, outcomes = messages.encode(messages.Recorded([honest])), set()
    for _ in range(400):
        damaged = copy.deepcopy(honest)
        node = chance.choice([damaged.arrays, damaged.steps, damaged.results])
        while isinstance(
            node[key := chance.choice(list(node) if isinstance(node, dict) else range(len(node)))], dict | list
        ):
            if chance.random() < 0.4:
                break
            node = node[key]
        node[key] = chance.choice(odd)
        flipped = bytearray(data)
        flipped[chance.randrange(len(data))] = chance.randrange(256)
        for sent in (messages.encode(messages.Recorded([damaged])), flipped):
            try:
                report = messages.decode(sent, messages.Report)
            except ValueError:
                continue
            try:
                outcomes |= {bool(gpu.launch(**launches.launch_fields(CASE, each))) for each in report.programs}
            except LaunchbayError as error:
                outcomes.add(verdict_of(error).status)
            except Verdict as verdict:
                outcomes.add(verdict.status)
    gpu.close()
    assert {True, "python_error", "invalid_request"} <= outcomes and "not_scored" not in outcomes


@needs_torch
def test_operators_time_is_told_from_kernels_time(gpu_server):
    size = [1 << 24]
    whole = whole_view("x", "float32", size)
    operator = {"op": "aten.exp.default", "args": {"self": whole}, "results": [whole_view("y", "float32", size)]}
    source = "__global__ void spin(long long n) { for (long long start = clock64(); clock64() - start < n;) {} }"
    kernel = {"source": source, "threads": 1, "args": [400_000]}

    def measured(*steps):
        arrays = {name: {"dtype": "float32", "shape": size} for name in "xy"}
        return gpu_server.launch(steps=steps, arrays=arrays, benchmark=True, outputs=[])["benchmark"]

    alone, mixed = measured(operator), measured(kernel, operator, kernel)
    assert alone["operator_us"] == alone["median_us"] and "operator_us" not in measured(kernel)
    assert mixed["operator_us"] == pytest.approx(alone["median_us"], rel=0.3)
    assert mixed["operator_us"] < mixed["median_us"] / 3
