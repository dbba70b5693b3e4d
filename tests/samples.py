"""Kernels and encodings that several test files use."""

import base64
import io

import numpy as np

from launchbay.protocol.dtypes import DTYPES

ADD = """
extern "C" __global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}
"""
UNTOUCHED = "__global__ void untouched(void* x) {}"


def add(**changes):
    """A small correct launch, with some fields or arguments replaced."""
    args = {"a": [1, 2, 3], "b": [4, 5, 6], "c": {"shape": [3]}, "n": 3} | changes.pop("args", {})
    return {"source": ADD, "threads": 3, "args": args} | changes


def one(body, parameters="float* x", **fields):
    """A launch of one thread, unless `fields` say otherwise."""
    return {"source": f"__global__ void k({parameters}) {{ {body} }}", "threads": 1} | fields


def packed(array):
    return {"dtype": array.dtype.name, "shape": array.shape, "base64": base64.b64encode(array.tobytes()).decode()}


def unpacked(output):
    return np.frombuffer(base64.b64decode(output["base64"]), DTYPES[output["dtype"]]).reshape(output["shape"])


def made(server, **array):
    """An array's initial content, as the device holds it."""
    return unpacked(server.launch(source=UNTOUCHED, threads=1, args=[array], encoding="base64")["outputs"]["x"])


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
