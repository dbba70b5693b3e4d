"""torch::Tensor, as a launcher has it."""

import random

import ml_dtypes
import numpy as np
import pytest

from launchbay import LaunchbayError, named, strided
from launchbay.launchers.views import Tensor, strides_in_order
from launchers.kit import ARGS, failure, forward, solve

X = np.arange(24, dtype="float32").reshape(2, 3, 4) - 5
SEVERAL = "std::vector<torch::Tensor>"


def test_views_copies_and_factories(gpu):
    expressions = {
        "x.permute({2, 0, 1}).contiguous()": X.transpose(2, 0, 1),
        "x.transpose(0, 1).reshape({3, -1})": X.transpose(1, 0, 2).reshape(3, -1),
        "x[1].slice(1, 1, 4, 2).unsqueeze(0)": X[1][None, :, 1::2],
        "x.flatten(1).narrow(1, 2, 3).clone()": X.reshape(2, -1)[:, 2:5],
        "x.select(2, -1).unsqueeze(2).expand({-1, -1, 2})": X[..., -1:].repeat(2, 2),
        "x.to(torch::kBFloat16)": X.astype(ml_dtypes.bfloat16),
        "x.to(torch::kLong).to(torch::kInt8)": X.astype("int8"),
        "x.to(torch::kBool)": X != 0,
        "torch::ones_like(x)": np.ones_like(X),
        "torch::full({2}, 7, torch::device(torch::kCUDA))": np.array([7, 7]),
        "x.new_zeros({}, torch::kDouble)": np.zeros(()),
        "torch::zeros({3, 2}).cuda().t().copy_(x[0][0].slice(0, 0, 3))": np.tile(X[0, 0, :3], (2, 1)),
        "torch::tensor({1.5, 2.5}, x.options())": np.array([1.5, 2.5], "float32"),
        "torch::arange(2, 8, 3, x.device())": np.array([2, 5]),
        "torch::empty({0, 3}, x.options())": np.zeros((0, 3), "float32"),
    }
    result = gpu.launch(
        source=forward(f"return {{{', '.join(expressions)}}};", returns=SEVERAL), entry="forward", args=[X]
    )
    for index, (text, expected) in enumerate(expressions.items()):
        got = result[f"result{index}"]
        assert (got.dtype, got.shape, got.tolist()) == (expected.dtype, expected.shape, expected.tolist()), text


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_dispatch_and_accessors(gpu, dtype):
    kernel = """#include <c10/cuda/CUDAStream.h>
    template <class T> __global__ void flip(torch::PackedTensorAccessor32<T, 2, torch::RestrictPtrTraits> x, T* y) { y[threadIdx.x * x.size(0) + blockIdx.x] = x[blockIdx.x][threadIdx.x]; }
    """
    body = """const at::cuda::OptionalCUDAGuard guard(device_of(x));
    auto y = torch::empty({x.size(1), x.size(0)}, x.options());
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "flip", ([&] {
        flip<scalar_t><<<x.size(0), x.size(1), 0, at::cuda::getCurrentCUDAStream()>>>(x.packed_accessor32<scalar_t, 2, torch::RestrictPtrTraits>(), y.data_ptr<scalar_t>());
    }));
    return std::make_tuple(y, x);"""
    source = forward(body, "const torch::Tensor& x", "std::tuple<torch::Tensor, torch::Tensor>", kernel)
    x = X[0].astype(dtype)
    result = gpu.launch(source=source, args=[x])
    assert result["result0"].tolist() == x.T.tolist() and result["result1"].tolist() == x.tolist()
    assert (
        "not implemented for 'Int'" in failure(gpu, "launcher_failed", source=source, args=[x.astype("int32")]).detail
    )


