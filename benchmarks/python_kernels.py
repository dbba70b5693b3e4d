"""Times of Triton kernels and PyTorch operators through `call`, beside triton.testing.do_bench on this machine's GPU.

python -m benchmarks.python_kernels
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch.nn import functional

from launchbay import Client, random


@triton.jit  # type: ignore[untyped-decorator]
def _softmax_rows(x: tl.tensor, y: tl.tensor, WIDTH: tl.constexpr) -> None:
    at = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + at)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(y + at, weights / tl.sum(weights, 0))


@triton.jit  # type: ignore[untyped-decorator]
def _product_tiles(a: tl.tensor, b: tl.tensor, c: tl.tensor, size: tl.tensor) -> None:
    rows, columns = tl.program_id(0) * 128 + tl.arange(0, 128), tl.program_id(1) * 128 + tl.arange(0, 128)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, size, 64):
        inner = start + tl.arange(0, 64)
        total += tl.dot(tl.load(a + rows[:, None] * size + inner), tl.load(b + inner[:, None] * size + columns))
    tl.store(c + rows[:, None] * size + columns, total)


@triton.jit  # type: ignore[untyped-decorator]
def _nothing() -> None:
    pass


def nothing(_: torch.Tensor) -> None:
    _nothing[(1,)]()


def softmax(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    _softmax_rows[(len(x),)](x, y, x.shape[1])
    return y


def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    c = torch.empty_like(a)
    _product_tiles[(len(a) // 128, len(a) // 128)](a, b, c, len(a), num_warps=8)
    return c


def convolution(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return functional.max_pool2d(functional.conv2d(x, weights).relu(), 2)


CASES: dict[str, tuple[Callable[..., Any], str, list[tuple[int, ...]]]] = {
    "An empty Triton kernel": (nothing, "float32", [(1,)]),
    "Triton softmax, 4,096 x 1,024": (softmax, "float32", [(4096, 1024)]),
    "Triton softmax, 16,384 x 4,096": (softmax, "float32", [(16384, 4096)]),
    "Triton `float16` matrix product, 4,096": (product, "float16", [(4096, 4096)] * 2),
    "PyTorch addition, 16 Mi": (torch.add, "float32", [(1 << 24,)] * 2),
    "PyTorch row sums, 16,384 x 1,024": (partial(torch.sum, dim=1), "float32", [(16384, 1024)]),
    "PyTorch `float16` matrix product, 4,096": (torch.matmul, "float16", [(4096, 4096)] * 2),
    "PyTorch attention, 16 x 16 x 512 x 64": (
        functional.scaled_dot_product_attention,
        "float32",
        [(16, 16, 512, 64)] * 3,
    ),
    "PyTorch convolution, ReLU and pooling": (convolution, "float32", [(32, 32, 128, 128), (64, 32, 3, 3)]),
}


def _ours(gpu: Client, function: Callable[..., Any], args: list[Any], cache: str) -> float:
    benchmark = gpu.call(function, *args, benchmark={"cache": cache}, outputs=[]).benchmark
    assert benchmark is not None
    return benchmark.median_us


def main() -> None:
    torch.backends.cudnn.allow_tf32 = False
    print("| Function | Launchbay | `do_bench` | Less its events | Launchbay, clean cache |" + "\n" + "|---" * 5 + "|")
    events = None  # what do_bench adds to the first case, the empty kernel
    with Client.local("cuda:0") as gpu:
        for name, (function, dtype, shapes) in CASES.items():
            time.sleep(0.5)  # do_bench's steady load can leave the card at a lower clock rate
            args = [random(shape, dtype) for shape in shapes]
            cold, clean = (_ours(gpu, function, args, cache) for cache in ("cold", "clean"))
            tensors = [
                torch.empty(shape, dtype=getattr(torch, dtype), device="cuda").uniform_(-1, 1) for shape in shapes
            ]
            theirs = 1000 * triton.testing.do_bench(partial(function, *tensors), return_mode="median")
            events = theirs - cold if events is None else events
            print(f"| {name} | {cold:.1f} us | {theirs:.1f} us | {theirs - events:.1f} us | {clean:.1f} us |")


if __name__ == "__main__":
    main()
