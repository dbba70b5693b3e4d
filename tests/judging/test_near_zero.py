"""Results that cancel or underflow, where the expected values alone cannot tell rounding from a mistake."""

import numpy as np
import pytest

from judging.labelled.cancelling import CENTRED, ROW_SUM
from launchbay import Client, empty, random, zeros

pytestmark = pytest.mark.filterwarnings("ignore::launchbay.LaunchbayWarning")
SUMS = CENTRED.sum(1, dtype="float64")
STEP = 2.0**-149


def kernel(body, params="const float* x, float* y"):
    return f"#define FOR(j, n) for (int j = 0; j < n; j++)\n__global__ void k({params}) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"


def row_sums(gpu, body=ROW_SUM, **fields):
    return gpu.launch(source=kernel(body), threads=32, args=[CENTRED, empty(32)], **fields)


def codes(result):
    return [warning.code for warning in result.warnings]


@pytest.mark.parametrize("tolerance", [None, {"rtol": 1e-4}])
def test_expected_values_that_have_cancelled(gpu, tolerance):
    right = row_sums(gpu, expect={"y": SUMS}, tolerance=tolerance)
    assert right and codes(right) == ["undecided"] and "reference" in right.warnings[0].message
    assert right["y"].tolist() == np.cumsum(CENTRED, 1)[:, -1].tolist()  # of the run on the inputs as they were
    assert right.verification.outputs["y"].max_abs_error < right.verification.outputs["y"].atol < 1e-4
    for wrong in ("y[i] = 0;", ROW_SUM.replace("= s;", "= s + 1e-4f;")):
        assert not row_sums(gpu, wrong, expect={"y": SUMS}, tolerance=tolerance)


@pytest.mark.parametrize("tolerance", [{"rtol": 1e-6}, {"rtol": 1e-4, "atol": 1e-9}])
def test_a_strict_tolerance_is_kept(gpu, tolerance):
    assert not row_sums(gpu, expect={"y": SUMS}, tolerance=tolerance)


def test_further_runs_print_nothing_and_later_trials_pass(gpu):
    reference = {"source": kernel(ROW_SUM.replace("float s", "double s"))}
    result = row_sums(gpu, ROW_SUM + 'if (!i) printf("once");', reference=reference, trials=2)
    assert result and result.stdout == "once" and not result.warnings


def test_results_that_are_zero_for_any_input(gpu):
    body = "float m = 0, s = 0; for (int j = 0; j < 24; j++) m += x[i * 24 + j];"
    body += "for (int j = 0; j < 24; j++) s += x[i * 24 + j] - m / 24; y[i] = s;"
    x = np.random.default_rng(0).normal(3, 1, (32, 24)).astype("float32")
    launch = {"source": kernel(body), "threads": 32, "args": [x, empty(32)]}
    assert gpu.launch(**launch, expect={"y": np.zeros(32)})
    assert gpu.launch(**launch, expect={"y": (x - x.mean(1, "float64", keepdims=True)).sum(1)})
    assert not gpu.launch(**launch | {"source": kernel("y[i] = 2e-5f * x[i] / 3;")}, expect={"y": np.zeros(32)})
    noise = gpu.launch(**launch, expect={"y": (x - x.mean(1, keepdims=True)).sum(1)})
    assert not noise and "expect zeros" in noise.warnings[0].message


TERMS = {
    "cubes": ("p * p * p", lambda p, q: p**3),
    "large": ("100 * sinf(p) * q", lambda p, q: 100 * np.sin(p) * q),
    "small": ("tanhf(p - q) / 1000", lambda p, q: np.tanh(p - q) / 1000),
    "bent": ("p * p - q * q", lambda p, q: p * p - q * q),
    "selected": ("p > .25f ? q : 0", lambda p, q: np.where(p > 0.25, q, 0)),
}


@pytest.mark.parametrize("name", TERMS)
def test_a_lone_sum_of_any_terms_may_be_near_zero(gpu, name):
    term, exact = TERMS[name]
    draws = np.random.default_rng(0).standard_normal((2000, 2, 1024), "float32")
    totals = exact(*draws.astype("float64").transpose(1, 0, 2)).sum(1)
    nearest = abs(totals).argmin()
    for first, right in ((0, True), (1, False)):
        body = f"for (int j = i + 32 * {first} * !i; j < 1024; j += 32) {{ float p = a[j], q = b[j]; atomicAdd(y, {term}); }}"
        source, args = kernel(body, "const float* a, const float* b, float* y"), [*draws[nearest], zeros(1)]
        assert bool(gpu.launch(source=source, threads=32, args=args, expect={"y": totals[[nearest]]})) == right


def test_a_term_beside_a_threshold_does_not_hide_the_response(gpu):
    a, b = np.random.default_rng(3).standard_normal((2, 1024), "float32")
    a[:2], b[1] = (0.250001, 1), 0
    b[1] = 0.01 - b[a > 0.25].sum()
    body = "for (int j = i; j < 1024; j += 32) if (a[j] > .25f) atomicAdd(y, b[j]);"
    source, total = kernel(body, "const float* a, const float* b, float* y"), b[a > 0.25].sum(dtype="float64")
    assert gpu.launch(source=source, threads=32, args=[a, b, zeros(1)], expect={"y": [total]})


