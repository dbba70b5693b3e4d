"""Operator steps as any client sends them, and PyTorch references of CUDA kernels."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from client.support import ADD
from harness import Server
from launchbay import Client, InvalidRequest, LaunchbayError, empty, named, random, zeros

X = {"array": "x"}
ARRAYS = {"x": {"dtype": "float32", "data": [[1, 2], [3, 4]]}, "y": {"dtype": "float32", "shape": [2, 2]}}


def step(op="aten.neg.default", **fields):
    return {"op": op, "args": {"self": X}, "results": ["y"]} | fields


def view(**fields):
    return X | {"shape": [2, 2], "strides": [1, 2]} | fields


def test_an_operator_on_a_view(server):
    reply = server.launch(arrays=ARRAYS, steps=[step("aten.add.Tensor", args={"self": view(), "other": 10})])
    assert reply["outputs"] == {"y": {"dtype": "float32", "shape": [2, 2], "data": [[11, 13], [12, 14]]}}
    assert reply["kernel"] == "aten.add.Tensor"
    assert server.http.get("/devices").json()["devices"][0]["torch"] == torch.__version__


def test_operators_and_kernels_take_turns(server):
    double = {"threads": 4, "args": [{"array": "y"}, {"array": "y"}, X, 4]}
    steps = [{"steps": [step(), double], "repeat": 3}]
    assert server.output("x", source=ADD, arrays=ARRAYS, steps=steps) == [[-8, -16], [-24, -32]]


def test_operators_outlast_a_module_that_is_loaded_afresh(server):
    source = "__device__ int runs; __global__ void k(float* y) { y[0] += ++runs; }"
    steps = [step(), {"source": source, "threads": 1, "args": [{"array": "y"}]}]
    reply = server.launch(arrays=ARRAYS, steps=steps, reference={"steps": steps}, trials=3, outputs=["y"])
    assert reply["verification"]["passed"] and reply["outputs"]["y"]["data"] == [[0, -2], [-3, -4]]


@pytest.mark.parametrize(
    ("code", "steps"),
    [
        ("unsupported", [step("aten.from_file.default")]),
        ("unsupported", [step("aten.neg.out")]),
        ("unsupported", [step("aten.neg.int")]),
        ("unsupported", [step("aten.neg.__class__")]),
        ("invalid_request", [step("os.system")]),
        ("invalid_request", [step(threads=1)]),
        ("invalid_request", [step(args=[X])]),
        ("invalid_request", [step(results=["z"])]),
        ("invalid_request", [step(), step(timed=False), step()]),
        ("invalid_request", [{"steps": [step(timed=False)], "repeat": 2}]),
        ("invalid_request", [{"source": ADD, "threads": 1, "args": [X, X, X, 1], "timed": False}]),
        ("argument_mismatch", [step(args={"self": view(offset=1)})]),
        ("argument_mismatch", [step(args={"self": view(dtype="float64")})]),
        ("argument_mismatch", [step(args={"self": X, "slef": 1})]),
        ("argument_mismatch", [step(args={"self": {"shape": [2]}})]),
        ("argument_mismatch", [step("aten.ones_like.default", args={"self": X, "device": "cuda:1"})]),
        ("argument_mismatch", [step("aten.sum.default")]),
        ("argument_mismatch", [step("aten.max.dim", args={"self": X, "dim": 0})]),
        ("argument_mismatch", [{"source": ADD, "threads": 1, "args": [view(), X, X, 1]}]),
        ("argument_mismatch", [step("aten.dropout.default", args={"input": None, "p": 0.5, "train": True})]),
        ("argument_mismatch", [step("aten.rand_like.default", args={"self": X, "generator": "mine"})]),
        ("argument_mismatch", [step(args={"self": X, "generator": 1})]),
        ("invalid_launch", [step(args={})]),
        ("invalid_launch", [step(args={"self": "text"})]),
        ("invalid_launch", [step("aten.softmax.int", args={"self": X, "dim": 7})]),
    ],
)
def test_bad_steps_are_refused(server, code, steps):
    server.refused(code, arrays=ARRAYS, steps=steps)
    assert server.output("y", arrays=ARRAYS, steps=[step()]) == [[-1, -2], [-3, -4]]


def test_an_operator_cannot_take_more_memory_than_the_device_has(server):
    greedy = step("aten.repeat.default", args={"self": X, "repeats": [1 << 17, 1 << 17]}, results=None)
    assert server.refused("out_of_memory", arrays=ARRAYS, steps=[step(), greedy])["step"] == 1
    assert server.output("y", arrays=ARRAYS, steps=[step()]) == [[-1, -2], [-3, -4]]


@pytest.mark.parametrize("timed", [True, False])
def test_operators_have_the_launchs_deadline(cpu_server, timed):
    square = {"self": X, "mat2": X}
    arrays = {"x": {"dtype": "float64", "shape": [4096, 4096]}}
    steps = [step("aten.mm.default", args=square, results=None, timed=timed)]
    assert cpu_server.refused("timeout", arrays=arrays, steps=steps, timeout=0.2)["step"] == 0


@pytest.mark.gpu
def test_compiling_an_operator_does_not_count_against_the_deadline():
    def compiled(x):
        names = "erfcx", "entr", "ndtri", "log_ndtr", "bessel_j0", "bessel_j1", "airy_ai"
        return [getattr(torch.special, name)(x.to(dtype)) for name in names for dtype in (torch.float, torch.double)]

    x = torch.rand(4)
    slow = {"source": "__global__ void k() { for (auto t = clock64(); clock64() - t < 1e10;); }", "threads": 1}
    with Server("--devices", "cuda:0") as server, Client(server.url) as gpu:
        assert gpu.call(compiled, x, reference=lambda x: compiled(x + 0), trials=2, timeout=0.5)
        assert server.refused("timeout", arrays=ARRAYS, steps=[slow, step("aten.sin.default")], timeout=0.5)


def test_a_server_without_torch_says_what_to_install(tmp_path):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").write_text("raise SystemExit('imported')")
    (tmp_path / "torch/version.py").write_text("")
    with Server(env={"PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}) as server:
        assert "torch" not in server.http.get("/devices").json()["devices"][0]
        assert "`torch` extra" in server.refused("unsupported", arrays=ARRAYS, steps=[step()])["detail"]


@pytest.mark.parametrize(
    "reference",
    [
        lambda a, b, c, n: c.copy_(a + b),
        lambda a, b, c, n: torch.add(a[:n], b[:n], out=c),
        lambda b, a: a.double() + b.double(),
        lambda x, y: x.add_(y),
    ],
)
def test_a_kernels_reference(gpu, reference):
    launch = {
        "threads": 64,
        "args": [random(64), np.arange(64, dtype="float32"), empty(64), 64],
        "reference": reference,
    }
    assert gpu.launch(source=ADD, **launch, trials=2)
    assert not gpu.launch(source=ADD.replace("+ b", "- b"), **launch)


def test_a_reference_of_a_template_with_named_arrays(gpu):
    source = (
        "template <class T> __global__ void twice(const T* x, T* y, T by) { y[threadIdx.x] = by * x[threadIdx.x]; }"
    )
    launch = {"threads": 3, "arrays": {"all": [1, 2, 3, 4], "y": zeros(3)}, "args": {"x": named("all", 1), "by": 2}}
    result = gpu.launch(source=source, kernel="twice<int>", **launch, reference=lambda x, y, by: x * by)
    assert result and result["y"].tolist() == [4, 6, 8]


def test_a_reference_of_steps_gets_the_arrays(gpu):
    steps = [{"args": [named("x"), named("x"), named("y"), 8]}, {"args": [named("x"), named("y"), named("y"), 8]}]
    arrays = {"x": random(8, "float32"), "y": zeros(8, "float32")}
    assert gpu.launch(source=ADD, threads=8, steps=steps, arrays=arrays, reference=lambda x: 3 * x, compare=["y"])


def test_an_unclear_reference_is_refused(cpu):
    source = "__global__ void k(float* a, float* b) {}"
    with pytest.raises(InvalidRequest, match="not clear which"):
        cpu.launch(source=source, threads=1, args=[random(2), random(2)], reference=lambda a, b: a + b)


def test_tuning_against_pytorch(timer):
    source = ADD.replace("+ b", "SIGN b")
    variants = [{"defines": {"SIGN": sign}} for sign in "-+"]
    args = [random(1 << 20), random(1 << 20), empty(1 << 20), 1 << 20]
    tuning = timer.tune(source=source, threads=1 << 20, args=args, variants=variants, reference=lambda a, b: a + b)
    assert [(each.index, each.status) for each in tuning.variants] == [(1, "ok"), (0, "mismatch")]
    assert 0.3 < tuning.best.benchmark.speedup < 3


def test_products_and_convolutions_do_not_use_tf32(timer):
    def both(x):
        return x @ x, torch.conv2d(x.view(4, 64, 32, 32), x[:72].view(64, 64, 3, 3))

    x = torch.randn(512, 512)
    for got, exact in zip(timer.call(both, x).value, both(x.double()), strict=True):
        assert (got - exact).abs().max() < 1e-3  # TF32 is wrong by 3e-2


def test_results_are_not_copied_on_the_clock(timer):
    x = random(1 << 26, "float32")
    fresh, in_place = (timer.call(f, x, benchmark=True).benchmark.median_us for f in (torch.neg, torch.neg_))
    as_reference = timer.call(torch.neg_, x, reference=torch.neg, benchmark=True).benchmark.reference_us
    assert max(fresh, as_reference) < 1.3 * in_place  # a copy would double it


LEFTOVERS = """
import contextlib, torch
from launchbay.binding import plan
from launchbay.devices.cuda import CudaDevice
from launchbay.operators.replay import OperatorRunner

