"""A launcher's tensor arithmetic, which becomes PyTorch's operators."""

import pytest
import torch
from torch.nn import functional as F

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
        (
            "return torch::matmul(x, y) + y.matmul(x.transpose(1, 2)) + x.bmm(x.transpose(1, 2)).sum(2) + y.matmul(y);",
            lambda x, y: x @ y + y @ x.mT + (x @ x.mT).sum(2) + y @ y,
        ),
        (
            "auto w = x[0], b = y.slice(0, 1); auto z = at::addmm(b, w, w.t()) + torch::mm(w, w.t()).cumsum(0);"
            "return torch::softmax(torch::linear(x, w, b) / 99, -1) + at::linear(x, w, c10::nullopt) + z;",
            lambda x, y: (
                (F.linear(x, x[0], y[1:]) / 99).softmax(-1)
                + F.linear(x, x[0])
                + (torch.addmm(y[1:], x[0], x[0].T) + (x[0] @ x[0].T).cumsum(0))
            ),
        ),
        (
            "int step = 2; auto z = torch::conv2d(x.unsqueeze(0), x.view({4, 1, 2, 3}), y, {1, step}, 2, {2, 1}, 2);"
            "return torch::conv_transpose2d(z, x.view({4, 3, 2, 1}), {}, 2, {1, 0}, {0, 1}, 2, {3, 1});",
            lambda x, y: F.conv_transpose2d(
                F.conv2d(x[None], x.view(4, 1, 2, 3), y, (1, 2), 2, (2, 1), 2),
                *(x.view(4, 3, 2, 1), None, 2, (1, 0), (0, 1), 2, (3, 1)),
            ),
        ),
        ("return torch::conv1d(x, x, torch::Tensor());", lambda x, y: F.conv1d(x, x)),
    ],
    ids=["reductions", "arithmetic", "in place", "integers", "layout", "read back", "products", "layers", "2d", "1d"],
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
        ("return x.matmul(x);", LauncherFailed, "cannot be multiplied"),
        ("return torch::conv1d(x, x, {}, 0);", LauncherFailed, "above 0"),
        ("return torch::conv1d(x.transpose(1, 2), x);", Unsupported, "contiguous"),
        ('return at::__unary("from_file", x);', Unsupported, "from_file"),
    ],
)
def test_mistakes_name_their_line(cpu, body, error, cause):
    with pytest.raises(error, match=f"line 5: .*{cause}"):
        launch(cpu, body)


def test_a_source_may_use_their_names_for_its_own_functions(cpu):
    source = """#include <torch/extension.h>
    __global__ void softmax(float* x) { x[0] += 1; }
    torch::Tensor conv2d(torch::Tensor x, torch::Tensor w) { softmax<<<1, 1>>>(x.data_ptr<float>()); return x + w; }
    torch::Tensor matmul(const torch::Tensor& x, const torch::Tensor& w) { return conv2d(x, w); }
    """
    for entry in ("conv2d", "matmul"):
        assert cpu.launch(source=source, entry=entry, args=[torch.ones(1), torch.ones(1)]).torch("result") == 3


def test_they_are_timed_with_the_kernels(timer):
    fields = {"entry": "forward", "args": [random(1 << 26), random(1)], "benchmark": True}
    alone, summed = (timer.launch(source=SOURCE % body, **fields) for body in ("return y;", "return x.sum();"))
    assert summed.benchmark.median_us > alone.benchmark.median_us + 20