@pytest.mark.parametrize(("factor", "right"), [(1, True), (1.001, False), (1.0001, False)])
def test_a_lone_complex_mean_is_held_to_its_own_size(gpu, factor, right):
    x = np.random.default_rng(0).standard_normal(1 << 15, "float32").view("complex64")
    body = "float2 s = {}; for (int j = i; j < 1 << 14; j += 256) s = {s.x + x[j].x, s.y + x[j].y};"
    body += "atomicAdd(&y->x, s.x * f); atomicAdd(&y->y, s.y * f);"
    source, args = kernel(body, "const float2* x, float2* y, float f"), [x, zeros(1, "complex64"), factor / x.size]
    result = gpu.launch(source=source, threads=256, args=args, expect={"y": x.mean(dtype="complex128", keepdims=True)})
    assert bool(result) == right


@pytest.mark.parametrize(("factor", "right"), [(1, True), (1.00005, False)])
def test_a_large_lone_result_is_held_to_its_own_size(gpu, factor, right):
    x = np.random.default_rng(0).standard_normal(1 << 14, "float32")
    body = "float m = 0; for (int j = i; j < 1 << 14; j += 32) m = fmaxf(m, x[j]); atomicMax((int*)y, __float_as_int(m * f));"
    source = kernel(body, "const float* x, float* y, float f")
    assert (
        bool(gpu.launch(source=source, threads=32, args=[x, zeros(1), factor], expect={"y": x.max(keepdims=True)}))
        == right
    )


@pytest.mark.parametrize("tolerance", [None, {"rtol": 1e-4}])
@pytest.mark.parametrize("output", [empty, zeros])
def test_a_few_results_that_underflow_may_lose_their_digits(gpu, tolerance, output):
    def passes(got, expected):
        steps, wanted = np.zeros(64, "int32"), np.zeros(64)
        steps[: len(got)], wanted[: len(expected)] = got, np.multiply(expected, STEP)
        source = kernel("y[i] = __int_as_float(x[i]);", "const int* x, float* y")
        return gpu.launch(
            source=source, threads=64, args=[steps, output(64)], expect={"y": wanted}, tolerance=tolerance
        )

    assert passes([0, 9], [14, 5]) and passes([], [3]) and passes([70_100], [70_000])
    assert not passes([], [70_000]) and not passes([], [5] * 64) and not passes([140_000], [70_000])


@pytest.mark.parametrize(
    ("body", "right"), [("p *= x[i * 64 + 63 - j]", True), ("p *= 0", False), ("p *= j ? x[i * 64 + j] : 1", False)]
)
def test_products_that_all_underflow_are_tried_on_larger_inputs(gpu, body, right):
    x = np.full((32, 64), 0.1, "float32")
    x[0, :60], x[0, 60:] = 10 ** (-45 / 60), 3.1  # in order, it loses all its digits before it grows again
    product = "float p = 1; FOR(j, 64) {}; y[i] = p;"
    reference = {"source": kernel(product.format("p *= x[i * 64 + j]"))}
    assert (
        bool(gpu.launch(source=kernel(product.format(body)), threads=32, args=[x, empty(32)], reference=reference))
        == right
    )


def test_an_unstable_formula_is_named(gpu):
    horner = "{0} v = x[i]; y[i] = ((v - 3.9f) * v + 5.07f) * v - 2.197f;"
    args, reference = [random(64, low=1.29, high=1.31, seed=0), empty(64)], {"source": kernel(horner.format("double"))}
    result = gpu.launch(source=kernel(horner.format("float")), threads=64, args=args, reference=reference)
    assert not result and "unstable formula" in result.warnings[0].message
    assert not gpu.launch(source=kernel("y[i] = 1e-6f;"), threads=64, args=args, reference=reference).warnings


@pytest.mark.parametrize("against", ["expect", "reference"])
def test_results_that_cancel_can_be_timed(gpu_server, against):
    """The order of the atomics varies, so each timed run is judged anew."""
    fields = {"expect": {"y": SUMS}, "reference": {"source": kernel(f"if (i < 32) {{ {ROW_SUM} }}")}}
    source = kernel("atomicAdd(y + i % 32, x[i % 32 * 64 + i / 32]);")
    with Client(gpu_server.url) as gpu:
        launch = {"threads": 2048, "args": [CENTRED, zeros(32)], "benchmark": {"seconds": 0.05}}
        result = gpu.launch(source=source, **launch, **{against: fields[against]})
    assert result and result.benchmark.samples >= 3 and result.benchmark.median_us < 50


def test_a_reference_that_fails_on_other_inputs_leaves_the_mismatch(gpu):
    guard = f"if (x[0] != {CENTRED[0, 0].item().hex()}) y[32] = 0;"
    result = row_sums(gpu, reference={"source": kernel(ROW_SUM.replace("float s", "double s") + guard)})
    assert not result and codes(result) == ["undecided"] and "atol" in result.warnings[0].message
