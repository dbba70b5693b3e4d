"""A launcher's tensor arithmetic, which becomes PyTorch's operators."""

import pytest
import torch

from launchbay import LauncherFailed, Unsupported, random

SOURCE = """#include <torch/extension.h>
#include <cmath>
using namespace torch;
__global__ void increment(float* x) { x[threadIdx.x] += sqrt(1.0f) * max(1, 0); }
Tensor forward(Tensor x, Tensor y) { increment<<<1, 2>>>(x.data_ptr<float>()); %s }
"""


def launch(gpu, body, **fields):
    x, y = torch.arange(1.0, 25).view(2, 3, 4), torch.tensor([0.5, 1, 2, 4])
    result = gpu.launch(source=SOURCE % body, entry="forward", args=[x, y], **fields)
    x.view(-1)[:2] += 1
    return result, x, y


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "return x.sum(1).mean() + torch::mean(x, {0, -1}, true) / 2 - x.max() * torch::min(y);",
            lambda x, y: x.sum(1).mean() + x.mean((0, -1), True) / 2 - x.max() * y.min(),
        ),
        (
            "return torch::sqrt(x).pow(3) * (1 - y) + 2.5 / x.square() - (-y).exp().log().abs() * std::sqrt(4.0);",
            lambda x, y: x.sqrt().pow(3) * (1 - y) + 2.5 / x.square() - (-y).exp().log().abs() * 2,
        ),
        (
            "x.mul_(0.5).add_(y * 2); x /= y; x[1].tanh_(); return x * torch::tensor(3.0);",
            lambda x, y: torch.stack([((x / 2 + y * 2) / y)[0], ((x / 2 + y * 2) / y)[1].tanh()]) * 3,
        ),
        ("return x.to(kInt).sum({1, 2});", lambda x, y: x.int().sum((1, 2))),
        (
            "auto z = x.transpose(0, 2).relu(); return torch::tensor({z.stride(0), z.stride(2)});",
            lambda x, y: torch.tensor(x.transpose(0, 2).relu().stride()[::2]),
        ),
        ("return y * std::sqrt(x.sum().item<float>());", lambda x, y: y * x.sum().sqrt()),
    ],
    ids=["reductions", "arithmetic", "in place", "integers", "layout", "read back"],
)
def test_results_are_pytorchs(gpu, body, expected):
    result, x, y = launch(gpu, body)
    torch.testing.assert_close(result.torch("result"), expected(x, y))


@pytest.mark.parametrize(
    ("body", "error", "cause"),
    [
        ("return x + x[0].t();", LauncherFailed, "broadcast"),
        ("return y.add_(x);", LauncherFailed, "doesn't match"),
        ("return x.sum(3);", LauncherFailed, "out of range"),
        ("return x + y.to(kDouble);", Unsupported, "float32 and float64"),
        ("return x.cpu().sum();", Unsupported, "cannot be recorded"),
        ('return at::__unary("from_file", x);', Unsupported, "from_file"),
    ],
)
def test_mistakes_name_their_line(cpu, body, error, cause):
    with pytest.raises(error, match=f"line 5: .*{cause}"):
        launch(cpu, body)


def test_they_are_timed_with_the_kernels(timer):
    fields = {"entry": "forward", "args": [random(1 << 26), random(1)], "benchmark": True}
    alone, summed = (timer.launch(source=SOURCE % body, **fields) for body in ("return y;", "return x.sum();"))
    assert summed.benchmark.median_us > alone.benchmark.median_us + 20
