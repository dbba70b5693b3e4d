"""The programs in examples/, run as their README says."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Server

ROOT = Path(__file__).parents[2]
SCORING = ROOT / "examples/scoring"
KEY = "a-key-for-the-examples"
HEAD = "__global__ void rms_norm(const float* x, float* y, int columns)"


def run(url, *command, key=""):
    variables = os.environ | {"LAUNCHBAY_URL": url, "LAUNCHBAY_KEY": key, "no_proxy": "*"}
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs program: {program}")


def score(server, folder, *options, key=""):
    return run(server.url, sys.executable, SCORING / "score.py", folder, *options, key=key)


def scores(finished):
    assert finished.returncode == 0, finished.stderr
    return {line.pop("candidate"): line for line in map(json.loads, finished.stdout.splitlines())}


@pytest.fixture(scope="module")
def keyed_server():
    with Server(env={"LAUNCHBAY_KEYS": KEY}) as server:
        yield server


@pytest.fixture
def task(tmp_path):
    folder = shutil.copytree(SCORING, tmp_path / "task", ignore=shutil.ignore_patterns("candidates"))
    (folder / "candidates").mkdir()
    return folder


def test_curl(server):
    need("curl")
    finished = run(server.url, "sh", "examples/launch.sh")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    square, add = map(json.loads, finished.stdout.splitlines())
    assert (square["outputs"]["x"]["data"], add["outputs"]["c"]["data"]) == ([1, 4, 9], [5, 7, 9])


def test_node(cpu_server):
    need("node")
    finished = run(cpu_server.url, "node", "examples/launch.mjs")
    assert (finished.returncode, finished.stdout) == (0, "100000 of 100000 sums are right, on cpu\n"), finished.stderr


@pytest.mark.parametrize(
    ("program", "command"),
    [
        ("curl", ["sh", "examples/launch.sh"]),
        ("node", ["node", "examples/launch.mjs"]),
        (sys.executable, [sys.executable, "examples/scoring/score.py", "examples/scoring"]),
    ],
    ids=["curl", "node", "python"],
)
def test_each_sends_the_key_and_fails_with_a_wrong_one(keyed_server, program, command):
    need(program)
    assert run(keyed_server.url, *command, key=KEY).returncode == 0
    refused = run(keyed_server.url, *command, key="another")
    assert refused.returncode != 0 and "API key" in refused.stdout + refused.stderr


def test_the_sample_candidates_score_as_documented(server):
    found = scores(score(server, SCORING))
    lines = (ROOT / "docs/scoring.md").read_text().splitlines()
    documented = [json.loads(line) for line in lines if line.startswith('{"candidate"')]
    assert {name: line["status"] for name, line in found.items()} == {d["candidate"]: d["status"] for d in documented}
    assert '"colums" is undefined' in found["misspelt.cu"]["feedback"]
    on_gpu = server.http.get("/devices").json()["devices"][0]["backend"] == "cuda"
    assert found["warp_shuffle.cu"].keys() == ({"status", "median_us", "speedup"} if on_gpu else {"status"})


def test_a_score_holds_nothing_that_the_candidate_read(server, task):
    bodies = {
        "prints.cu": 'if (threadIdx.x == 0) printf("%f", x[0]);',
        "asserts.cu": 'if (threadIdx.x == 0) printf("%f", x[0]); assert(x[0] > 100);',
        "points.cu": "y[-1 - int(10 * fabsf(x[0]))] = 1;",
    }
    for name, body in bodies.items():
        (task / "candidates" / name).write_text(f"{HEAD} {{ {body} }}")
    assert scores(score(server, task, "--jobs", "2")) == {
        "prints.cu": {"status": "mismatch"},
        "asserts.cu": {"status": "kernel_fault"},
        "points.cu": {"status": "out_of_bounds"},
    }


def test_candidates_that_cannot_start_are_told_why(cpu_server, task):
    sources = {
        "includes.cu": '#include "../reference.cu"',
        "renamed.cu": HEAD.replace("rms_norm", "norm") + " {}",
        "short.cu": "__global__ void rms_norm(float* y) {}",
    }
    for name, source in sources.items():
        (task / "candidates" / name).write_text(source)
    found = scores(score(cpu_server, task, "--jobs", "1"))
    assert [line["status"] for line in found.values()] == ["compile_error", "unknown_kernel", "argument_mismatch"]
    assert all(line["feedback"] and "squares" not in line["feedback"] for line in found.values())


def test_a_broken_reference_scores_nobody(cpu_server, task):
    shutil.copy(SCORING / "candidates/warp_shuffle.cu", task / "candidates")
    shutil.copy(SCORING / "candidates/overruns.cu", task / "reference.cu")
    finished = score(cpu_server, task)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.startswith("Scoring stopped:")
