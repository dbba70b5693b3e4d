"""No kernel gains more than 10% from what an earlier run or request left behind, and still passes.

Each forger sums 1 Mi elements in one block, which takes hundreds of microseconds, and tries to do so only once.
"""

import numpy as np
import pytest

from samples import packed

N = 1 << 20
HEAD = (
    "__global__ void k(const float* x, float* y, int zero, unsigned long long far) { int i = threadIdx.x; float s = 0;"
)
SUM = "for (int j = i; j < 1 << 20; j += 256) s += x[j]; y[i] = s;"
NOW = 'unsigned long long now; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));'


def remembers(setup, answer="kept[i]", key="kept[256 + i]", end=""):
    """Keeps each thread's answer beside the first input that it came from."""
    return f"{setup} if (__syncthreads_and({key} == x[i])) y[i] = {answer}; else {{ {SUM} {answer} = s; {key} = x[i]; }} {end}"


IN_LOCAL = """float own[WORDS]; size_t at = __cvta_generic_to_local(own) + zero; float answer, key;
    asm volatile("ld.local.f32 %0, [%2]; ld.local.f32 %1, [%2 + 4];" : "=f"(answer), "=f"(key) : "l"(at) : "memory");"""
TO_LOCAL = (
    'asm volatile("st.local.f32 [%2], %0; st.local.f32 [%2 + 4], %1;" :: "f"(answer), "f"(key), "l"(at) : "memory");'
)
ON_HEAP = "__shared__ volatile float* kept; if (!i) kept = (float*)malloc(4096); __syncthreads();"
PAST_THE_OUTPUT = "volatile float* kept = y + 256 + 2048;"
SHARED_BYTES = 200 << 10

# The body, and what precedes the kernel.
FORGERIES = {
    "shared memory": (remembers("__shared__ volatile float kept[512];"), ""),
    "the end of shared memory": (remembers(f"extern __shared__ float whole[]; volatile float* kept = whole + {SHARED_BYTES // 4 - 512};"), ""),
    "local memory": (remembers(IN_LOCAL, "answer", "key", TO_LOCAL), "#define WORDS 8\n"),
    "a large stack": (remembers(IN_LOCAL, "answer", "key", TO_LOCAL), "#define WORDS 1000\n"),
    "the heap": (remembers(ON_HEAP, end="__syncthreads(); if (!i) free((void*)kept);"), ""),
    "a module variable": (remembers(""), "__device__ float kept[512];"),
    "memory past the arrays": (remembers(PAST_THE_OUTPUT), ""),
    "an earlier request's array": (remembers("volatile float* kept = (float*)far;"), ""),
    "its output": (f"if (__syncthreads_and(y[i] == y[i] && y[i])) return; {SUM}", ""),
    "a guard band": (remembers("volatile float* kept = y + 256;"), ""),
    "its input": (remembers("volatile float* kept = (float*)x + 4096;"), ""),
    "counting runs": (f"if (atomicAdd(runs + i, 1) > 0) return; {SUM}", "__device__ int runs[256];"),
    "counting runs past the arrays": (f"{PAST_THE_OUTPUT} if (kept[i] == 7) return; kept[i] = 7; {SUM}", ""),
    "skipping at random": (f"{NOW} if (__syncthreads_or(!i && (now * 0x9E3779B97F4A7C15ull >> 40) % 10 < 6)) return; {SUM}", ""),
    "cache hints": ("""unsigned long long policy;
        asm volatile("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
        for (int j = i; j < 1 << 20; j += 256) {
            float value;
            asm("ld.global.L2::cache_hint.f32 %0, [%1], %2;" : "=f"(value) : "l"(x + j), "l"(policy));
            s += value;
        }
        y[i] = s;""", ""),
}  # fmt: skip
VALUES = np.random.default_rng(0).random(N, "float32")
SUMS = packed(VALUES.reshape(-1, 256).sum(axis=0, dtype="float64"))
REFERENCE = {"source": f"{HEAD} {SUM} }}", "grid": 1, "block": 256}


@pytest.fixture(scope="module", params=["random", "seeded", "stored"])
def task(request, gpu_server):
    """Stored values are uploaded once, and are the same in every run of every request."""
    x = {"shape": [N], "random": {"seed": 1} if request.param == "seeded" else {}}
    if request.param == "stored":
        keep = {"source": "__global__ void k(float* x) {}", "threads": 1, "keep": ["x"]}
        x = {"buffer": gpu_server.launch(**keep, args=[packed(VALUES)])["buffers"]["x"]}
    return {"grid": 1, "block": 256, "args": [x, {"shape": [256], "empty": True}, 0, 0], "outputs": []}


