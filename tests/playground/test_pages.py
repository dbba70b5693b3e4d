"""How the pages are served, from a checkout and from a wheel."""

import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from harness import Server, problem

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("path", ["/", "/docs", "/playground/main.js", "/playground/icon.svg"])
def test_pages_have_a_strict_policy(cpu_server, path):
    reply = cpu_server.http.get(path)
    policy = reply.headers["content-security-policy"]
    assert reply.status_code == 200
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


@pytest.mark.parametrize("path", ["/playground/missing.js", "/playground/%2e%2e/settings.py", "/playground/"])
def test_nothing_else_is_served(cpu_server, path):
    problem(cpu_server.http.get(path), "not_found")


def test_the_reference_has_each_schema_that_it_refers_to(cpu_server):
    reply = cpu_server.http.get("/openapi.json")
    assert set(re.findall(r"#/components/schemas/(\w+)", reply.text)) <= reply.json()["components"]["schemas"].keys()


def test_a_wheel_serves_the_same_pages_and_examples(cpu_server, tmp_path):
    pytest.importorskip("hatchling", reason="needs program: hatchling")
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    site = tmp_path / "lib/python/site-packages"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    (site / "launchbay/playground/marker.js").write_text("// only in the wheel")
    with Server(env={"PYTHONPATH": str(site)}) as installed:
        assert installed.http.get("/playground/marker.js").status_code == 200
        assert "vector_add" in [example["name"] for example in installed.http.get("/playground/examples.json").json()]
        for path in ("/", "/docs", "/playground/main.js", "/playground/examples.json"):
            assert installed.http.get(path).content == cpu_server.http.get(path).content
