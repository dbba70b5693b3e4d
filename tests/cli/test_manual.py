"""Runs the examples of the client's and the command line's manual pages, in order, in an empty folder."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from client.support import environment

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {"client.md": ("python", [sys.executable, "-W", "error"]), "cli.md": ("sh", ["sh", "-ex"])}


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, server, tmp_path):
    language, interpreter = PAGES[page]
    examples = re.findall(rf"^```{language}\n(.*?)^```", (DOCS / page).read_text(), re.MULTILINE | re.DOTALL)
    if server.http.get("/devices").json()["devices"][0]["backend"] == "cpu":
        examples = [example for example in examples if not re.search("benchmark|tune", example)]
    assert len(examples) > 2
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    variables = environment(LAUNCHBAY_URL=server.url, PATH=path)
    done = subprocess.run([*interpreter, "-c", "\n".join(examples)], cwd=tmp_path, env=variables, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()
