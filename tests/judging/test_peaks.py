"""A rate is a share of the peak of the kernel's own arithmetic, or of none."""

import base64
from pathlib import Path

import msgspec
import pytest

from launchbay.compiler import arithmetic
from launchbay.engine.peaks import add_flops_peak
from launchbay.protocol.results import Benchmark, DeviceInfo

SOURCE = Path(__file__).with_name("arithmetic.cu").read_text()
# For each kernel: its arithmetic, its number of arrays, and the operations of one thread in one round.
BUSY = {
    "multiply_add<float>": ("float32", 1, 16),
    "multiply_add<double>": ("float64", 1, 16),
    "multiply_add<__half2>": ("float16", 1, 32),
    "multiply_add<__nv_bfloat162>": ("bfloat16", 1, 32),
    "tensor_float16": ("tensor-core float16", 2, 2048),
    "tensor_bfloat16": ("tensor-core bfloat16", 2, 2048),
    "tensor_tf32": ("tensor-core tf32", 2, 1024),
    "tensor_int8": ("tensor-core int8", 2, 2048),
    "tensor_float64": ("tensor-core float64", 2, 128),
    "warp_group": ("tensor-core float16", 1, 8192),
}
MIXED = {
    "stored_as_half": {"float32"},
    "double_division": {"float64"},
    "float_sine": {"float32"},
    "double_at_the_end": {"float32"},
    "integers": set(),
}
CODE = {"source": SOURCE, "arch": "sm_90a", "kernels": [name for name in BUSY if "<" in name]}


@pytest.mark.parametrize(("listing", "read"), [("ptx", arithmetic.in_ptx), ("sass", arithmetic.in_sass)])
def test_each_kernels_arithmetic_is_found(cpu_server, listing, read):
    module = cpu_server.compile(**CODE)
    found = read(cpu_server.http.get(f"/kernels/{module['module']}/{listing}").text)
    expected = {name: {kind} for name, (kind, _, _) in BUSY.items()} | MIXED
    assert {kernel["name"]: found[kernel["symbol"]] for kernel in module["kernels"]} == expected


def test_called_functions_count_and_comments_do_not(cpu_server):
    source = """__noinline__ __device__ double square(double x) { return x * x; }
    __global__ void k(double* x) { asm volatile("// mma.sync.aligned.f16"); *x = square(*x); }"""
    text = cpu_server.http.get(f"/kernels/{cpu_server.compile(source=source)['module']}/ptx").text
    assert list(arithmetic.in_ptx(text).values()) == [{"float64"}]


@pytest.mark.parametrize(
    ("name", "capability", "kinds", "teraflops", "expected"),
    [
        ("H100", "9.0", {"tensor-core float16", "float32"}, 480, ("tensor-core float16", 0.5)),
        ("H100", "9.0", {"float64"}, 15, ("float64", 0.5)),
        ("H100", "9.0", {"float64", "float32"}, 15, ("float32", 0.25)),
        ("H100", "9.0", {"float32"}, 564, ("float32", None)),
        ("H100", "9.0", {"sparse tensor-core", "float32"}, 15, ("sparse tensor-core", None)),
        ("H100", "9.0", set(), 15, (None, None)),
        ("NVIDIA H20", "9.0", {"tensor-core float16"}, 15, ("tensor-core float16", None)),
        ("NVIDIA H200", "9.0", {"tensor-core float16"}, 96, ("tensor-core float16", 0.1)),
        ("RTX 4090", "8.9", {"tensor-core float16"}, 150, ("tensor-core float16", None)),
    ],
)
def test_the_peak_is_named_or_there_is_no_share(cpu_server, name, capability, kinds, teraflops, expected):
    (info,) = cpu_server.http.get("/devices").json()["devices"]
    info |= {"name": name, "compute_capability": capability, "peak_float32_flops": 60e12}
    timed = Benchmark(1, 1, 1, 0, 9, "cold", 1, flops_per_second=teraflops * 1e12)
    add_flops_peak(timed, frozenset(kinds), msgspec.convert(info, DeviceInfo))
    assert (timed.arithmetic, timed.share_of_peak_flops) == expected


def busy(kernel):
    _, arrays, operations = BUSY[kernel]
    threads, rounds = 132 * 4096, 512
    return {
        "kernel": kernel,
        "threads": threads,
        "block": 256,
        "args": [*[{"shape": [8192]}] * arrays, rounds],
        "outputs": [],
        "benchmark": {"flops": threads * rounds * operations, "seconds": 0.05},
    }


@pytest.mark.parametrize("kernel", BUSY)
def test_a_busy_kernel_comes_near_its_peak(gpu_server, kernel):
    timed = gpu_server.launch(**CODE, **busy(kernel))["benchmark"]
    assert timed["arithmetic"] == BUSY[kernel][0]
    assert 0.15 < timed["share_of_peak_flops"] <= 1, timed


def test_a_cubin_has_its_peak_too(gpu_server):
    cubin = gpu_server.http.get(f"/kernels/{gpu_server.compile(**CODE)['module']}/cubin").content
    timed = gpu_server.launch(binary=base64.b64encode(cubin).decode(), **busy("tensor_float16"))["benchmark"]
    assert timed["arithmetic"] == "tensor-core float16" and timed["share_of_peak_flops"] <= 1
