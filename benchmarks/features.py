"""One request for each feature of the API, each on its own kernel, with the outputs that it must give."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from benchmarks.workloads import Array, unseen_number
from launchbay import Client


@dataclass
class Feature:
    """Parameters take the entries of `arrays` by name. `options` is the rest for the command line, which
    without them reads `fields` from a file."""

    name: str
    code: dict[str, str | bytes]
    fields: dict[str, Any]
    arrays: dict[str, Array]
    outputs: dict[str, Array]
    options: list[str] | None
    route: str = "launch"
    verified: bool = False
    members: list["Feature"] = field(default_factory=list)  # of a batch, whose arrays are theirs under longer names

    @property
    def needs_gpu(self) -> bool:
        return "binary" in self.code or self.route == "tune"


def _kernel(name: str, parameters: str, statement: str) -> str:
    index = "int i = blockIdx.x * blockDim.x + threadIdx.x;"
    return f"__global__ void {name}({parameters}, int n) {{\n    {index}\n    if (i < n) {statement};\n}}\n"


_SAXPY = _kernel("saxpy", "const float* x, float* y", "y[i] += 2 * x[i]")
_TWICE = _kernel("twice", "const float* x, float* y", "y[i] += x[i] + x[i]")
_NEGATE = _kernel("negate", "double* x", "x[i] = -x[i]")
_INCREMENT = _kernel("increment", "double* x", "x[i] += 1")
_GATHER = _kernel("gather", "const float* table, const int* places, float* y", "y[i] = table[places[i]]")
_HISTOGRAM = _kernel("histogram", "const unsigned char* x, unsigned* bins", "atomicAdd(bins + x[i], 1u)")
_REVERSE = _kernel("reverse", "const short* x, short* y", "y[i] = x[n - 1 - i]")
_MASK = _kernel("mask", "long long* x", "x[i] &= 255")
_PROGRAM = f"""
#include <algorithm>
#include <cstdio>
#include <vector>

