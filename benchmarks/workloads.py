"""The work that Launchbay and its peers are all given."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.timing import Attempt, Attempts, ensure
from launchbay import Client, KernelFault, zeros

Array = NDArray[Any]
BLOCK = 256
SMALL = 1024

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
    ensure(got.dtype == expected.dtype and np.array_equal(got, expected), f"got {got!r}, expected {expected!r}")


def additions(open_caller: Connect, size: int = SMALL) -> Attempts:
    """The first element of both inputs changes each time, so that no cache of contents can stand in for the upload."""
    caller = open_caller()
    generator = np.random.default_rng()
    a, b = generator.random((2, size), np.float32)
    expected = a + b

    def check(first: np.float32, c: Array) -> None:
        expected[0] = first
        ensure_equal(c, expected)

    run = partial(caller.launch, "add", a, b)
    while True:
        a[0], b[0] = generator.random(2, np.float32)
        yield Attempt(run, partial(check, a[0] + b[0]))


def must_fault(launch: Callable[[], object]) -> Attempt:
    def run() -> object:
        try:
            return launch()
        except KernelFault as fault:
            return fault

    return Attempt(run, lambda outcome: ensure(isinstance(outcome, KernelFault), "a fault went unreported"))