def test_a_blob_keeps_its_strides(cpu):
    body = """auto host = x.cpu();
    return {torch::from_blob(host.data_ptr(), {2, 2}, {4, 1}).cuda(), torch::from_blob(x.data_ptr(), {2, 2}, {4, 1}, x.options())};"""
    result = cpu.launch(source=forward(body, returns=SEVERAL), entry="forward", args=[X])
    assert result["result0"].tolist() == result["result1"].tolist() == X[0, :2, :2].tolist()


def test_assigning_to_a_view_writes_its_elements(gpu):
    source = forward("auto y = x; y = x.clone(); y[0] = x[1]; y[1].select(1, 0) = 2.5; return y;")
    expected = np.stack([X[1], X[1]])
    expected[1, :, 0] = 2.5
    assert gpu.launch(source=source, entry="forward", args=[X])["result"].tolist() == expected.tolist()


def test_optional_and_list_arguments(cpu):
    params = "std::vector<torch::Tensor> xs, at::IntArrayRef shape, std::optional<int64_t> pick, c10::optional<at::Tensor> other, at::Scalar value"
    source = forward("return other ? other->fill_(value) : xs[pick.value_or(0)].view(shape);", params)
    xs = [np.ones(2, "float32"), np.array([3, 4], "int32")]
    assert cpu.launch(source=source, entry="forward", args=[xs, [2, 1], 1, None, 0])["result"].tolist() == [[3], [4]]
    assert cpu.launch(source=source, entry="forward", args=[xs, [], None, [0], 2.5])["result"].tolist() == [2.5]
    source = forward(
        "return x.view({std::get<0>(shape), std::get<1>(shape)});", "torch::Tensor x, std::tuple<int, int> shape"
    )
    assert cpu.launch(source=source, entry="forward", args=[[1, 2], (2, 1)])["result"].tolist() == [[1], [2]]
    assert "needs 2" in failure(cpu, "launcher_failed", source=source, entry="forward", args=[[1, 2], [2]]).detail


def test_results_are_what_is_compared(gpu):
    body = "auto y = torch::MAKE(x); relu<<<1, COUNT>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel()); return y;"
    launch = {"source": forward(body), "args": [X], "reference": {"defines": {"MAKE": "empty_like", "COUNT": 32}}}
    result = gpu.launch(defines={"MAKE": "zeros_like", "COUNT": 24}, **launch)
    assert result.verification.passed and list(result.verification.outputs) == list(result) == ["result"]
    assert not gpu.launch(defines={"MAKE": "empty_like", "COUNT": 23}, **launch).verification.passed


def test_a_python_function_is_a_launchers_reference(gpu):
    torch = pytest.importorskip("torch", reason="needs program: torch")
    source = forward(
        "auto y = torch::empty_like(x); relu<<<1, 32>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel()); return y;"
    )
    assert gpu.launch(source=source, args=[X], reference=torch.relu).verification.passed
    assert not gpu.launch(source=source, entry="forward", args=[X], reference=lambda x: x.abs()).verification.passed
    in_place = {"source": solve("relu<<<1, n>>>(x, y, n);"), "entry": "solve", "args": ARGS}
    assert gpu.launch(**in_place, reference=lambda x, y, n: x.relu()).verification.passed


def test_a_strided_array_arrives_with_its_layout(cpu):
    x = X.transpose(2, 0, 1)[1:]
    source = forward("std::cout << x.sizes() << x.strides(); return x.contiguous();")
    launch = {"source": source, "entry": "forward"}
    for given in (
        {"args": [strided(x)]},
        {"args": [{"data": strided(x), "dtype": "float64"}]},
        {"args": [named("a")], "arrays": {"a": strided(x)}},
    ):
        result = cpu.launch(**launch, **given)
        assert (result.stdout, result["result"].tolist()) == ("[3, 2, 3][1, 12, 4]", x.tolist())
    beyond = {"data": [1, 2], "view": {"shape": [2], "strides": [2]}}
    assert "reaches element 2" in failure(cpu, "argument_mismatch", **launch, args=[beyond]).detail


