"""Values on their way to a kernel and back."""

import array
import enum

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from client.support import ADD, COPY, add
from launchbay import (
    ArgumentMismatch,
    Client,
    InvalidRequest,
    LaunchbayWarning,
    arange,
    full,
    named,
    random,
    strided,
    zeros,
)
from launchbay.client.encoding import RequestEncoder
from launchbay.protocol.dtypes import DTYPES


def copied(gpu, value, like):
    return gpu.launch(source=COPY, threads=1, args=[value, zeros(like.shape, like.dtype), like.nbytes])["to"]


def assert_same(got, expected):
    assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_survives_a_launch_and_a_buffer(gpu, dtype):
    sent = np.arange(6).reshape(2, 3).astype(DTYPES[dtype])
    assert_same(copied(gpu, sent, sent), sent)
    stored = gpu.upload(sent)
    assert (stored.dtype, stored.shape) == (dtype, (2, 3))
    assert_same(gpu.download(stored), sent)
    gpu.delete(stored)


@pytest.mark.filterwarnings("ignore:repacked")
def test_any_layout(cpu_server):
    @settings(derandomize=True, deadline=None, max_examples=40)
    @given(st.data(), st.sampled_from(["u1", ">i2", "<f4", ">f8", ">c16", "?"]), arrays.array_shapes(min_dims=0))
    def check(data, dtype, shape):
        whole = data.draw(arrays.arrays(dtype, shape))
        view = whole[data.draw(arrays.basic_indices(shape))]
        view = np.asarray(view).transpose(data.draw(st.permutations(range(view.ndim))))
        expected = view.astype(view.dtype.newbyteorder("<"), order="C")
        assert_same(copied(client, view, expected), expected)

    with Client(cpu_server.url) as client:
        check()


class OnlyDLPack:
    def __init__(self, held):
        self.__dlpack__, self.__dlpack_device__ = held.__dlpack__, held.__dlpack_device__


@pytest.mark.filterwarnings("ignore:repacked")
def test_other_kinds_of_array(gpu):
    plain = np.array([2, 2, 2], "float32")
    for value in (OnlyDLPack(plain), array.array("f", plain), np.broadcast_to(plain[0], 3), np.ma.array(plain)):
        assert_same(copied(gpu, value, plain), plain)


@pytest.mark.gpu
def test_pytorch_and_cupy(gpu_server):
    import cupy
    import torch

    with Client(gpu_server.url) as gpu:
        for name, dtype in DTYPES.items():
            tensor = torch.arange(6.0).reshape(2, 3).to(getattr(torch, name)).T
            expected = np.ascontiguousarray(np.arange(6.0).reshape(2, 3).astype(dtype).T)
            assert_same(copied(gpu, tensor, expected), expected)
        ones = np.ones(3, "float32")
        for value in (torch.ones(3, requires_grad=True), torch.ones(3, device="cuda"), cupy.ones(6, "float32")[::2]):
            assert_same(copied(gpu, value, ones), ones)
        conjugate = np.array([1 - 2j], "complex64")
        assert_same(copied(gpu, torch.tensor([1 + 2j]).conj(), conjugate), conjugate)
        assert zeros(torch.Size([2, 3]), torch.bfloat16) == {"shape": [2, 3], "dtype": "bfloat16"}


def test_an_array_is_sent_once_and_from_its_own_memory():
    large = np.ones(100_000, "float32")
    encoder = RequestEncoder()
    _, piece = encoder.body(encoder.launch({"args": [large, large], "expect": {"c": large}})).pieces
    assert np.shares_memory(np.frombuffer(piece, "uint8"), large)


def test_an_array_passed_twice_is_two_arrays_and_is_left_unchanged(gpu):
    x = np.array([1, 2, 3], "float32")
    result = gpu.launch(**add(args=[x, x, x, 3], outputs=["a", "c"]))
    assert (result["a"].tolist(), result["c"].tolist(), x.tolist()) == ([1, 2, 3], [2, 4, 6], [1, 2, 3])


def test_outputs_are_aligned_writable_and_outlive_later_calls(either):
    source = "__global__ void k(char* odd, double* wide, double x) { wide[0] = x; }"
    first, second = (either.launch(source=source, threads=1, args=[zeros(3), zeros(1), x]) for x in (1, 2))
    assert first["wide"].flags.aligned and first["wide"].flags.writeable
    assert (first["wide"][0], second["wide"][0]) == (1, 2)


def test_large_arrays(either):
    a, b = np.random.default_rng(1).random((2, 3_000_001), "float32")
    source = "__global__ void k(float* a, float* b) { b[3000000] = a[0]; }"
    result = either.launch(source=source, threads=1, args=[a, b])
    b[-1] = a[0]
    assert_same(result["a"], a)
    assert_same(result["b"], b)


def test_arrays_made_on_the_server(gpu):
    result = gpu.launch(**add(args=[arange(3, start=1, step=2), full(np.int64(3), 0.5), zeros(3), 3]))
    assert result["c"].tolist() == [1.5, 3.5, 5.5]
    args = [random(3, low=2, high=3), random(3, distribution="normal", mean=9, std=0, seed=1), zeros(3), 3]
    result = gpu.launch(**add(args=args, outputs=["a", "b"]))
    assert all(2 <= x < 3 for x in result["a"]) and list(result["b"]) == [9] * 3 and "a" in result.seeds


def test_named_arrays_in_steps(gpu):
    step = {"kernel": "add", "threads": 2, "args": [named("x"), named("x", 2), named("x"), 2]}
    result = gpu.launch(source=ADD, arrays={"x": np.array([0, 0, 1, 2], "float32")}, steps=[step], repeat=3)
    assert result["x"].tolist() == [3, 6, 1, 2]


