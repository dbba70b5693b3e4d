"""Triton kernels, compiled here and run on the server."""

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from launchbay import OutOfBounds, Unsupported, empty, random


@triton.jit
def scale(x, y, factor, n, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, y = x.to(tl.pointer_type(tl.float32)), y.to(tl.pointer_type(tl.float32))
    tl.store(y + at, tl.load(x + at * stride, mask=at < n) * factor, mask=at < n)


def scaled(x, factor=2.5, short=0):
    y = torch.empty(len(x) - short, device=x.device)
    scale[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, factor, len(x), x.stride(0), BLOCK=64)
    return y


@triton.jit
def product(a, b, c, size, TILE: tl.constexpr):
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, size, TILE):
        inner = start + tl.arange(0, TILE)
        total += tl.dot(tl.load(a + rows[:, None] * size + inner), tl.load(b + inner[:, None] * size + columns))
    tl.store(c + rows[:, None] * size + columns, total)


def test_strides_offsets_and_scalars(gpu):
    x = torch.randn(300)
    for view, factor in ((x, 2.5), (x[1::3], -3)):
        torch.testing.assert_close(gpu.call(scaled, view, factor).value, view * factor)


def test_kernels_between_operators(gpu):
    assert gpu.call(lambda x: scaled(scaled(x.sin()) + 1), random(160), reference=lambda x: x.sin() * 6.25 + 2.5)
    assert not gpu.call(scaled, random(160), reference=lambda x: x * 2)


def test_addresses_as_integers(gpu):
    def solve(x, y):
        scale[(1,)](x.data_ptr() + 16, y.data_ptr(), 2.5, 16, 1, BLOCK=64)

    assert gpu.call(solve, random(20), empty(16), reference=lambda x: x[4:] * 2.5)


def test_an_overrun_names_the_tensor_and_the_line(gpu):
    with pytest.raises(OutOfBounds) as failure:
        gpu.call(scaled, random(160), 2.5, 1)
    assert (failure.value.argument, failure.value.index) == ("result", 159)
    assert f"test_triton.py line {scaled.__code__.co_firstlineno + 2}" in failure.value.__notes__[-1]


def test_a_tensor_left_on_the_cpu_is_refused(cpu):
    with pytest.raises(ValueError, match="on the CPU"):
        cpu.call(lambda x: scale[(1,)](x, torch.empty(16), 2.5, 16, 1, BLOCK=64), random(16))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_matrix_product(gpu, dtype):
    def multiply(a, b):
        c = torch.empty_like(a)
        product[(2, 2)](a, b, c, 32, TILE=16)
        return c

    assert gpu.call(multiply, random((32, 32), dtype), random((32, 32), dtype), reference=torch.matmul)


@triton.autotune([triton.Config({"WASTE": waste}) for waste in (-1, 20_000, 0, 5_000)], key=["n"])
@triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["n"])})
@triton.jit
def increment(x, n, WASTE: tl.constexpr, BLOCK: tl.constexpr):
    tl.static_assert(WASTE >= 0)
    at = x + tl.arange(0, BLOCK)
    if n > 4:
        for _ in range(WASTE):
            tl.atomic_add(at, 0)
    tl.store(at, tl.load(at) + 1)


def incremented(x):
    y = x * 2
    increment[(1,)](y, len(x))
    return y


def test_autotuning_takes_the_first_that_compiles_where_nothing_can_be_timed(cpu):
    assert cpu.call(incremented, torch.ones(4)).value.tolist() == [3] * 4
    assert increment.best_config.kwargs == {"WASTE": 20_000}


def test_a_subclass_of_the_autotuner_may_compare_configurations_itself(cpu):
    class Tuner(triton.runtime.Autotuner):
        def run(self, *args, **kwargs):
            self.best_config = min(self.configs, key=lambda config: self._bench(*args, config=config, **kwargs))
            return self.fn.run(*args, **kwargs, **self.best_config.all_kwargs())

    tuner = Tuner(increment.fn, increment.arg_names, increment.configs, ["n"], None, None)
    assert cpu.call(lambda x: (tuner[(1,)](x, 4), x)[1], torch.ones(4)).value.tolist() == [2] * 4
    assert tuner.best_config.kwargs == {"WASTE": 20_000}
    with pytest.raises(Unsupported, match="benchmark=True"):
        cpu.call(lambda x: triton.testing.do_bench(x.sin), torch.ones(4))


def test_anything_with_an_address_is_a_pointer(gpu):
    class Backwards:
        def __init__(self, tensor):
            self.dtype, self.data_ptr = tensor.dtype, tensor[-1:].data_ptr

    def flipped(x, wrap=Backwards):
        y = torch.empty_like(x)
        scale[(1,)](wrap(x), triton.reinterpret(y, tl.float32), 2.5, len(x), -1, BLOCK=64)
        return y

    assert gpu.call(flipped, random(18), reference=lambda x: x.flip(0) * 2.5)
    with pytest.raises(ValueError, match="on the CPU"):
        gpu.call(flipped, random(18), lambda x: Backwards(torch.ones(18)))


