"""PTX from Triton and Numba, which are installed beside the GPU, and machine code for other cards."""

import base64
import subprocess
import sys

import numpy as np

from samples import ADD, add, packed

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def softmax(out, x, columns, BLOCK: tl.constexpr):
    at = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < columns
    row = tl.load(x + at, mask=inside, other=-float("inf"))
    weights = tl.exp(row - tl.max(row, axis=0))
    tl.store(out + at, weights / tl.sum(weights, axis=0), mask=inside)

x = torch.zeros(1, 1000, device="cuda")
kernel = softmax[(1,)](x, x, 1000, BLOCK=1024)
print(kernel.metadata.shared)
print(kernel.asm["ptx"])
"""
NUMBA = """
import numpy

numpy.row_stack = numpy.vstack  # numba-cuda needs this name, which NumPy 2.5 dropped

from numba import cuda, float32

def scale(x, factor):
    i = cuda.grid(1)
    if i < x.size:
        x[i] *= factor

print(cuda.compile_ptx_for_current_device(scale, (float32[::1], float32), abi="numba")[0])
"""


def printed_by(script, folder):
    (folder / "script.py").write_text(script)
    done = subprocess.run([sys.executable, folder / "script.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout


def test_triton(gpu_server, tmp_path):
    shared, _, ptx = printed_by(TRITON, tmp_path).partition("\n")
    x = np.random.default_rng(0).standard_normal((37, 1000), "float32")
    expected = np.exp(x.astype(float)) / np.exp(x.astype(float)).sum(1, keepdims=True)
    hidden = len(gpu_server.compile(ptx=ptx)["kernels"][0]["params"]) - 3
    args = [{"dtype": "float32", "shape": x.shape}, packed(x), 1000, *[None] * hidden]
    reply = gpu_server.launch(ptx=ptx, grid=37, shared_bytes=int(shared), args=args, expect={"arg0": packed(expected)})
    assert reply["verification"]["passed"] and reply["block"] == [128, 1, 1]


def test_numba(gpu_server, tmp_path):
    """An array is seven parameters: two owners, the count, the item size, the data, its length and its stride."""
    args = [None, None, 5, 4, {"dtype": "float32", "data": [1, 2, 3, 4, 5]}, 5, 4, {"dtype": "float32", "value": 0.5}]
    assert gpu_server.output("arg4", ptx=printed_by(NUMBA, tmp_path), threads=5, args=args) == [0.5, 1, 1.5, 2, 2.5]


def test_code_for_an_older_card_runs_from_its_ptx(server):
    assert server.output("c", **add(arch="sm_75")) == [5, 7, 9]


def test_machine_code_for_another_card_is_refused(server):
    module = server.compile(source=ADD, arch="sm_75")["module"]
    binary = base64.b64encode(server.http.get(f"/kernels/{module}/cubin").content).decode()
    server.refused("unsupported", binary=binary, threads=1, args=[None, None, None, {"dtype": "int32", "value": 0}])
