"""Long step lists, which a GPU runs as graphs."""

import random

import pytest

from launchbay.binding import plan
from launchbay.worker.graphs import Graph, steps_of, with_graphs

SOURCE = """
__global__ void add(unsigned* x) { *x += 7; }
__global__ void scale(unsigned* x) { *x *= 3; }
__global__ void count(unsigned* x) { ++*x; }
__global__ void fail(unsigned* x, int at) { if (*x == at) __trap(); }
"""
LAUNCH = {"source": SOURCE, "threads": 1, "arrays": {"x": [0]}}


def some_loop(chance, numbers, depth=0):
    def item():
        if depth < 2 and chance.random() < 0.3:
            return some_loop(chance, numbers, depth + 1)
        if chance.random() < 0.05:
            return plan.OperatorCall(*[next(numbers)] * len(plan.OperatorCall.__struct_fields__))
        return plan.KernelLaunch(next(numbers), 0, "k", (1, 1, 1), (1, 1, 1), 0, None, False, ())

    repeat = chance.choice([1, 2, 3, 17] + [129, 300] * (depth == 0))
    return plan.Loop(tuple(item() for _ in range(chance.choice([1, 2, 5]))), repeat)


def test_graphs_keep_every_launch_in_its_order():
    chance, with_some = random.Random(0), 0
    for _ in range(100):
        program = some_loop(chance, iter(range(1000)))
        steps = list(steps_of(with_graphs(program, lambda kernels: kernels), repeated=True))
        launched = [each for step in steps for each in (step.start if isinstance(step, Graph) else [step])]
        assert launched == list(steps_of(program, repeated=True))
        with_some += len(steps) < len(launched)
    assert with_some > 20


@pytest.mark.parametrize("repeat", [1, 52, 150])
def test_a_long_pipeline_gives_the_same_values(server, repeat):
    steps = [{"kernel": "add"}, {"steps": [{"kernel": "scale"}, {"kernel": "count"}], "repeat": 2}]
    x = 0
    for _ in range(repeat):
        x = ((x + 7) * 9 + 4) % 2**32
    assert server.output("x", **LAUNCH, steps=steps, repeat=repeat) == [x]


def test_a_fault_deep_in_a_loop_names_its_step(server):
    steps = [{"kernel": "count"}, {"kernel": "fail", "args": {"at": 400}}, {"kernel": "fail", "args": {"at": 300}}]
    assert server.refused("kernel_fault", **LAUNCH, steps=steps, repeat=500)["step"] == 2
    assert "step" not in server.refused("kernel_fault", **LAUNCH, kernel="fail", args={"at": 0}, repeat=500)


def test_a_long_pipeline_is_timed_and_verified(gpu_server):
    reply = gpu_server.launch(
        **LAUNCH, kernel="count", repeat=10_000, expect={"x": [10_000]}, benchmark={"seconds": 0.05}
    )
    assert reply["verification"]["passed"] and reply["benchmark"]["median_us"] > 0


def test_few_launches_are_left_outside_the_graphs():
    body = tuple(plan.KernelLaunch(number, 0, "k", (1, 1, 1), (1, 1, 1), 0, None, False, ()) for number in range(2))
    for repeat in range(4000, 4100):
        steps = list(steps_of(with_graphs(plan.Loop(body, repeat), list), repeated=True))
        assert steps[:2] == list(body) and sum(not isinstance(step, Graph) for step in steps) <= 20