@triton.jit
def row_products(a, b, y):
    rows, columns = tl.arange(0, 8), tl.arange(0, 32)
    scales = tl.load(a + rows)
    tl.store(y + rows, tl.sum(scales[:, None] * tl.load(b + columns)[None, :] * tl.load(a + columns)[None, :], 1))


@pytest.mark.parametrize("warps", [1, 4])
def test_copies_of_a_sum_that_differ_by_rounding_are_no_race(gpu, warps):
    def products(a, b):
        y = a.new_empty(8)
        row_products[(1,)](a, b, y, num_warps=warps)
        return y

    assert gpu.call(products, random(32), random(32), reference=lambda a, b: a[:8] * (a @ b), trials=3)


def test_autotuning_takes_the_fastest(timer):
    assert timer.call(incremented, torch.ones(32)).value.tolist() == [3] * 32
    assert increment.best_config.kwargs == {"WASTE": 0}


@triton.jit
def copy_tiles(source, y, ROWS: tl.constexpr):
    target = tl.make_tensor_descriptor(y, [64, 32], [32, 1], [ROWS, 32])
    target.store([tl.program_id(0) * ROWS, 0], source.load([tl.program_id(0) * ROWS, 0]) + 1)


def test_tensor_descriptors(gpu):
    def copy(x):
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        y = torch.empty_like(x)
        copy_tiles[(4,)](TensorDescriptor.from_tensor(x, [16, 32]), y, 16)
        return y

    assert gpu.call(copy, random((64, 32)), reference=lambda x: x + 1)


def test_a_kernel_inside_a_library_operator_and_an_autograd_function(cpu):
    @torch.library.custom_op("launchbay_test::scaled", mutates_args=(), device_types="cuda")
    def operator(x: torch.Tensor) -> torch.Tensor:
        return scaled(x)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return operator(x)

    assert cpu.call(lambda x: Function.apply(x), torch.ones(160)).value.tolist() == [2.5] * 160


FILE = """
import torch, triton, triton.language as tl

DEVICE = triton.runtime.driver.active.get_active_torch_device()
UNITS = triton.runtime.driver.active.utils.get_device_properties(DEVICE.index)["multiprocessor_count"]
WEIGHTS = torch.ones(4, device=DEVICE).to("cuda") * 3

@triton.jit
def weigh(x, w):
    tl.store(x + tl.arange(0, 4), tl.load(x + tl.arange(0, 4)) * tl.load(w + tl.arange(0, 4)))

def run(x):
    assert x.device == DEVICE and UNITS == torch.cuda.get_device_properties(0).multi_processor_count
    kernel = weigh.warmup(x, WEIGHTS, grid=(1,))
    kernel._init_handles()
    assert 0 < kernel.n_regs < 256
    kernel[(1, 1, 1)](x, WEIGHTS)
    torch.cuda.synchronize()
    return x
"""


def test_a_file_that_expects_a_gpu(gpu, tmp_path):
    (tmp_path / "kernel.py").write_text(FILE)
    assert gpu.call(gpu.import_file(tmp_path / "kernel.py").run, torch.ones(4)).value.tolist() == [3] * 4
    (tmp_path / "eager.py").write_text(FILE + "weigh[(1,)](WEIGHTS, WEIGHTS)")
    with pytest.raises(Unsupported, match=r"eager\.py line \d+: .* given to `call`"):
        gpu.import_file(tmp_path / "eager.py")


WRITTEN_BY_INDUCTOR = """
import torch, triton, triton.language as tl
from torch._C import _cuda_getCurrentRawStream as get_raw_stream
from torch._C._dynamo.guards import _empty_strided_cuda, _reinterpret_tensor, assert_size_stride

@triton.jit
def fused_neg(x, y):
    tl.store(y + tl.arange(0, 8), -tl.load(x + tl.arange(0, 8)))

def call(x):
    assert_size_stride(x, (2, 4), (4, 1))
    with torch.cuda._DeviceGuard(0):
        y = _empty_strided_cuda((2, 4), (4, 1), torch.float32)
        get_raw_stream(0)
        fused_neg[(1,)](x, y)
    return _reinterpret_tensor(y, (4, 2), (1, 4), 0), torch.ops.inductor._reinterpret_tensor(y, (2,), (2,), 3)
"""


def test_code_that_torch_compile_has_written_out(gpu, tmp_path):
    (tmp_path / "written.py").write_text(WRITTEN_BY_INDUCTOR)
    x = torch.arange(8.0).view(2, 4)
    transposed, part = gpu.call(gpu.import_file(tmp_path / "written.py").call, x).value
    assert torch.equal(transposed, -x.T) and part.tolist() == [-3, -5]