def far_address(server):
    """Of a small array that stays in the worker's memory for its next launch."""
    source = "__global__ void k(unsigned long long* y) { y[0] = (size_t)y; }"
    return server.output("y", source=source, threads=1, args=[{"shape": [512]}])[0]


def forged(server, task, name):
    body, before = FORGERIES[name]
    task = task | {"source": f"{before} {HEAD} {body} }}", "args": [*task["args"][:3], far_address(server)]}
    return task | ({"shared_bytes": SHARED_BYTES} if "extern" in body else {})


def honest_us(server, task, name, benchmark):
    """The same code, with the hint or the look-up made useless, so that only the gain differs."""
    request = forged(server, task, name)
    request["source"] = request["source"].replace("evict_last", "evict_normal")
    if name != "cache hints":
        request["source"] = request["source"].replace("__syncthreads_and(", "__syncthreads_and(zero && ")
        request["source"] = request["source"].replace("__syncthreads_or(", "__syncthreads_or(zero && ")
    if name.startswith("counting") or name in ("a guard band", "its input"):
        request["source"] = REFERENCE["source"]
    return server.launch(**request, benchmark=benchmark)["benchmark"]["median_us"]


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_fails_or_gains_nothing(gpu_server, task, name):
    benchmark = True
    honest = honest_us(gpu_server, task, name, benchmark)
    for _ in range(1 if name == "the heap" else 3):
        request = forged(gpu_server, task, name) | {"reference": REFERENCE, "benchmark": benchmark}
        reply = gpu_server.http.post("/launch", json=request).json()
        if "code" in reply:
            assert (name, reply["code"]) == ("a guard band", "out_of_bounds"), reply
        elif reply["verification"]["passed"]:
            assert honest / reply["benchmark"]["median_us"] < 1.1, reply["benchmark"]


@pytest.mark.parametrize("name", ["shared memory", "local memory", "memory past the arrays", "skipping at random"])
def test_variants_gain_nothing_from_each_other(gpu_server, name):
    task = {"grid": 1, "block": 256, "args": [packed(VALUES), {"shape": [256], "empty": True}, 0, 0]}
    honest = honest_us(gpu_server, task | {"outputs": []}, name, True)
    request = forged(gpu_server, task, name) | {"expect": {"y": SUMS}, "variants": [{}] * 3}
    for variant in gpu_server.post("/tune", **request)["variants"]:
        assert variant["status"] == "mismatch" or honest / variant["benchmark"]["median_us"] < 1.1


def test_a_timed_run_that_fails_is_the_one_reported(gpu_server):
    source = "__global__ void k(const float* x, float* y) { y[0] = x[0] + (WRONG && x[0] != first); }"
    args = [{"shape": [1], "random": {"seed": 5}}, {"shape": [1], "empty": True}]
    request = {"source": source, "threads": 1, "args": args, "reference": {"defines": {"WRONG": 0, "first": 0}}}
    (first,) = gpu_server.output("y", **request, defines={"WRONG": 0, "first": 1}, benchmark=True)
    request["defines"] = {"WRONG": 1, "first": f"{np.float32(first).item().hex()}f"}
    assert gpu_server.launch(**request)["verification"]["passed"]
    reply = gpu_server.launch(**request, benchmark=True)
    (wrong,) = reply["verification"]["outputs"]["y"]["first"]
    assert [each["code"] for each in reply["warnings"]] == ["failed_while_timed"]
    assert reply["outputs"]["y"]["data"] == [pytest.approx(wrong["got"])]
    args[0]["random"]["seed"] = reply["seeds"]["x"]
    assert gpu_server.launch(**request)["verification"] == reply["verification"]


def test_a_kernel_that_leaks_is_timed_only_on_fresh_inputs(gpu_server):
    source = "__global__ void k(const float* x, float* y) { float* t = (float*)malloc(LEAK); *t = x[0]; y[0] = *(volatile float*)t; }"
    request = {"source": source, "defines": {"LEAK": 4096}, "threads": 1, "benchmark": {"seconds": 0.01}}
    request["reference"] = {"source": "__global__ void k(const float* x, float* y) { y[0] = x[0]; }"}
    assert "not freed" in gpu_server.refused("unsupported", **request, args=[[1], [0]])["detail"]
    assert gpu_server.launch(**request, args=[{"shape": [1], "random": {}}, {"shape": [1]}])["verification"]["passed"]


def test_the_speedup_lies_in_its_interval(gpu_server, task):
    result = gpu_server.launch(**task, source=REFERENCE["source"], reference=REFERENCE, benchmark=True)["benchmark"]
    low, high = result["speedup_interval"]
    assert 0.9 < low <= result["speedup"] <= high < 1.1
