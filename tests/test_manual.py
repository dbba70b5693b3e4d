"""Runs the manual's examples, and follows its links."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from client.support import environment

ROOT = Path(__file__).parents[1]
INTERPRETERS = {"python": [sys.executable, "-W", "error"], "sh": ["sh", "-ex"]}
SCRIPTS = [
    ("README.md", "sh"),
    ("README.md", "python"),
    ("docs/api.md", "sh"),
    ("docs/client.md", "python"),
    ("docs/cli.md", "sh"),
]
REQUEST_PAGES = ["docs/api.md", "docs/arguments.md", "docs/verification.md", "docs/benchmarking.md"]


def examples(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found


def on_cpu(server):
    return server.http.get("/devices").json()["devices"][0]["backend"] == "cpu"


@pytest.mark.parametrize(("page", "language"), SCRIPTS)
def test_scripts_run_in_order(page, language, server, tmp_path):
    runnable = [each for each in examples(page, language) if not (on_cpu(server) and re.search("benchmark|tune", each))]
    script = "\n".join(runnable).replace("http://127.0.0.1:8000", server.url)
    shutil.copytree(ROOT / "kernels", tmp_path / "kernels")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    variables = environment(LAUNCHBAY_URL=server.url, PATH=path)
    done = subprocess.run([*INTERPRETERS[language], "-c", script], cwd=tmp_path, env=variables, capture_output=True)
    assert done.returncode == 0 and b'"detail"' not in done.stdout, (done.stdout + done.stderr).decode()


@pytest.mark.parametrize("page", REQUEST_PAGES)
def test_requests_succeed(page, server):
    for request in map(json.loads, examples(page, "json")):
        path = "/tune" if "variants" in request else "/launch"
        if on_cpu(server) and request.keys() & {"variants", "benchmark"}:
            assert "needs a GPU" in server.refused("unsupported", path, **request)["detail"]
        elif path == "/tune":
            assert {variant["status"] for variant in server.post(path, **request)["variants"]} == {"ok"}
        else:
            reply = server.launch(**request)
            assert not reply["warnings"] and reply.get("verification", {"passed": True})["passed"]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
