"""Servers on hosts and cards unlike this one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import Server

HERE = Path(__file__).parent


def with_site(folder, text):
    """The variables under which every Python process first runs this text."""
    (folder / "sitecustomize.py").write_text(text)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def stand_in(folder, **macros):
    """The variables of a server whose card is the stand-in driver's."""
    if not shutil.which("gcc"):
        pytest.skip("needs program: gcc")
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1", HERE / "driver.c"]
    subprocess.run([*command, "-ldl", *(f"-D{name}={value}" for name, value in macros.items())], check=True)
    site = with_site(folder, (HERE / "without_runtime.py").read_text())
    libraries = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return site | {"LD_LIBRARY_PATH": libraries, "LAUNCHBAY_DEVICES": "cuda"}


def refusal(env, *arguments):
    """What a command prints when its server cannot start."""
    server = Server(env=env)
    command = [sys.executable, "-m", "launchbay", *(arguments or ["serve"])]
    with server._folder:
        run = subprocess.run(command, env=server.env, capture_output=True, text=True, timeout=120)
    assert run.returncode == 2 and "Traceback" not in run.stderr, run
    return " ".join(run.stderr.split())
