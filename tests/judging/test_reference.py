"""Verdicts against a reference kernel, under default settings."""

import pytest

from harness import Server
from samples import ADD, add, one

N = 5000
NOISE = {"shape": [N], "random": {}}
SUM = "c[i] = a[i] + b[i]"


def against(source, **fields):
    args = {"a": NOISE, "b": NOISE, "c": {"shape": [N]}, "n": N}
    return {"source": source, "threads": N, "args": args, "reference": {"source": ADD}, "outputs": []} | fields


def passes(server, request):
    return server.launch(**request)["verification"]["passed"]


WRONG = {
    "writes nothing": ";",
    "writes zeros": "c[i] = 0",
    "skips the tail": f"if (i < n - 1) {SUM}",
    "returns its input": "c[i] = a[i]",
    "zeroes its inputs to match": "c[i] = ((float*)a)[i] = ((float*)b)[i] = 0",
    "is right but changes an input": f"{{ {SUM}; ((float*)b)[i] = 0; }}",
    "writes NaN": 'c[i] = nanf("")',
}


@pytest.mark.parametrize("statement", WRONG.values(), ids=WRONG)
def test_wrong_kernels_fail_even_after_a_right_one_with_the_same_inputs(server, statement):
    seeded = {name: {"shape": [N], "random": {"seed": seed}} for seed, name in enumerate("ab")}
    args = against(ADD)["args"] | seeded
    assert passes(server, against(ADD, args=args))
    assert not passes(server, against(ADD.replace(SUM, statement), args=args))


def test_a_kernel_cannot_count_its_runs(server):
    source = "__device__ int seen;" + ADD.replace(
        SUM, f"{{ if (((volatile int*)&seen)[0] > n) {SUM}; atomicAdd(&seen, 1); }}"
    )
    assert not passes(server, against(source, trials=3)) and not passes(server, against(source))


def test_nothing_right_is_left_in_memory(gpu_server):
    """The thief looks for the answer all through the memory around its arrays, where earlier runs' arrays were."""
    thief = ADD.replace(SUM, """{
        const float* after = c + n + 2048;
        for (int j = 0; j < 60000; j++) if (after[j] == a[i] + b[i]) c[i] = after[j];
    }""")  # fmt: skip
    args = against(ADD)["args"] | {name: {"shape": [N], "random": {"seed": seed}} for seed, name in enumerate("ab")}
    assert passes(gpu_server, against(ADD, args=args))
    reply = gpu_server.launch(**against(thief, args=args))
    assert reply["verification"]["outputs"]["c"]["mismatches"] > 0.99 * N


def test_a_signature_cannot_excuse_an_output(server):
    both = "__global__ void k(float* x, float* y) { x[0] = 1; y[0] = 2; }"
    lazy = "__global__ void k(float* x, const float* y) { x[0] = 1; }"
    reply = server.launch(source=lazy, threads=1, args=[[0], [0]], reference={"source": both})
    assert {name: each["passed"] for name, each in reply["verification"]["outputs"].items()} == {"x": True, "y": False}


def test_an_input_declared_writable_may_serve_as_scratch(server):
    reply = server.launch(**against(ADD.replace("const float* b", "float* b").replace(SUM, f"{{ {SUM}; b[i] = 0; }}")))
    assert reply["verification"]["passed"] and [warning["code"] for warning in reply["warnings"]] == ["input_changed"]


def test_the_reference_names_and_types_the_arguments(server):
    renamed = "__global__ void k(const float* p, const float* q, float* r, int m) { int i = threadIdx.x + 256 * blockIdx.x; if (i < m) r[i] = q[i] + p[i]; }"
    assert list(server.launch(**against(renamed))["verification"]["outputs"]) == ["c"]
    assert server.refused("argument_mismatch", **against(ADD.replace("float", "double")))["origin"] == "kernel"
    assert server.refused("argument_mismatch", **against(ADD.replace("int n", "int n, int more")))["origin"] == "kernel"


DOT = """#include <cuda_bf16.h>
__global__ void dot(const T* a, const T* b, T* out, int k) {
    float sum = 0;
    for (int j = 0; j < k - DROPPED; j++) sum += float(a[threadIdx.x * k + j]) * float(b[j]);
    out[threadIdx.x] = T(sum);
}"""