def test_a_python_reference_gets_the_layout_that_the_launcher_does(cpu):
    torch = pytest.importorskip("torch", reason="needs program: torch")
    launch = {"source": forward("relu<<<1, 1>>>(0, 0, 0); return x[1].contiguous();"), "reference": lambda x: x[1]}
    view = {"array": "a", "shape": [3, 4], "strides": [1, 3], "offset": 2}
    for given in ({"args": [strided(torch.from_numpy(X).transpose(0, 2))]}, {"args": [view], "arrays": {"a": X}}):
        assert cpu.launch(**launch, **given).verification.passed


def test_an_item_is_read_from_the_device(gpu):
    source = forward("return torch::full({SIZE}, x[1][2][3].item<float>(), x.options());")
    launch = {"source": source, "entry": "forward", "args": [X]}
    assert gpu.launch(defines={"SIZE": 2}, **launch)["result"].tolist() == [18, 18]
    assert "shapes" in failure(gpu, "unsupported", defines={"SIZE": "x[1][0][0].item<long>()"}, **launch).detail


@pytest.mark.parametrize(
    ("code", "said", "body"),
    [
        (
            "launcher_failed",
            "x is [2, 3, 4] of float",
            'TORCH_CHECK(x.dim() == 2, "x is ", x.sizes(), " of ", x.dtype());',
        ),
        ("launcher_failed", "Expected !x.is_cuda() to be true", "TORCH_CHECK(!x.is_cuda());"),
        ("launcher_failed", "expected scalar type Double but found Float", "x.data_ptr<double>();"),
        ("launcher_failed", "Dimension out of range", "x.size(3);"),
        ("launcher_failed", "view size is not compatible", "x.transpose(0, 2).view({-1});"),
        ("launcher_failed", "undefined tensor", "torch::Tensor().data_ptr();"),
        ("launcher_failed", "Half without overflow", "x.to(torch::kHalf).fill_(-1e9);"),
        ("launcher_failed", "Int without overflow", "torch::full({2}, -INFINITY, torch::kInt);"),
        ("launcher_failed", "host memory", "relu<<<1, 1>>>(0, torch::zeros({1}).data_ptr<float>(), 1);"),
        ("launcher_failed", "must be kCPU", "float h[2]; torch::from_blob(h, {2}, x.options());"),
        ("launcher_failed", "invalid device ordinal", "x.to(torch::Device(torch::kCUDA, 1));"),
        ("unsupported", "text of this object", "std::cout << x;"),
        ("unsupported", "text of this object", "std::cout << x.options();"),
        ("unsupported", "after std::move", "auto y = std::move(x); if (!x.defined()) x = y;"),
        ("unsupported", "at::Tensor::topk", "x.topk(1);"),
        ("unsupported", "torch::max_pool2d", "torch::max_pool2d(x, 2);"),
    ],
)
def test_what_goes_wrong_is_named_with_its_line(cpu, code, said, body):
    error = failure(cpu, code, source=forward(f"{body} return x;"), entry="forward", args=[X])
    assert said in error.detail and error.line == 4


def test_it_prints_what_pytorch_does(cpu):
    body = """for (auto type : {torch::kFloat, torch::kHalf, torch::kLong, torch::kByte}) std::cout << x.to(type).dtype() << "|";
    std::cout << x.scalar_type() << x.dtype().itemsize() << x.sizes() << x.sizes().vec() << x.layout() << "|";
    std::cout << x.device() << torch::Device(torch::kCUDA) << torch::kCPU << at::Scalar(true) << at::Half(1.5f);
    auto y = std::move(x);
    return x = y;"""
    printed = cpu.launch(source=forward(body), entry="forward", args=[X]).stdout
    assert printed == "float|c10::Half|long int|unsigned char|Float4[2, 3, 4]2 3 4Strided|cuda:0cudacputrue1.5"


