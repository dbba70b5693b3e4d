"""The work that Launchbay and its peers are all given."""

import itertools
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.timing import Attempt, Attempts, WrongResult, ensure
from launchbay import Client, KernelFault, zeros

Array = NDArray[Any]
BLOCK = 256
SMALL = 1024
_SIZES = 512  # more than any cache of requests holds

ADD = """
extern "C" __global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}

extern "C" __global__ void fault(const float* a, const float* b, float* c, int n) {
    if (blockIdx.x + threadIdx.x == 0) *(volatile float*)(8ull * n) = a[0];
}
"""


class Caller(Protocol):
    def launch(self, kernel: str, a: Array, b: Array) -> Array:
        """Sends both inputs to a kernel of ADD, and returns its output."""


Connect = Callable[[], Caller]


def connect(url: str, key: str | None = None) -> Client:
    return Client(url, key=key, timeout=30, retry_seconds=5)


class LaunchbayCaller:
    def __init__(self, url: str, key: str | None = None) -> None:
        module = connect(url, key).compile(source=ADD)
        self._kernels = {name: module[name] for name in module}

    def launch(self, kernel: str, a: Array, b: Array) -> Array:
        return self._kernels[kernel](a, b, zeros(a.size), a.size, threads=a.size)["c"]


def blocks(threads: int, block: int = BLOCK) -> int:
    return -(-threads // block)


def unseen_number() -> int:
    """For a constant that makes a kernel new to every cache."""
    return secrets.randbits(31)


def ensure_equal(got: Array, expected: Array) -> None:
    if got.dtype != expected.dtype or not np.array_equal(got, expected):  # printing an array takes milliseconds
        raise WrongResult(f"got {got!r}, expected {expected!r}")


def differing_inputs(size: int) -> Iterator[tuple[Array, Array, Array]]:
    """Two inputs and their sum. The length and the values change each time, so that no cache has seen the request."""
    a, b = np.random.default_rng().random((2, size + 2 * _SIZES), np.float32)
    total = a + b
    for start in itertools.count():
        part = slice(start % (_SIZES + 1), start % (_SIZES + 1) + size - _SIZES // 2 + start * 37 % _SIZES)
        yield a[part], b[part], total[part]


def additions(open_caller: Connect, size: int = SMALL) -> Attempts:
    caller = open_caller()
    for a, b, total in differing_inputs(size):
        yield Attempt(partial(caller.launch, "add", a, b), partial(ensure_equal, expected=total))


def must_fault(launch: Callable[[], object]) -> Attempt:
    def run() -> object:
        try:
            return launch()
        except KernelFault as fault:
            return fault

    return Attempt(run, lambda outcome: ensure(isinstance(outcome, KernelFault), "a fault went unreported"))