{_kernel("clip", "float* x", "x[i] = std::min(x[i], 0.5f)")}
int main() {{
    std::vector<float> host(1024, 1.0f);
    float* x;
    cudaMalloc(&x, 4096);
    cudaMemcpy(x, host.data(), 4096, cudaMemcpyHostToDevice);
    clip<<<4, 256>>>(x, 1024);
    std::printf("%d\\n", int(cudaDeviceSynchronize()));
}}
"""
_SOLVE = f"""#include <cuda_runtime.h>
{_kernel("difference", "const float* x, float* y", "y[i] = x[i] - x[i ? i - 1 : 0]")}
{_kernel("rectify", "const float* x, float* y", "y[i] = fmaxf(x[i], 0)")}
extern "C" void solve(const float* x, float* y, int n) {{
    float* steps;
    cudaMalloc(&steps, n * sizeof(float));
    difference<<<(n + 127) / 128, 128>>>(x, steps, n);
    rectify<<<(n + 511) / 512, 512>>>(steps, y, n);
    cudaFree(steps);
}}
"""
_FORWARD = f"""#include <torch/extension.h>
template <class T> {_kernel("square", "const T* x, T* y", "y[i] = x[i] * x[i]")}
torch::Tensor forward(torch::Tensor x) {{
    TORCH_CHECK(x.is_cuda(), "x must be a CUDA tensor");
    auto y = torch::empty_like(x);
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "square", [&] {{
        square<<<(x.numel() + 255) / 256, 256>>>(x.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), x.numel());
    }});
    return y;
}}
"""
_BATCH = 50


def features(client: Client, n: int) -> Iterator[Feature]:
    generator = np.random.default_rng(n)
    x, y = generator.random((2, n), np.float32)
    doubles = generator.random(n)
    places = generator.permutation(n).astype(np.int32)
    octets = generator.integers(0, 256, n, np.uint8)
    shorts, longs = places.astype(np.int16), places.astype(np.int64)

    launch: dict[str, Any] = {"threads": n, "args": {"n": n}}
    options = ["--threads", str(n), f"n={n}"]
    bins = np.bincount(octets, minlength=256).astype(np.uint32)
    yield Feature("source", {"source": _HISTOGRAM}, launch, {"x": octets, "bins": bins * 0}, {"bins": bins}, options)
    yield Feature("whole program", {"source": _PROGRAM}, launch, {"x": x}, {"x": np.minimum(x, 0.5)}, options)

    # Built code has no parameter names.
    ptx = client.ptx(client.compile(source=_REVERSE))
    unnamed: dict[str, Array] = {"arg0": shorts, "arg1": shorts * 0}
    fields = {"threads": n, "args": {"arg2": n}}
    yield Feature("PTX", {"ptx": ptx}, fields, unnamed, {"arg1": shorts[::-1]}, [*options[:2], f"arg2={n}"])
    cubin = client.cubin(client.compile(source=_MASK))
    fields = {"threads": n, "args": {"arg1": n}}
    yield Feature(
        "cubin", {"binary": cubin}, fields, {"arg0": longs}, {"arg0": longs & 255}, [*options[:2], f"arg1={n}"]
    )

    fields = {"steps": [launch | {"kernel": name} for name in ("negate", "increment")], "repeat": 3}
    thrice = 1 - (1 - (1 - doubles))
    yield Feature("steps", {"source": _NEGATE + _INCREMENT}, fields, {"x": doubles}, {"x": thrice}, None)

    table = client.upload(x).id
    fields = {"threads": n, "args": {"table": {"buffer": table}, "y": {"shape": [n]}, "n": n}}
    stored = [*options, f"table=buffer:{table}", f"y=zeros:{n}"]
    yield Feature("buffer", {"source": _GATHER}, fields, {"places": places}, {"y": x[places]}, stored)

    code: dict[str, str | bytes] = {"source": _SAXPY + _TWICE}
    launch, options = launch | {"kernel": "saxpy"}, [*options, "--kernel", "saxpy"]
    fields = launch | {"expect": {"y": {"array": "wanted"}}}
    arrays = {"x": x, "y": y, "wanted": y + 2 * x}
    yield Feature("expect", code, fields, arrays, {}, options, verified=True)

    fields, options = launch | {"reference": {"kernel": "twice"}}, [*options, "--reference-kernel", "twice"]
    yield Feature("reference", code, fields, {"x": x, "y": y}, {}, options, verified=True)

    fields = fields | {"variants": [{"block": 128}, {"block": 256}], "benchmark": {"seconds": 0.005}}
    options = [*options, "--block", "128,256", "--seconds", "0.005"]
    yield Feature("tune", code, fields, {"x": x, "y": y}, {}, options, route="tune", verified=True)


def solve_launcher(n: int) -> Feature:
    x = np.random.default_rng().random(n, np.float32)
    fields, options = {"entry": "solve", "args": {"y": {"shape": [n]}, "n": n}}, [f"y=zeros:{n}", f"n={n}"]
    rises = np.maximum(np.diff(x, prepend=x[0]), 0)
    return Feature("solve launcher", {"source": _SOLVE}, fields, {"x": x}, {"y": rises}, options)


def forward_launcher(n: int) -> Feature:
    x = np.random.default_rng().random(n)
    return Feature("forward launcher", {"source": _FORWARD}, {"entry": "forward"}, {"x": x}, {"result": x * x}, [])


def batch(n: int) -> Feature:
    """The elements are shared out between launches of different lengths."""
    members = []
    for length in range(n // _BATCH, n // _BATCH + _BATCH):
        x = np.random.default_rng().random(length)
        fields = {"threads": length, "args": {"n": length}}
        members.append(Feature("negate", {"source": _NEGATE}, fields, {"x": x}, {"x": -x}, None))
    arrays = {f"{number}.x": each.arrays["x"] for number, each in enumerate(members)}
    outputs = {f"{number}.x": each.outputs["x"] for number, each in enumerate(members)}
    return Feature(f"batch of {_BATCH}", {}, {}, arrays, outputs, None, route="launches", members=members)


def nvcc_build(n: int) -> Feature:
    x, number = np.random.default_rng().integers(0, 1 << 31, n, np.uint32), unseen_number()
    source = _kernel("scramble", "unsigned* x", f"x[i] ^= {number}u")
    fields = {"compiler": "nvcc", "threads": n, "args": {"n": n}}
    options = ["--compiler", "nvcc", "--threads", str(n), f"n={n}"]
    return Feature("a new kernel", {"source": source}, fields, {"x": x}, {"x": x ^ number}, options)