def test_views_follow_pytorch():
    torch = pytest.importorskip("torch", reason="needs program: torch")
    draw = random.Random(0)

    def layout(shape, strides, offset):
        return tuple(shape), [stride for size, stride in zip(shape, strides, strict=True) if size > 1], offset

    for _ in range(400):
        shape = tuple(draw.randint(1, 4) for _ in range(draw.randint(1, 4)))
        ours, theirs = Tensor(0, "float32", shape, strides_in_order(shape)), torch.empty(shape)
        for _ in range(5):
            a, b = (draw.randint(-theirs.dim() - 1, theirs.dim()) for _ in "ab")
            sizes = [draw.choice([1, 2, 2, 3, 4]) for _ in range(draw.randint(0, 2))]
            sizes.insert(draw.randint(0, len(sizes)), -1)
            wider = [draw.choice([-1, 3]) for _ in theirs.shape]
            name, args = draw.choice(
                [
                    ("transpose", (a, b)),
                    ("unsqueeze", (a,)),
                    ("squeeze", (a,)),
                    ("select", (a, b)),
                    ("narrow", (a, b, 2)),
                    ("expand", (wider,)),
                    ("view", (sizes,)),
                ]
            )
            try:
                expected = getattr(theirs, name)(*args)
            except (RuntimeError, IndexError):
                expected = None
            try:
                got = ours.view(ours.complete(sizes)) if name == "view" else getattr(ours, name)(*args)
            except LaunchbayError:
                got = None
            assert (got is None) == (expected is None), (ours, name, args)
            if expected is None or not expected.dim():
                continue
            ours, theirs = got, expected
            assert layout(ours.shape, ours.strides, ours.offset) == layout(
                theirs.shape, theirs.stride(), theirs.storage_offset()
            )
            assert ours.has_order() == theirs.is_contiguous()
            assert layout(ours.shape, ours.like_strides(), 0) == layout(
                theirs.shape, torch.empty_like(theirs).stride(), 0
            ), ours


def test_a_tensor_without_elements_has_a_null_pointer(cpu):
    before = "__global__ void given(const float* bias, float* y) { *y = bias ? 1 : 2; }\n"
    body = """auto y = torch::empty({4}, x.options());
    torch::Tensor all[] = {x, torch::empty({0}), torch::empty({0}, x.options()), torch::Tensor()};
    for (int i = 0; i < 3; i++) given<<<1, 1>>>(all[i].data_ptr<float>(), y.data_ptr<float>() + i);
    y[3] = all[3].numel() + all[3].is_cuda();
    return y;"""
    assert cpu.launch(source=forward(body, before=before), args=[X])["result"].tolist() == [1, 2, 2, 0]


def test_a_copy_onto_itself_is_refused_where_pytorch_refuses_it(cpu):
    body = """auto y = x.view({-1});
    if (way == 0) y.slice(0, 1, 6).copy_(y.slice(0, 0, 5));
    if (way == 1) y.slice(0, 0, 4).view({2, 2}).copy_(y.slice(0, 0, 4).view({2, 2}).t());
    if (way == 2) y[0].expand({4}).copy_(y.slice(0, 4, 8));
    y.copy_(y), x[0] = x[1], x.select(2, 0) = x.select(2, 1);
    return x;"""
    launch = {"source": forward(body, "torch::Tensor x, int way"), "entry": "forward"}
    for way in range(3):
        assert "single memory location" in failure(cpu, "launcher_failed", args=[X, way], **launch).detail
    assert np.array_equal(cpu.launch(args=[X, 3], **launch)["result"], X[[1, 1]][:, :, [1, 1, 2, 3]])


def test_at_tensor_keeps_the_type_of_its_values(cpu):
    body = "return {at::tensor({1, 2}), torch::tensor({1, 2}), at::tensor({0.5}), torch::tensor({0.5})};"
    found = cpu.record(source=forward(body, "", SEVERAL), entry="forward", args=[])
    assert [each.dtype for each in found.results] == ["int32", "int64", "float64", "float32"]
