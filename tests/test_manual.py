"""Runs the manual's examples, and follows its links."""

import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

from client.support import environment

ROOT = Path(__file__).parents[1]
INTERPRETERS = {"python": [sys.executable, "-W", "error"], "sh": ["sh", "-ex"]}
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
MANUAL = [page for page in PAGES if page != "docs/architecture.md"]
NEEDS_GPU = re.compile("benchmark|tune|sweep|variants|profile")


def examples(page, language):
    """Each block in that language, with the `text` block that follows it before any other, which is what it prints."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    return [
        (code, output if next_kind == "text" else "")
        for (kind, code), (next_kind, output) in itertools.pairwise([*blocks, ("", "")])
        if kind == language
    ]


def on_cpu(server):
    return server.http.get("/devices").json()["devices"][0]["backend"] == "cpu"


SCRIPTS = [(page, language) for page in MANUAL for language in INTERPRETERS if examples(page, language)]
REQUEST_PAGES = [page for page in MANUAL if examples(page, "json")]


def test_the_examples_are_found():
    assert {("docs/tutorial.md", "python"), ("docs/tutorial.md", "sh"), ("README.md", "python")} <= set(SCRIPTS)
    assert "docs/api.md" in REQUEST_PAGES
    assert any(output for _, output in examples("docs/tutorial.md", "python"))


@pytest.mark.parametrize(("page", "language"), SCRIPTS)
def test_scripts_run_in_order_and_print_what_is_shown(page, language, server, tmp_path):
    if "import triton" in (ROOT / page).read_text() and not all(map(find_spec, ("torch", "triton"))):
        pytest.skip("needs program: torch and triton")
    runnable = [each for each in examples(page, language) if not (on_cpu(server) and NEEDS_GPU.search(each[0]))]
    script = "\n".join(code for code, _ in runnable).replace("http://127.0.0.1:8000", server.url)
    for folder in ("kernels", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    variables = environment(LAUNCHBAY_URL=server.url, PATH=path)
    (tmp_path / "example").write_text(script)
    command = [*INTERPRETERS[language], "example"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert done.returncode == 0 and '"detail"' not in done.stdout, done.stdout + done.stderr
    for _, output in runnable:
        assert output.strip() in done.stdout


@pytest.mark.parametrize("page", REQUEST_PAGES)
def test_requests_succeed(page, server):
    for request in (json.loads(code) for code, _ in examples(page, "json")):
        path = "/tune" if "variants" in request else "/launch"
        if on_cpu(server) and any(map(NEEDS_GPU.fullmatch, request)):
            assert "needs a GPU" in server.refused("unsupported", path, **request)["detail"]
        elif path == "/tune":
            assert {variant["status"] for variant in server.post(path, **request)["variants"]} == {"ok"}
        else:
            reply = server.launch(**request)
            assert not reply["warnings"] and reply.get("verification", {"passed": True})["passed"]


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []


@pytest.mark.parametrize("page", [ROOT / page for page in (*PAGES, "CHANGELOG.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], anchor
