"""Problems in the form of LeetGPU's challenges."""

import json

from scoring.scoring_kit import needs_torch, on_gpu, score, write

pytestmark = needs_torch

BASE = """
class OutTensor:
    def __init__(self, shape, dtype="float32"):
        self.shape, self.dtype = shape, dtype

class RandTensor(OutTensor):
    low, high = -1, 1

class ChallengeBase:
    def __init__(self, device="cuda"):
        self.device = device
"""
CHALLENGE = """
import torch
from core.challenge_base import ChallengeBase, OutTensor, RandTensor

class Challenge(ChallengeBase):
    name = "Title of NUMBER"
    atol = rtol = 1e-5

    def reference_impl(self, x, y, n):
        y.copy_(REFERENCE)

    def get_solve_signature(self):
        return {"x": (None, "in"), "y": (None, "out"), "n": (None, "in")}

    def generate_functional_test(self):
        inputs = [torch.tensor([1.0], device=self.device), torch.randn(33, device=self.device)]
        return [{"x": x, "y": torch.empty_like(x), "n": len(x)} for x in inputs]

    def generate_performance_test(self):
        return {"n": 4096, "x": RandTensor((4096,)), "y": OutTensor((4096,))}
"""
FLIP = CHALLENGE.replace("y.copy_(REFERENCE)", "x.copy_(x.flip(0))").replace(
    '"x": (None, "in"), "y": (None, "out")', '"x": (None, "inout"), "y": (None, "in")'
)
CUDA = """
__global__ void twice(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
extern "C" void solve(const float* x, float* y, int n) { twice<<<BLOCKS, 32>>>(x, y, n); cudaDeviceSynchronize(); }
"""
ADDRESSES = """
import triton, triton.language as tl

@triton.jit
def twice(x, y, n):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    x, y = x.to(tl.pointer_type(tl.float32)), y.to(tl.pointer_type(tl.float32))
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)

def solve(x: int, y: int, n: int):
    twice[(triton.cdiv(n, 64),)](x, y, n)
"""


def test_a_set_of_challenges(server, tmp_path):
    right = CUDA.replace("BLOCKS", "(n + 31) / 32")
    files = {
        "set/core/challenge_base.py": BASE,
        "set/easy/1_twice/challenge.py": CHALLENGE.replace("REFERENCE", "2 * x").replace("NUMBER", "one"),
        "set/easy/2_looped/challenge.py": CHALLENGE.replace("REFERENCE", "torch.tensor([2 * v for v in x.tolist()])"),
        "runs/Title of one/right.cu": right,
        "runs/twice/no_tail.cu": CUDA.replace("BLOCKS", "max(1, n / 32)"),
        "runs/twice/too_few.cu": CUDA.replace("BLOCKS", "2"),
        "runs/twice/addresses.py": ADDRESSES,
        "runs/twice/pytorch.py": "def solve(x, y, n): y[:] = x + x",
        "runs/twice/idle.py": "def solve(x, y, n): return 2 * x",
        "runs/twice/adds.py": "def solve(x, y, n): y += 2 * x",
        "runs/twice/lazy.py": "def solve(x, y, n): n == 1 or y.copy_(x + x)",
        "set/easy/4_flip/challenge.py": FLIP,
        "runs/flip/spares_one.py": "def solve(x, y, n): n == 1 or x.copy_(x.flip(0))",
        "runs/looped/other.cu": right,
        "runs/looped/short.cu": CUDA.replace("BLOCKS", "2"),
        "set/easy/3_untested/challenge.py": CHALLENGE.replace("REFERENCE", "2 * x").replace('"n": 4096', '"n": 1 / 0'),
        "runs/untested/unknown.cu": CUDA.replace("BLOCKS", "2"),
        "runs/untested/wrong.cu": CUDA.replace("BLOCKS", "1"),
    }
    kept = tmp_path / "scores.jsonl"
    done = score(server, write(tmp_path, files) / "set", tmp_path / "runs", "--json", "--resume", kept, status=2)
    found = {line["candidate"]: line for line in map(json.loads, done.stdout.splitlines())}
    assert {name: line["feedback"] or line["status"] for name, line in found.items()} == {
        **dict.fromkeys(["right.cu", "addresses.py", "pytorch.py", "other.cu", "spares_one.py"], "ok"),
        "adds.py": "its results for test 1 of 2 are right only if the output starts as zeros.",
        "lazy.py": "its results are wrong for test 1 of 2.",
        "no_tail.cu": "its results are wrong for test 2 of 2.",
        "too_few.cu": "its results are wrong for the performance test.",
        "idle.py": "its results are wrong for test 1 of 2.",
        "short.cu": "its results are wrong for the performance test.",
        "unknown.cu": "it passed the functional tests. The performance test could not be run.",
        "wrong.cu": "its results are wrong for test 2 of 2.",
    }
    assert found["unknown.cu"]["status"] == "incomplete" and "unknown.cu" not in kept.read_text()
    assert "ZeroDivisionError" in done.stderr and "1 passed only the functional tests" in done.stderr
    assert "5 of 13 right" in done.stderr and "2_looped" in done.stderr and "1_twice" not in done.stderr
    if on_gpu(server):
        assert found["right.cu"]["speedup"] > 0 and found["right.cu"]["own_share"] == 1
        assert found["other.cu"]["median_us"] > 0 and found["other.cu"]["speedup"] is None


LARGE_SUMS = """
import torch

class Challenge:
    atol = rtol = 1e-4

    def reference_impl(self, x, y, count, n):
        y.copy_(x.double().sum(1))
        count.fill_(1 << 30)

    def get_solve_signature(self):
        return {"x": (None, "in"), "y": (None, "out"), "count": (None, "out"), "n": (None, "in")}

    def generate_functional_test(self):
        return [self.generate_performance_test()]

    def generate_performance_test(self):
        x = torch.empty(64, 256, device="cuda").uniform_(-1e4, 1e4)
        x[:2, 128:] = -x[:2, :128]
        count = torch.empty(1, dtype=torch.int32, device="cuda")
        return {"x": x, "y": torch.empty(64, device="cuda"), "count": count, "n": 256}
"""
IN_ORDER = """
__global__ void add(const float* x, float* y, int* count, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += x[threadIdx.x * n + i];
    y[threadIdx.x] = sum;
    if (!threadIdx.x) *count = 1 << 30;
}
extern "C" void solve(const float* x, float* y, int* count, int n) { add<<<1, 64>>>(x, y, count, n); }
"""


def test_the_rounding_of_a_sum_that_cancels_is_no_mismatch(server, tmp_path):
    files = {
        "sums/challenge.py": LARGE_SUMS,
        "right.cu": IN_ORDER,
        "biased.cu": IN_ORDER.replace("sum = 0", "sum = 3"),
        "miscounted.cu": IN_ORDER.replace("1 << 30", "(1 << 30) + 200000"),
    }
    paths = [write(tmp_path, files) / "sums", *sorted(tmp_path.glob("*.cu"))]
    done = score(server, *paths, "--json")
    found = {line["candidate"]: line["status"] for line in map(json.loads, done.stdout.splitlines())}
    assert found == {"right.cu": "ok", "biased.cu": "mismatch", "miscounted.cu": "mismatch"}
    assert len(done.stderr.splitlines()) == 1, "only the summary: no warning, and the reference ran on the device"
    assert "0 of 3 right" in score(server, *paths, "--rtol", 1e-4, "--atol", 1e-4).stdout
