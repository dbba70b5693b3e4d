"""The programs in examples/, run as their README says."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import Server

ROOT = Path(__file__).parents[2]
KEY = "a-key-for-the-examples"


def run(url, *command, key=""):
    variables = os.environ | {"LAUNCHBAY_URL": url, "LAUNCHBAY_KEY": key, "no_proxy": "*"}
    return subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs program: {program}")


@pytest.fixture(scope="module")
def keyed_server():
    with Server(env={"LAUNCHBAY_KEYS": KEY}) as server:
        yield server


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
    ],
    ids=["curl", "node"],
)
def test_each_sends_the_key_and_fails_with_a_wrong_one(keyed_server, program, command):
    need(program)
    assert run(keyed_server.url, *command, key=KEY).returncode == 0
    refused = run(keyed_server.url, *command, key="another")
    assert refused.returncode != 0 and "API key" in refused.stdout + refused.stderr