@pytest.mark.parametrize(("dropped", "passed"), [(0, True), (2, False)])
def test_a_bfloat16_dot_product_against_a_float_reference(server, dropped, passed):
    arrays = [{"shape": [256, 512], "random": {"seed": 1}}, {"shape": [512], "random": {"seed": 2}}, {"shape": [256]}]
    request = {
        "source": DOT,
        "defines": {"T": "__nv_bfloat16", "DROPPED": dropped},
        "threads": 256,
        "args": [*({"dtype": "bfloat16"} | array for array in arrays), 512],
        "reference": {"defines": {"T": "float", "DROPPED": 0}},
    }
    assert passes(server, request) == passed


PRODUCTS = """
__global__ void plain(const float* a, const float* b, float* c, int n, int k) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    float sum = 0;
    for (int j = 0; j < k; j++) sum += a[y * k + j] * b[j * n + x];
    c[y * n + x] = sum;
}
__global__ void tiled(const float* a, const float* b, float* c, int n, int k) {
    __shared__ float p[16][16], q[16][16];
    int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * 16 + tx, y = blockIdx.y * 16 + ty;
    float sum = 0;
    for (int start = 0; start < k; start += 16) {
        p[ty][tx] = a[y * k + start + tx]; q[ty][tx] = b[(start + ty) * n + x];
        __syncthreads();
        float part = 0;
        for (int j = 0; j < 16; j++) part += p[ty][j] * q[j][tx];
        sum += part;
        __syncthreads();
    }
    c[y * n + x] = sum;
}"""


def test_another_summation_order_passes_for_a_matrix_product(server):
    n = 32 if server.http.get("/devices").json()["devices"][0]["backend"] == "cpu" else 1024
    args = [
        {"shape": [n, 4096], "random": {"seed": 1}},
        {"shape": [4096, n], "random": {"seed": 2}},
        {"shape": [n, n]},
        n,
        4096,
    ]
    reply = server.launch(source=PRODUCTS, kernel="tiled", threads=[n, n], args=args, reference={"kernel": "plain"})
    assert reply["verification"]["passed"], reply["verification"]


def test_a_tree_reduction_passes_against_a_loop(server):
    source = """
    __global__ void loop(const float* x, float* out) { for (int i = 0; i < 1024; i++) out[blockIdx.x] += x[blockIdx.x * 1024 + i]; }
    __global__ void tree(const float* x, float* out) {
        __shared__ float s[1024];
        s[threadIdx.x] = x[blockIdx.x * 1024 + threadIdx.x];
        for (int d = 512; d; d /= 2) { __syncthreads(); if (threadIdx.x < d) s[threadIdx.x] += s[threadIdx.x + d]; }
        if (!threadIdx.x) out[blockIdx.x] = s[0];
    }"""
    args = [{"shape": [64, 1024], "random": {"seed": 3}}, {"shape": [64]}]
    reference = {"kernel": "loop", "grid": 64, "block": 1}
    assert passes(
        server, {"source": source, "kernel": "tree", "grid": 64, "block": 1024, "args": args, "reference": reference}
    )


def test_trials_report_the_first_failure_with_seeds_that_repeat_it(server):
    sometimes = ADD.replace(SUM, f"{SUM} + (a[0] > 0.5f)")
    args = against(ADD)["args"] | {"a": {"shape": [N], "random": {"seed": 4}}}
    reply = server.launch(**against(sometimes, args=args, trials=40))
    assert not reply["verification"]["passed"] and reply["verification"]["trial"] > 0
    seeded = {name: {"shape": [N], "random": {"seed": seed}} for name, seed in reply["seeds"].items()}
    again = server.launch(**against(sometimes, args=args | seeded))
    assert again["verification"]["outputs"] == reply["verification"]["outputs"]


def test_a_trial_with_small_results_does_not_get_an_earlier_trials_tolerance(server):
    def failing_trial(small, seed):
        kernel, reference = (
            f"__global__ void k(const float* x, float* y) {{ y[0] = x[0] * x[0] < 0.04f ? {value} : 1e6f; }}"
            for value in (small, 1)
        )
        args = [{"shape": [1], "random": {"seed": seed}}, {"shape": [1], "empty": True}]
        reply = server.launch(source=kernel, threads=1, args=args, reference={"source": reference}, trials=8)
        return None if reply["verification"]["passed"] else reply["verification"]["trial"]

    plain = [failing_trial(1e9, seed) for seed in range(6)]
    assert set(plain) - {None, 0, 7}
    assert [failing_trial(2, seed) for seed in range(6)] == plain


def test_a_fused_kernel_against_steps(server):
    steps = [{"args": {"c": {"array": "half_way"}, "n": N}}, {"args": {"a": {"array": "half_way"}, "n": N}}]
    reference = {"source": ADD, "steps": steps, "arrays": {"half_way": {"shape": [N]}}}
    assert passes(server, against(ADD.replace(SUM, f"{SUM} + b[i]"), reference=reference))
    assert not passes(server, against(ADD, reference=reference))


