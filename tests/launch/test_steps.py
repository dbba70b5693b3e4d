"""Several kernels in one launch."""

import pytest

SOURCE = """__device__ int calls;
template <int N> __global__ void add(int* x) { x[threadIdx.x] += N; calls++; }
__global__ void twice(int* x) { x[threadIdx.x] *= 2; }
__global__ void put(int* x, long long i) { x[i] = 1; }"""


def test_steps_nest_repeat_and_share_variables(server):
    steps = [{"kernel": "add<1>"}, {"steps": [{"kernel": "twice"}, {"kernel": "add<3>"}], "repeat": 2}]
    reply = server.launch(source=SOURCE, threads=1, arrays={"x": [0]}, steps=steps, repeat=2, outputs=["x", "calls"])
    assert (reply["outputs"]["x"]["data"], reply["outputs"]["calls"]["data"]) == ([65], 6)


def test_a_step_may_bring_its_own_code(server):
    own = {"source": "__global__ void negate(int* y) { y[0] = -y[0]; }", "args": [{"array": "x"}]}
    assert server.output("x", source=SOURCE, threads=1, arrays={"x": [4]}, steps=[{"kernel": "twice"}, own]) == [-8]


def test_a_variable_that_two_modules_declare_cannot_be_read(server):
    source = "__device__ int total; __global__ void k() { total += N; }"
    steps = [{"defines": {"N": 1}}, {"defines": {"N": 2}}]
    refusal = server.refused("invalid_request", source=source, threads=1, steps=steps, outputs=["total"])
    assert "each have their own" in refusal["detail"]


def test_inline_arrays_of_one_name_stay_apart(server):
    steps = [{"kernel": "twice", "args": [[1]]}, {"kernel": "twice", "args": [[5]]}]
    outputs = server.launch(source=SOURCE, threads=1, steps=steps)["outputs"]
    assert {name: output["data"] for name, output in outputs.items()} == {"x": [2], "steps[1].x": [10]}


@pytest.mark.parametrize(
    ("code", "step"),
    [
        ("out_of_bounds", {"kernel": "put", "args": {"i": 1}}),
        ("kernel_fault", {"kernel": "put", "args": {"i": 1 << 44}}),
        ("argument_mismatch", {"kernel": "put"}),
        ("unknown_kernel", {"kernel": "missing"}),
        ("compile_error", {"source": "nonsense"}),
        ("invalid_launch", {"kernel": "twice", "block": 2048}),
    ],
)
def test_an_error_names_its_step(server, code, step):
    steps = [{"kernel": "twice"}, step, {"kernel": "twice"}]
    problem = server.refused(code, source=SOURCE, threads=1, arrays={"x": [1]}, steps=steps)
    assert (problem["origin"], problem["step"]) == ("kernel", 1)


def test_a_timeout_names_its_step(server):
    slow = "__global__ void slow(unsigned* x) { for (int i = 0; i < 1 << 28; i++) *(volatile unsigned*)x += i; }"
    steps = [{"source": "__global__ void quick() {}"}, {"source": slow, "args": [[0]]}]
    assert server.refused("timeout", threads=1, steps=steps, timeout=0.5)["step"] == 1
