"""What the compiler service's tests share."""

import asyncio
import itertools
import shutil
import subprocess

import psutil
import pytest
import uvloop

from family import named
from launchbay.compiler.service import Compiler
from launchbay.protocol.code import Code
from launchbay.settings import Settings
from launchbay.store import Store

ANN, BOB = "a" * 32, "b" * 32
HEADER = ".version 7.8\n.target sm_75\n.address_size 64\n"

VARIED = """
#include <cassert>
#include <cstdio>
#include <cuda_fp16.h>
struct Big { char bytes[5000]; };
__constant__ float table[16];
namespace stats { __device__ double total; }
__device__ __noinline__ float pick(const float* p, int n) {
    float copy[30];
    for (int i = 0; i < 30; i++) copy[i] = p[i];
    return copy[n % 30];
}
__device__ __noinline__ float spare(int n) { extern __shared__ float rest[]; return rest[n]; }
extern "C" __global__ void plain(float* a, char c, double d) { *a = table[c] + d + stats::total; }
extern "C" __global__ void __launch_bounds__(128) fixed(float* a, int n) {
    __shared__ float tile[100];
    tile[n] = *a;
    __syncthreads();
    *a = tile[n + 1];
}
extern "C" __global__ void dynamic(float* a, int n) { *a = spare(n); }
extern "C" __global__ void stack(float* a, int n) { *a = pick(a, n); }
extern "C" __global__ void large(Big big, char* out) { *out = big.bytes[*out]; }
extern "C" __global__ void talk(int** p, int n) { printf("%d\\n", n); assert(n); *p = (int*)malloc(4); }
__global__ void typed(const __half* x, float4 v, unsigned long n, float* y) { y[n] = float(*x) + v.w; }
#if __CUDA_ARCH__ >= 900
extern "C" __global__ void __cluster_dims__(2, 1, 1) pair() {}
#endif
"""

_numbers = itertools.count()


def fresh():
    """Source that no test has compiled yet."""
    return Code(source=f'extern "C" __global__ void k(int* x) {{ *x = {next(_numbers)}; }}')


def endless():
    """Source that takes many minutes to preprocess, in little memory."""
    doubling = "".join(f"#define M{level + 1} M{level} M{level}\n" for level in range(40))
    return Code(source=f"#define M0\n{doubling}M40\n{fresh().source}")


def nvcc(folder, source, *options, name="k.cu"):
    if not shutil.which("nvcc"):
        pytest.skip("needs program: nvcc")
    (folder / name).write_text(source)
    subprocess.run(["nvcc", *options, name, "-o", "k.out"], cwd=folder, check=True)
    return (folder / "k.out").read_bytes()


class Node:
    """A Compiler and its event loop, for tests that are not coroutines."""

    def __init__(self, folder, **settings):
        self.settings = Settings(data_dir=folder, **{"compilers": 2} | settings)
        self.store = Store(self.settings)
        self.compiler = Compiler(self.settings, self.store.modules)
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self.run = self._runner.run

    def __enter__(self):
        before = set(psutil.Process().children())
        self.run(self.compiler.start())
        (self.fork_server,) = set(psutil.Process().children()) - before
        return self

    def __exit__(self, *_):
        with self._runner:
            self.run(self.compiler.close())

    def build(self, code, arch="sm_90", instances=(), owner=ANN):
        return self.run(self.compiler.build(owner, code, arch, instances))

    def artifact(self, arch="sm_90", **fields):
        return self.build(Code(**fields), arch)[0]

    def processes(self):
        return set(named(self.fork_server.children(), "lb-compile", "lb-compile:busy"))

    def busy(self):
        return named(self.fork_server.children(), "lb-compile:busy")


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