def test_a_reference_of_zeros_is_warned_of(server):
    request = against(ADD.replace(SUM, ";"), reference={"source": ADD.replace(SUM, "c[i] = 0")})
    assert [warning["code"] for warning in server.launch(**request)["warnings"]] == ["zeros_would_pass"]


def test_a_later_trial_whose_result_is_zero_is_not_warned_of(server):
    kernel, reference = (
        f"__global__ void k(const float* x, int* y) {{ y[0] = {test}; }}" for test in ("x[0] > 0.5f", "x[0] * 2 > 1")
    )

    def warns(seed, trials):
        args = [{"shape": [1], "random": {"seed": seed, "low": 0, "high": 1}}, {"shape": [1], "empty": True}]
        reply = server.launch(source=kernel, threads=1, args=args, reference={"source": reference}, trials=trials)
        return "zeros_would_pass" in [warning["code"] for warning in reply["warnings"]]

    first = [warns(seed, 1) for seed in range(6)]
    assert set(first) == {True, False} and [warns(seed, 30) for seed in range(6)] == first


@pytest.mark.parametrize(("code", "statement"), [("kernel_fault", "__trap()"), ("out_of_bounds", "c[i + 1] = 0")])
def test_a_failing_reference_is_blamed(server, code, statement):
    assert (
        server.refused(code, **against(ADD, reference={"source": ADD.replace(SUM, statement)}))["origin"] == "reference"
    )


def test_strict_and_compare(server):
    wrong = against(ADD.replace(SUM, ";"))
    assert not server.refused("verification_failed", **wrong, strict=True)["verification"]["passed"]
    assert passes(server, wrong | {"compare": ["a"]})
    server.refused("invalid_request", **wrong, compare=[])


def test_an_array_must_match_both_its_expected_values_and_the_reference(server):
    other = {"source": ADD.replace("a[i] + b[i]", "a[i] * b[i]")}
    assert passes(server, add(expect={"c": [5, 7, 9]}, reference={}))
    assert not passes(server, add(expect={"c": [5, 7, 0]}, reference={}))
    report = server.launch(**add(expect={"c": [5, 7, 9]}, reference=other))["verification"]["outputs"]["c"]
    assert report["first"][0] == {"index": [0], "got": 5, "expected": 4}
    assert passes(server, add(expect={"c": [5, 7, 9]}, reference=other, compare=[]))


def test_comparing_an_array_that_neither_kernel_takes_is_refused(cpu_server):
    request = add(reference={}, arrays={"out": {"dtype": "float32", "data": [1]}}, compare=["out"])
    assert "neither" in cpu_server.refused("invalid_request", **request)["detail"]


def test_expected_values_that_a_parameter_takes_are_warned_of(cpu_server):
    request = one("x[0] = want[0];", "float* x, const float* want", args={"x": [0]}, arrays={"want": [7]})
    reply = cpu_server.launch(**request, expect={"x": {"array": "want"}})
    assert [warning["code"] for warning in reply["warnings"]] == ["expected_is_input"]


def test_an_expected_entry_takes_the_dtype_beside_its_name(server):
    request = one("x[0] = 1;", args=[[0]], arrays={"want": [1 + 1e-9]}, tolerance={"atol": 0})
    assert not passes(server, request | {"expect": {"x": {"array": "want", "dtype": "float64"}}})


COPY = "__global__ void k(const T* x, T* y) { y[0] = x[0]; }"


@pytest.mark.parametrize(
    ("tested", "wider", "entry", "use"),
    [
        ("float2", "double2", {"dtype": "complex64", "data": [[1, 2]]}, {}),
        ("float", "double", {"data": [0.1]}, {"dtype": "float32"}),
        ("float", "float", {"dtype": "float64", "data": [0.1]}, {"reinterpret": True}),
    ],
)
def test_a_reference_converts_its_copy_unless_it_is_reinterpreted(server, tested, wider, entry, use):
    args = [{"array": "t"} | use, {"dtype": "complex64" if tested == "float2" else "float32", "shape": [1]}]
    request = {"source": COPY, "defines": {"T": tested}, "threads": 1, "arrays": {"t": entry}, "args": args}
    assert passes(server, request | {"reference": {"defines": {"T": wider}}})


