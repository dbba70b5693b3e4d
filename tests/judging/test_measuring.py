"""Benchmarks, tuning, the sanitizer and the profiler."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from samples import ADD, add, one, packed

N = 1 << 20
NOISE = {"shape": [N], "random": {}}
SUM = "c[i] = a[i] + b[i]"


def judged(source=ADD, **fields):
    args = {"a": NOISE, "b": NOISE, "c": {"shape": [N]}, "n": N}
    return {"source": source, "threads": N, "args": args, "reference": {"source": ADD}} | fields


def test_a_benchmark_reports_rates_and_the_reference(gpu_server):
    reply = gpu_server.launch(**judged(benchmark={"bytes": 12 * N, "flops": N, "cache": "warm"}))
    result = reply["benchmark"]
    assert reply["verification"]["passed"] and reply["omitted"] == ["c"]
    assert (result["cache"], result["occupancy"]) == ("warm", 1) and result["min_us"] <= result["median_us"]
    assert result["bytes_per_second"] == pytest.approx(12e6 * N / result["median_us"], rel=1e-3)
    assert result["speedup"] == pytest.approx(result["reference_us"] / result["median_us"], rel=1e-3)
    assert result["share_of_peak_flops"] > 0 and result["share_of_peak_bandwidth"] > 0


@pytest.mark.parametrize("fields", [{}, {"compare": []}])
def test_a_reference_is_timed_beside_expected_values(gpu_server, fields):
    reply = gpu_server.launch(**add(expect={"c": [5, 7, 9]}, reference={}, benchmark=True, **fields))
    assert reply["verification"]["passed"] and reply["benchmark"]["reference_us"] > 0


def test_samples_start_from_the_request_and_cover_all_steps(gpu_server):
    source = '__device__ int calls; __global__ void k(int* x) { x[0] += ++calls; if (calls == 1) printf("first\\n"); }'
    reply = gpu_server.launch(source=source, threads=1, arrays={"x": [5]}, steps=[{}], repeat=2000, benchmark=True)
    assert (reply["outputs"]["x"]["data"], reply["stdout"]) == ([5 + 1000 * 2001], "first\n")


def test_a_kernel_that_works_only_while_it_is_not_timed_fails(gpu_server):
    """Arrays and variables are restored, so it keeps its mark in memory that belongs to neither."""
    source = """__global__ void k(int* x, int mark) {
        int* far = x + 20000;
        if (*far == mark) x[0] = 1;
        *far = mark;
    }"""
    request = {"source": source, "threads": 1, "expect": {"x": [1]}, "args": [[0], 12345]}
    assert [gpu_server.launch(**request)["verification"]["passed"] for _ in range(2)] == [False, True]
    assert not gpu_server.launch(**request, benchmark=True)["verification"]["passed"]


def test_a_cold_run_pays_for_writing_to_memory(gpu_server):
    """A clean cache takes in all 16 MiB of the output, and writes it to memory after the clock has stopped."""
    source = """__global__ void k(const float4* x, float4* y) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        y[i] = x[i];
    }"""
    array = {"shape": [4 * N], "dtype": "float32"}
    request = {"source": source, "threads": N, "args": [array | {"random": {}}, array], "outputs": []}
    times = [
        gpu_server.launch(**request, benchmark={"cache": cache})["benchmark"]["median_us"]
        for cache in ("cold", "clean", "warm", "cold")
    ]
    assert min(times[0], times[3]) > 1.1 * max(times[1], times[2])


def test_a_launch_that_arrives_hurries_a_running_benchmark(gpu_server):
    """These times are known to 0.2% only after about 300 samples."""
    copy = "__global__ void k(const float* x, float* y) { y[0] = x[0]; }"
    source = copy.replace("y[0]", "for (long long start = clock64(); clock64() - start < 4e6 + 3e5 * x[0];) {} y[0]")
    args = [{"shape": [1], "random": {"low": 0, "high": 1}}, [0]]
    request = {"source": source, "threads": 1, "args": args, "reference": {"source": copy}, "benchmark": True}
    gpu_server.launch(**add())

    def samples(*, beside):
        with ThreadPoolExecutor(1) as threads:
            timed = threads.submit(gpu_server.launch, **request)
            if beside:
                gpu_server.busy_worker()
                gpu_server.launch(**add())
        return timed.result()["benchmark"]["samples"]

    assert max(samples(beside=False) for _ in range(3)) > 1.5 * min(samples(beside=True) for _ in range(3))


TUNABLE = ADD.replace(
    f"if (i < n) {SUM}",
    f"""if (MODE == 2) __trap();
    if (MODE == 3) for (long long start = clock64(); clock64() - start < 20000000000;) {{}}
    if (i < n && MODE != 1) {SUM}""",
)


def test_each_variant_costs_only_itself(gpu_server):
    variants = [{"defines": {"MODE": mode}} for mode in (2, 0, "no_such_name", 1)]
    variants += [{"defines": {"MODE": 3}, "grid": 1, "block": 1}, {"block": 4096}, {"block": 32}, {"args": {"n": 5}}]
    reply = gpu_server.post("/tune", **judged(TUNABLE, defines={"MODE": 0}, variants=variants, timeout=3))
    statuses = {each["index"]: each["status"] for each in reply["variants"]}
    expected = ["kernel_fault", "ok", "compile_error", "mismatch", "timeout", "invalid_launch", "ok", "mismatch"]
    assert [statuses[index] for index in range(8)] == expected
    assert reply["best"] == reply["variants"][0] and reply["variants"][1]["status"] == "ok"
    assert all(each["settings"] == variants[each["index"]] for each in reply["variants"])
    assert all((each["benchmark"] is None) == (each["status"] != "ok") for each in reply["variants"])


def test_tuning_streams_and_takes_uploaded_inputs(gpu_server):
    a = np.random.default_rng(0).random(1000, "float32")
    request = add(args={"a": packed(a), "b": packed(a), "c": {"shape": 1000}, "n": 1000}, threads=1000)
    request |= {
        "expect": {"c": packed(a + a)},
        "variants": [{"block": 32}, {"block": 64}, {"args": {"b": {"fill": 0}}}],
    }
    reply = gpu_server.http.post("/tune", json=request, headers={"accept": "application/x-ndjson"})
    *lines, ranking = map(json.loads, reply.text.splitlines())
    assert sorted(line["status"] for line in lines) == ["mismatch", "ok", "ok"] and ranking["best"] in lines


def test_a_broken_reference_ends_the_tuning(gpu_server):
    request = judged(reference={"source": ADD.replace(SUM, "c[i + 1] = 0")}, variants=[{}, {"block": 64}])
    assert gpu_server.refused("out_of_bounds", "/tune", **request)["origin"] == "reference"


def test_a_variant_that_cannot_be_compared_costs_only_itself(gpu_server):
    idle = "__global__ void k(const float* a, const float* b, const float* c, int n) {}"
    reply = gpu_server.post("/tune", **add(reference={}, variants=[{"source": idle}, {}]))
    assert [each["status"] for each in reply["variants"]] == ["ok", "invalid_request"]
    gpu_server.refused("invalid_request", "/tune", **add(expect={"c": [5, 7]}, variants=[{}, {"block": 64}]))


def test_new_content_in_a_variant_drops_the_offset(gpu_server):
    request = add(args={"a": {"array": "padded", "offset": 1}}, arrays={"padded": [0, 1, 2, 3]})
    reply = gpu_server.post("/tune", **request, expect={"c": [5, 7, 9]}, variants=[{}, {"args": {"a": [1, 2, 3]}}])
    assert [each["status"] for each in reply["variants"]] == ["ok", "ok"]


def test_tuning_needs_a_gpu_and_something_to_compare_with(cpu_server):
    cpu_server.refused("unsupported", "/tune", **add(expect={"c": [5, 7, 9]}, variants=[{}]))
    cpu_server.refused("invalid_request", "/tune", **add(variants=[{}]))


FLAWS = {
    "memory": ("invalid_read", "x[threadIdx.x] =\nx[threadIdx.x + 1];"),
    "race": ("race", "__shared__ volatile float s[64];\ns[threadIdx.x] = 1; x[threadIdx.x] = s[63 - threadIdx.x];"),
    "sync": ("barrier", "\nif (threadIdx.x < 17) __syncwarp(0xffff); x[threadIdx.x] = 1;"),
}


@pytest.mark.parametrize("tool", FLAWS)
def test_the_sanitizer_finds_the_line(gpu_server, tool):
    kind, body = FLAWS[tool]
    request = one(body, args=[{"shape": 64, "random": {}}], threads=64, sanitize=tool)
    finding = gpu_server.refused("sanitizer_error", **request)["findings"][0]
    assert (finding["kind"], finding["line"], finding["block"]) == (kind, 2, [0, 0, 0]), finding
    assert len(finding["thread"]) == 3


def test_a_clean_launch_passes_the_sanitizer(gpu_server):
    reply = gpu_server.launch(**add(sanitize="memory", benchmark=True, expect={"c": [5, 7, 9]}))
    assert reply["verification"]["passed"] and reply["benchmark"]["median_us"] > 0


def test_a_fault_points_to_the_sanitizer(gpu_server):
    assert '"sanitize"' in gpu_server.refused("kernel_fault", **one("x[1ll << 40] = 1;", args=[[0]]))["detail"]


def test_profile(gpu_server):
    reply = gpu_server.launch(**judged(profile=True))
    profile = reply["profile"]
    assert reply["verification"]["passed"] and profile["kernel"] == "add", profile
    assert (
        profile["launch__grid_size"] == N // 256
        and 0 < profile["sm__throughput.avg.pct_of_peak_sustained_elapsed"] < 100
    )