device, blocks = CudaDevice("cuda:0"), []
array = plan.Array("x", "float32", (512, 512), 1 << 20, None)
addresses = [device.allocate(array.size) for _ in range(2)]
x, y = (plan.View(index, "float32", (512, 512), (512, 1), 0) for index in range(2))
allocate = device.allocate
device.allocate = lambda size: blocks.append((allocate(size), size)) or blocks[-1][0]
runner = OperatorRunner(device, "cuda:0", contextlib.nullcontext)
device.share(addresses[0], array.size).view("float32").set(torch.ones(1 << 18).numpy())
call = plan.OperatorCall(0, "aten.mm.default", b'{"self":{"tensor":0},"mat2":{"tensor":0}}', (x,), (y,), True)
start = runner.preparer([array, array], addresses)(call)
for _ in range(2):
    start()
    runner.release()
    assert (device.share(addresses[1], array.size).view("float32").get() == 512).all()
    assert blocks and not any(device.share(*block).get().any() for block in blocks)
"""


def test_nothing_that_an_operator_computed_stays_in_free_memory(gpu_server):
    subprocess.run([sys.executable, "-c", LEFTOVERS], check=True)


def test_an_index_out_of_range_is_a_fault_that_names_its_line(gpu):
    with pytest.raises(LaunchbayError, match=r"index|assert") as failure:
        gpu.call(lambda x, i: x[i], torch.ones(3), torch.tensor([7]))
    assert failure.value.code in ("kernel_fault", "invalid_launch")
    assert "test_steps.py line" in failure.value.__notes__[-1]
    assert gpu.call(torch.neg, torch.ones(1)).value.tolist() == [-1]
