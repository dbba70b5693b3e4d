"""A kernel that is more exact than its half-precision PyTorch reference passes, and a wrong one still fails."""

import pytest

from launchbay import empty, random
from scoring.scoring_kit import needs_torch

pytestmark = [needs_torch, pytest.mark.filterwarnings("ignore::launchbay.LaunchbayWarning")]
halves = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])

ATTENTION = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
__global__ void attend(const T* q, const T* k, const T* v, T* y) {
    int row = blockIdx.x, column = threadIdx.x;
    float top = -1e30f, total = 0, sum = 0;
    for (int j = 0; j < KEYS; j++) {
        float score = 0;
        for (int d = 0; d < 32; d++) score += float(q[row * 32 + d]) * float(k[j * 32 + d]);
        float next = fmaxf(top, score), old = expf(top - next), weight = expf(score - next);
        total = total * old + weight, sum = sum * old + weight * float(v[j * 32 + column]), top = next;
    }
    y[row * 32 + column] = sum / total;
}"""


def codes(result):
    return [warning.code for warning in result.warnings]


def attend(gpu, dtype, keys=24, **fields):
    def eager(q, k, v, y):
        y.copy_((q @ k.t()).softmax(1) @ v)

    args = [random((24, 32), low=-4, high=4, seed=seed) for seed in range(3)] + [empty((24, 32))]
    defines = {"T": {"float16": "__half", "bfloat16": "__nv_bfloat16"}[dtype], "KEYS": keys}
    return gpu.launch(source=ATTENTION, defines=defines, grid=24, block=32, args=args, reference=eager, **fields)


@halves
def test_fused_attention_against_eager(gpu, dtype):
    right = attend(gpu, dtype, trials=3)
    assert right and codes(right) == ["reference_rounds"]
    wrong = attend(gpu, dtype, keys=23)
    assert not wrong and "reference_rounds" not in codes(wrong)


def test_a_chosen_tolerance_is_held_to_the_reference_as_written(gpu):
    assert not attend(gpu, "float16", tolerance={"rtol": 2e-3, "atol": 2e-3})


@pytest.mark.gpu
def test_every_timed_run_is_judged_so(gpu_server):
    from launchbay import Client

    with Client(gpu_server.url) as gpu:
        result = attend(gpu, "bfloat16", benchmark=True)
    assert result and codes(result) == ["reference_rounds"] and result.benchmark.speedup


@halves
def test_inputs_that_operators_make_keep_their_rounding(gpu, dtype):
    def centred(x):
        return x - x.mean(1, keepdim=True)

    x = random((8, 200), dtype, low=30, high=34, seed=1)
    assert gpu.call(lambda x: centred(x.float()).to(x.dtype), x, reference=centred)
    assert not gpu.call(lambda x: (x.float() - x[:, :100].float().mean(1, True)).to(x.dtype), x, reference=centred)


def test_an_update_in_place_through_a_view(gpu):
    def accumulate(x, y):
        for _ in range(40):
            x[:, ::2] += y

    def at_once(x, y):
        x[:, ::2] = x[:, ::2].float() + 40 * y.float()

    x, y = random((4, 64), "bfloat16", low=2, high=4, seed=1), random((4, 32), "bfloat16", low=0, high=0.05, seed=2)
    assert "reference_rounds" in codes(gpu.call(at_once, x, y, reference=accumulate))
    assert not gpu.call(lambda x, y: x.add_(0), x, y, reference=accumulate)


def test_rounding_that_the_reference_asks_for_is_required(gpu):
    import torch

    x = random(1000, "float32", seed=1)
    assert not gpu.call(lambda x: x * 1, x, reference=lambda x: x.half().float())
    assert not gpu.call(lambda x: x * 1, x, reference=lambda x: torch.empty_like(x).half().copy_(x).float())
    assert not gpu.call(
        lambda x: x * 1, x, reference=lambda x: x.half().view(torch.int16).add(0).view(torch.half).float()
    )
