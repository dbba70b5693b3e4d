"""A small request costs little. EXTREMES_ROUNDS and EXTREMES_SEED search further."""

import base64
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Server
from launchbay.binding.inputs import Inputs, Uploads
from launchbay.binding.variants import apply_variant
from launchbay.protocol.requests import TUNE_REQUEST
from safety.safety_kit import settings, spin
from samples import UNTOUCHED, add, one


def test_extreme_requests_cost_memory_and_a_reply_in_proportion_to_their_job():
    options = [f"--rounds={os.environ.get('EXTREMES_ROUNDS', 3)}", f"--seed={os.environ.get('EXTREMES_SEED', 0)}"]
    command = [sys.executable, "-m", "benchmarks.extremes", *options, "--longest-wait=inf"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert run.returncode == 0 and run.stdout.endswith("passed\n"), run.stdout + run.stderr


@pytest.mark.parametrize("dtype", ["int8", "bool", "complex64"])
def test_an_empty_output_is_a_short_reply(shared, dtype):
    shape = [1 << 20, *[1] * 30, 0]
    reply = shared.launch(source=UNTOUCHED, threads=1, args=[{"dtype": dtype, "shape": shape}])
    assert reply["outputs"]["x"] == {"dtype": dtype, "shape": shape, "data": []}


def peak_mebibytes(server):
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[0]) >> 10


@pytest.mark.parametrize("path", ["/launch", "/tune"])
def test_a_binary_is_held_once_for_all_steps_and_variants(shared, path):
    module = shared.compile(source="__device__ int t[1 << 18] = {1}; __global__ void k(int* y) { *y = t[*y]; }")
    binary = base64.b64encode(shared.http.get(f"/kernels/{module['module']}/cubin").content).decode()
    many = {"steps": [{"options": []}] * 300}
    if path == "/tune":
        many = {"expect": {"y": [1]}, "variants": [{"options": []}] * 300}
    Path(f"/proc/{shared.process.pid}/clear_refs").write_text("5")
    before = peak_mebibytes(shared)
    reply = shared.http.post(path, json={"binary": binary, "threads": 1, "arrays": {"y": [0]}} | many)
    assert "only machine code" in reply.text
    assert peak_mebibytes(shared) - before < 50


def test_variants_that_amend_an_array_share_its_bytes():
    variants = [{"args": {"a": {"shape": shape}}} for shape in ([3], [1, 3], [3, 1])]
    request = TUNE_REQUEST.validate_python(add(expect={"c": [0]}, variants=variants))
    inputs = Inputs(request, Uploads({}), None)
    arrays = [inputs.resolve(apply_variant(request, each).args["a"], "a", "float32") for each in request.variants]
    assert [array.shape for array in arrays] == [(3,), (1, 3), (3, 1)]
    assert len({array.source for array in arrays}) == 1


def test_a_low_limit_on_time_is_the_default_timeout():
    with Server(env=settings(max_timeout=0.5)) as server:
        assert server.output("c", **add()) == [5, 7, 9]
        unstated = {name: value for name, value in spin(40).items() if name != "timeout"}
        assert "0.5 s" in server.refused("timeout", **unstated)["detail"]
        server.refused("invalid_request", **add(timeout=10))


def test_many_trials_do_not_hold_the_device_beyond_their_time(shared):
    """Making and comparing the arrays is what takes long here, and `timeout` counts only the kernels."""
    args = [{"shape": 1 << 18, "random": {}}, {"shape": 1 << 18}]
    request = one("*y = *x;", "const float* x, float* y", args=args, reference={}, trials=1000, timeout=0.2)
    held = shared.metric("launchbay_device_busy_seconds_total")
    shared.refused("timeout", **request)
    assert shared.metric("launchbay_device_busy_seconds_total") - held < 2 * 0.2 + 5 + 5  # loading, and ending a worker


def test_the_launchers_of_all_steps_share_one_limit(shared):
    source = """__global__ void k(char* x) {}
    void upload() {
        static char table[8 << 20];
        char* x;
        cudaMalloc(&x, sizeof table);
        cudaMemcpy(x, table, sizeof table, cudaMemcpyHostToDevice);
        k<<<1, 1>>>(x);
    }"""
    refusal = shared.refused("launcher_failed", source=source, steps=[{"entry": "upload"}] * 256)
    assert refusal["step"] == 7 and "67,108,864" in refusal["detail"]
