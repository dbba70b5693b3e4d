"""An extension's function takes the arguments that pybind11 gives it, and no others."""

import pytest
import torch

from launchbay import Unsupported
from launchbay.recording.extensions import load_inline

SOURCE = """
torch::Tensor scaled(const torch::Tensor& x, double by, const int64_t more /* , float unused */, bool negate,
                     c10::optional<at::Tensor> bias, std::vector<int> extra) {
    auto y = (x * by + more + (int)extra.size()) * (negate ? -1 : 1);
    return bias ? y + *bias : y;
}
torch::Tensor same(torch::Tensor x) { return x; }
torch::Tensor times(torch::Tensor x, const at::Scalar& by) { return x * by; }
"""
MODULE = """PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("f", &scaled, "Scales, (mostly", py::arg("x"), py::arg("by") = 0.5f, "more"_a = -2, py::arg("negate") = false,
          py::arg("bias") = py::none(), py::arg("extra") = std::vector<int>{1, 2});
    // m.def("f", &same);
    m.def("times", &times);
    m.def("unnamed", &same);
    m.def("lambda_", [](torch::Tensor x) { return same(x); });
    m.def("twice", &same);
    m.def("twice", &scaled);
}"""


def called(client, call):
    return client.call(lambda x: call(load_inline("bound", MODULE, SOURCE), x), torch.tensor([8.0])).value.item()


@pytest.mark.parametrize(
    ("call", "value"),
    [
        (lambda e, x: e.f(x, extra=[]), 2),
        (lambda e, x: e.f(extra=(5,), bias=x, negate=True, x=x, by=2), -7),
        (lambda e, x: e.f(x, x, torch.tensor(3), None, None, []), 67),
    ],
)
def test_keywords_defaults_and_conversions(cpu, call, value):
    assert called(cpu, call) == value


@pytest.mark.parametrize(
    ("call", "error", "said"),
    [
        (lambda e, x: e.f(x, more=2.0, extra=[]), TypeError, "int64_t takes no float"),
        (lambda e, x: e.f(x, extra=[2.0]), TypeError, "int takes no float"),
        (lambda e, x: e.f(x, bias=[1], extra=[]), TypeError, "Tensor takes no list"),
        (lambda e, x: e.f(extra=[]), TypeError, 'lacks the argument "x"'),
        (lambda e, x: e.unnamed(None), TypeError, "Tensor takes no NoneType"),
        (lambda e, x: e.unnamed(x=x), TypeError, 'keyword "x"'),
        (lambda e, x: e.times(x, 2), TypeError, "at::Scalar"),
        (lambda e, x: e.f(x, x * 2, extra=[]), Unsupported, "needs a tensor's values"),
        (lambda e, x: e.f(x), Unsupported, 'default of "extra"'),
        (lambda e, x: e.lambda_(x), Unsupported, "one named function"),
        (lambda e, x: e.twice(x), Unsupported, "one named function"),
        (lambda e, x: load_inline("ops", "TORCH_LIBRARY(ops, m) {}"), Unsupported, "TORCH_LIBRARY"),
    ],
)
def test_what_pybind11_refuses_or_cannot_be_read(cpu, call, error, said):
    with pytest.raises(error, match=said):
        called(cpu, call)
