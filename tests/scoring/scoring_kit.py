"""Runs `launchbay score` as a process."""

import importlib.util
import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from client.support import environment

ROOT = Path(__file__).parents[2]

needs_torch = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ("torch", "triton"))), reason="needs program: torch and triton"
)


def command(*words):
    return [sys.executable, "-m", "launchbay", "score", *map(str, words)]


def score(server, *words, status=0, key=""):
    variables = environment(LAUNCHBAY_URL=server.url, LAUNCHBAY_KEY=key)
    done = subprocess.run(command(*words), env=variables, capture_output=True, text=True)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


def scores(server, *words, **settings):
    lines = map(json.loads, score(server, *words, "--json", **settings).stdout.splitlines())
    return {line["candidate"]: line for line in lines}


def statuses(found):
    return {name: line["status"] for name, line in found.items()}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def on_gpu(server):
    return server.http.get("/devices").json()["devices"][0]["backend"] == "cuda"
