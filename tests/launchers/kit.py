import pytest

from launchbay import LaunchbayError, zeros

RELU = "__global__ void relu(const float* x, float* y, int n) { int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) y[i] = fmaxf(x[i], 0); }\n"
ARGS = [[-1, 2, -3, 4], zeros(4), 4]


def solve(body, before=""):
    """The body is on line 3, if nothing comes before."""
    return f'{before}{RELU}extern "C" void solve(const float* x, float* y, int n) {{\n{body}\n}}\n'


def forward(body, params="torch::Tensor x", returns="torch::Tensor", before=""):
    return f"#include <torch/extension.h>\n{before}{RELU}{returns} forward({params}) {{\n{body}\n}}\n"


def failure(client, code, **launch):
    with pytest.raises(LaunchbayError) as caught:
        client.launch(**launch)
    assert caught.value.code == code, caught.value.detail
    return caught.value