def test_scalars(gpu):
    source = """__global__ void echo(double* out, int i, float f, double d, bool t, unsigned long long u, float2 v) {
        out[0] = i; out[1] = f; out[2] = d; out[3] = t; out[4] = u - 0xfffffffffffffff0; out[5] = v.y;
    }"""

    def echo(*args):
        return gpu.launch(source=source, threads=np.int64(1), args=[zeros(6), *args])["out"]

    mode = enum.IntEnum("Mode", {"FAST": 7})
    got = echo(np.int64(-3), np.float64(0.5), ml_dtypes.bfloat16(1.5), np.True_, np.uint64(2**64 - 1), (1, np.int8(2)))
    np.testing.assert_array_equal(got, [-3, 0.5, 1.5, 1, 15, 2])
    got = echo(mode.FAST, float("nan"), np.float32("-inf"), False, 2**64 - 2, [0, float("inf")])
    np.testing.assert_array_equal(got, [7, np.nan, -np.inf, 0, 14, np.inf])
    with pytest.raises(ArgumentMismatch):
        echo(np.int64(2**31), 0, 0, False, 0, [0, 0])


def test_a_numpy_scalar_types_an_untyped_parameter(gpu):
    ptx = """.version 7.0\n.target sm_80\n.address_size 64
    .visible .entry put(.param .u64 out, .param .b32 x) {
        .reg .b64 %p; .reg .b32 %v;
        ld.param.u64 %p, [out]; ld.param.b32 %v, [x]; st.u32 [%p], %v; ret;
    }"""
    assert gpu.launch(ptx=ptx, threads=1, args=[zeros(1, "float32"), np.float32(3)])["out"].tolist() == [3]
    assert gpu.launch(ptx=ptx, threads=1, args=[zeros(1, "int32"), np.int32(3)])["out"].tolist() == [3]


def test_structs_and_variables(gpu):
    source = """struct Pair { int count; float weight; };
    struct View { const float* data; int at; };
    __constant__ float table[2];
    __global__ void k(float* out, View view, Pair one, const Pair* many) {
        out[0] = view.data[view.at]; out[1] = one.weight; out[2] = many[1].count; out[3] = table[1];
    }"""
    pairs = np.array([(1, 1.5), (2, 2.5)], [("count", ">i4"), ("weight", "<f4")])
    view = {"fields": {"data": np.array([8, 9], "float32"), "at": np.int64(1)}}
    table = np.array([3, 4], "float32")
    result = gpu.launch(source=source, threads=1, args=[zeros(4), view, pairs[0], pairs], globals={"table": table})
    assert result["out"].tolist() == [9, 1.5, 2, 4]


def test_a_wrong_dtype_is_refused_converted_or_reinterpreted_as_asked(gpu):
    def sums(a):
        return gpu.launch(**add(args=[a, zeros(3), zeros(3), 3]))["c"].tolist()

    with pytest.raises(ArgumentMismatch, match="float64"):
        sums(np.ones(3))
    assert sums({"data": np.array([1, 2, 3], "int32"), "dtype": np.float32}) == [1, 2, 3]
    assert sums({"data": np.full(3, 0x3F800000, "int32"), "reinterpret": True}) == [1, 1, 1]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.array(["x"]), "dtype"),
        (np.array([None]), "dtype"),
        (np.ma.array([1.0], mask=[True]), "mask"),
        (object(), "object cannot be sent"),
        ({"shape": [3], "dtype": object}, "dtype"),
    ],
)
def test_what_cannot_be_sent_is_named(gpu, value, cause):
    with pytest.raises(InvalidRequest, match=f"args: 'b': .*{cause}"):
        gpu.launch(**add(args={"b": value}))


@pytest.mark.parametrize("arguments", [(4, 3), (2.5,), ("4x3",), (4, "float")])
def test_zeros_refuses_what_it_could_misread(arguments):
    with pytest.raises(InvalidRequest):
        zeros(*arguments)


STRIDED = """__global__ void k(const float* x, int row, int column, float* y) {
    y[threadIdx.y * 2 + threadIdx.x] = x[threadIdx.y * row + threadIdx.x * column];
}"""


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("view", [lambda x: x.T[:3, :2], lambda x: x[1::2, 3:5]], ids=["transposed", "sliced"])
def test_strides_are_kept_or_their_loss_is_reported(gpu, library, view):
    base = np.arange(42, dtype="float32").reshape(6, 7)
    x, wanted = view(base if library == "numpy" else pytest.importorskip("torch").from_numpy(base)), view(base)
    launch = {"source": STRIDED, "block": [2, 3], "grid": 1, "expect": {"y": wanted}}
    kept = gpu.launch(**launch, args=[strided(x), *(stride // 4 for stride in wanted.strides), zeros((3, 2))])
    assert kept and not kept.warnings
    with pytest.warns(LaunchbayWarning, match=r"shape \(3, 2\) is not contiguous"):
        packed = gpu.launch(**launch, args=[x, 2, 1, zeros((3, 2))])
    assert packed and [warning.code for warning in packed.warnings] == ["repacked"]
    with pytest.warns(LaunchbayWarning, match="repacked"):
        assert all(gpu.map([launch | {"args": [x, 2, 1, zeros((3, 2))]}]))


def test_strides_that_a_pointer_cannot_follow_are_refused():
    assert strided(np.broadcast_to(np.ones(2, ml_dtypes.bfloat16), (5, 2))).tolist() == [1, 1]
    with pytest.raises(InvalidRequest, match="negative"):
        strided(np.arange(3)[::-1])
