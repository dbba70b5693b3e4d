"""Every folder of kernels/, sent with curl as its README says."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = Path(__file__).parents[2] / "kernels"
README = (KERNELS / "README.md").read_text()
PARTS = dict(re.findall(r"^\| `(\w+)` \| `(\w+=@[\w.]+)` \|", README, re.MULTILINE))
MISTAKES = {
    "vector_add": ("i < n", "i < n - 1"),
    "vector_add_ptx": ("add.f32", "sub.f32"),
    "increment": ("+= 1", "+= 2"),
    "sine_ptx": ("sin.approx", "cos.approx"),
    "sine_fast_math": ("sinf(x[i])", "sinf(x[i]) * 1.0001f"),
    "matmul": ("b[i * n + column]", "b[column * k + i]"),
    "matmul_tiled": ("start < k", "start + TILE <= k"),
    "reduction": ("half > 0", "half > 1"),
    "softmax_bfloat16": ("lanes > 0; lanes /= 2) total", "lanes > 1; lanes /= 2) total"),
    "stencil": ("x - 1 : width - 1", "x - 1 : 0"),
    "launcher": ("sum_squares<<<blocks,", "sum_squares<<<blocks - 1,"),
    "torch_extension": ("slope * x[i]", "0"),
}

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="needs program: curl")


@pytest.fixture
def folder(name, tmp_path):
    copy = shutil.copytree(KERNELS, tmp_path / "kernels") / name
    if (copy / "build.py").exists():
        subprocess.run([sys.executable, "build.py", "add.fatbin"], cwd=copy, check=True)
    return copy


def curl(url, folder):
    command = ["curl", "-sS", "--noproxy", "*", url, "-F", "request=@request.json", "-F", PARTS[folder.name]]
    reply = json.loads(subprocess.check_output(command, cwd=folder))
    assert "code" not in reply, reply
    return reply


def test_the_readme_lists_every_folder():
    assert PARTS.keys() == {path.parent.name for path in KERNELS.glob("*/request.json")}


@pytest.mark.parametrize("name", PARTS)
def test_the_example_verifies(server, folder):
    reply = curl(f"{server.url}/launch", folder)
    assert reply["verification"]["passed"], reply["verification"]
    assert reply["warnings"] == []


@pytest.mark.parametrize("name", MISTAKES)
def test_the_request_catches_a_mistake_in_the_kernel(server, folder, name):
    code = folder / PARTS[name].partition("@")[2]
    right, wrong = MISTAKES[name]
    assert code.read_text().count(right) == 1
    code.write_text(code.read_text().replace(right, wrong))
    assert not curl(f"{server.url}/launch", folder)["verification"]["passed"]


@pytest.mark.parametrize("name", ["matmul_tiled"])
def test_the_tile_can_be_tuned(gpu_server, folder):
    variants = json.loads(re.search(r"```json\n(.*?)```", README, re.DOTALL)[1])
    request = folder / "request.json"
    request.write_text(json.dumps(json.loads(request.read_text()) | variants))
    reply = curl(f"{gpu_server.url}/tune", folder)
    assert [variant["status"] for variant in reply["variants"]] == ["ok", "ok"], reply