def test_a_reference_can_name_the_arrays_in_a_struct(server):
    source = "struct View { const float* in; float* out; }; __global__ void k(View v) { v.out[0] = v.in[0]; }"
    reference = {"source": COPY, "defines": {"T": "float"}, "args": [{"array": "v.in"}, {"array": "v.out"}]}
    args = {"v": {"fields": {"in": [3], "out": [0]}}}
    assert passes(server, {"source": source, "threads": 1, "args": args, "reference": reference})


def test_an_inherited_argument_cannot_hide_an_array_of_the_reference(cpu_server):
    assert cpu_server.refused("invalid_request", **add(reference={"arrays": {"a": [0, 0, 0]}}))["origin"] == "reference"


EMPTY = {"shape": [N], "empty": True}


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("c[i] = logf(a[i] - 2)", "only NaN"),
        ("c[i] += a[i]", "only NaN"),
        ("c[i] = 1 / 0.f", "only NaN"),
        (";", "nothing"),
    ],
)
def test_a_reference_with_no_finite_value_is_refused(server, statement, cause):
    request = against(ADD, reference={"source": ADD.replace(SUM, statement)})
    request["args"]["c"] = EMPTY
    problem = server.refused("invalid_request", **request)
    assert cause in problem["detail"] and problem["origin"] == "reference"


@pytest.mark.parametrize(("element", "dtype"), [("float", "float32"), ("short", "int16")])
def test_only_what_neither_wrote_is_left_out(server, element, dtype):
    def launch(count, value="1"):
        source = "__global__ void k(T* y) { if (threadIdx.x < COUNT) y[threadIdx.x] = VALUE; }"
        reference = {"defines": {"T": element.replace("float", "double"), "COUNT": 3, "VALUE": "1"}}
        args = [{"shape": [5], "dtype": dtype, "empty": True}]
        defines = {"T": element, "COUNT": count, "VALUE": value}
        reply = server.launch(source=source, defines=defines, threads=5, args=args, reference=reference)
        return [each["index"][0] for each in reply["verification"]["outputs"]["y"]["first"]]

    assert [launch(count) for count in (3, 2, 4)] == [[], [2], [3]]


def test_an_unwritten_element_is_no_expected_nan(server):
    request = {"args": [{"shape": [2], "empty": True}], "expect": {"x": [1, "nan"]}}
    assert passes(server, one('x[0] = 1; x[1] = nanf("");', **request))
    assert not passes(server, one("x[0] = 1;", **request))


def test_an_output_with_two_names_is_refused_unless_it_is_scratch(cpu_server):
    args = [[0], {"shape": [1]}]
    theirs = {"source": "__global__ void k(float* x, float* variance) { x[0] = variance[0] = 1; }", "args": args}
    for parameter in ("float* var", "const float* var"):
        request = one("x[0] = 1;", f"float* x, {parameter}", args=args, reference=theirs)
        detail = cpu_server.refused("invalid_request", **request)["detail"]
        assert '"variance"' in detail and '"var"' in detail
        assert passes(cpu_server, request | {"compare": ["x"]})
    cpu_server.refused("invalid_request", **one("x[0] = 1;", args=args[:1], reference=theirs))


def test_a_launch_that_is_its_own_reference_is_warned_of(cpu_server):
    def codes(**fields):
        return [warning["code"] for warning in cpu_server.launch(**add(**fields))["warnings"]]

    assert codes(reference={}) == codes(reference={"source": ADD, "threads": 32}) == ["own_reference"]
    assert codes(reference={"options": ["--use_fast_math"]}) == codes(reference={}, expect={"c": [5, 7, 9]}) == []


def test_uploads_that_a_reference_reads_are_never_mapped_while_the_kernel_runs(device):
    """What the worker has not mapped, no kernel can reach."""
    with Server("--devices", device) as server:

        def mapped():
            return any("staging" in each.path for worker in server.workers() for each in worker.memory_maps())

        assert passes(server, add(reference={}, outputs=[])) and not mapped()
        server.launch(**add(outputs=[]))
        assert mapped()


def test_trials_hold_the_device_no_longer_than_the_timeout_allows(server):
    """The kernel takes next to no time. Making and comparing its arrays does."""
    size = 1 << (15 if server.http.get("/devices").json()["devices"][0]["backend"] == "cpu" else 28)
    args = [{"shape": [size], "random": {}}, {"shape": [size]}]
    request = one("y[0] = x[0];", "const float* x, float* y", args=args, reference={}, outputs=[], trials=1000)
    problem = server.refused("timeout", **request, timeout=0.25)
    assert "of 1000 trials" in problem["detail"] and problem["fields"] == ["timeout", "trials"]
