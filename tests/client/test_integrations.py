"""The pytest plugin and the %%cuda magic, from an installed wheel and outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from client.support import ADD, environment

LAUNCH = f"source={ADD!r}, threads=3, args=[[1, 2, 3], [4, 5, 6], [0, 0, 0], 3]"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    pytest.importorskip("hatchling", reason="needs program: hatchling")
    folder = tmp_path_factory.mktemp("site")
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"]
    subprocess.run([sys.executable, "-m", "pip", *install, "--target", folder, Path(__file__).parents[2]], check=True)
    return folder


@pytest.fixture
def python(site, tmp_path):
    def run(*arguments, **variables):
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))  # it may have dependencies
        variables = environment(PYTHONPATH=path, IPYTHONDIR=str(tmp_path), COLUMNS="100", **variables)
        variables.pop("PYTEST_XDIST_WORKER", None)  # or other plugins take the inner run for a parallel one
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done.stdout + done.stderr

    return run


@pytest.fixture
def run_tests(python, tmp_path):
    def run(tests, **variables):
        (tmp_path / "test_mine.py").write_text(f"import pytest, sys\n{tests}")
        return python("-m", "pytest", "-q", "-rsf", "--strict-markers", "-W", "error", **variables)

    return run


def test_the_fixture_starts_a_server_and_the_marker_skips_without_a_gpu(run_tests, site):
    output = run_tests(
        f"""
@pytest.mark.launchbay_gpu
def test_needs_one():
    assert False

@pytest.mark.parametrize("case", [pytest.param(0, marks=pytest.mark.launchbay_gpu), 1])
def test_add(launchbay, case):
    assert sys.modules["launchbay"].__file__.startswith({str(site)!r})
    assert launchbay.launch({LAUNCH}, expect={{"c": [5, 7, 9]}})
""",
        LAUNCHBAY_DEVICES="cpu",
    )
    assert "1 passed, 2 skipped" in output and "needs a GPU" in output, output


def test_a_failed_assert_shows_the_mismatch_first(run_tests, server):
    output = run_tests(
        f"""
def test_named(launchbay):
    result = launchbay.launch({LAUNCH}, expect={{"c": [5, 8, 10]}})
    assert result

def test_inline(launchbay):
    assert launchbay.launch({LAUNCH}, expect={{"c": [5, 8, 10]}})

@pytest.mark.launchbay_gpu
def test_marked():
    pass
""",
        LAUNCHBAY_URL=server.url,
    )
    on_gpu = server.http.get("/devices").json()["devices"][0]["backend"] == "cuda"
    assert f"2 failed, 1 {'passed' if on_gpu else 'skipped'}" in output, output
    summary = [line for line in output.splitlines() if line.startswith("FAILED")]
    assert all("assert MISMATCH: c[1] is 7, not 8 (2 wrong)" in line for line in summary) and len(summary) == 2
    assert " ".join(output.split()).count("E [2] 9 10") == 2


def test_a_mismatch_that_nobody_looked_at_fails_its_test(python, tmp_path, cpu_server):
    (tmp_path / "test_mine.py").write_text(f"""
import pytest, warnings

@pytest.mark.parametrize("again", [0, 1])
def test_forgotten(launchbay, again):
    result = launchbay.launch({LAUNCH}, expect={{"c": [5, 8, 9]}})

def test_meant(launchbay):
    assert not launchbay.launch({LAUNCH}, expect={{"c": [5, 8, 9]}})
    warnings.warn("the test's own")

def test_refused(launchbay):
    launchbay.launch(source="__global__ void k() {{ missing; }}", threads=1)
""")
    output = python("-m", "pytest", "-q", "-rf", LAUNCHBAY_URL=cpu_server.url)
    assert "3 failed, 1 passed, 1 warning" in output and "the test's own" in output, output
    assert output.count("FAILED test_mine.py::test_forgotten") == 2 and "c has 1 wrong value" in output
    assert '"missing" is undefined' in output and "launchbay/client" not in output, output


def test_a_mismatch_is_blamed_on_its_own_test_wherever_its_result_is_held(python, tmp_path, cpu_server):
    (tmp_path / "test_mine.py").write_text(f"""
import gc, pytest

def wrong(client):
    return client.launch({LAUNCH}, expect={{"c": [5, 8, 9]}})

@pytest.fixture
def own(launchbay):
    return wrong(launchbay)

@pytest.fixture(scope="module")
def shared(launchbay):
    return wrong(launchbay)

class TestHeld:
    def test_attribute(self, launchbay):
        self.result = wrong(launchbay)

def test_cycle(launchbay):
    held = [wrong(launchbay)]
    held.append(held)

def test_innocent(shared):
    gc.collect()

@pytest.mark.filterwarnings("ignore")
def test_silenced(launchbay):
    wrong(launchbay)

def test_fixture(own):
    pass

def test_meant(own, shared):
    assert not own and not shared
""")
    output = python("-m", "pytest", "-q", "-rfE", LAUNCHBAY_URL=cpu_server.url)
    blamed = [line.split()[1].split("::")[-1] for line in output.splitlines() if line.startswith(("FAILED", "ERROR"))]
    assert blamed == ["test_attribute", "test_cycle", "test_silenced", "test_fixture"], output
    assert "MismatchWarning" not in output


def test_the_plugin_leaves_other_tests_alone(python, tmp_path):
    (tmp_path / "test_other.py").write_text("""
import pytest, sys

@pytest.mark.gpu
def test_other(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin("launchbay")
    assert not {"numpy", "msgspec", "httpx", "launchbay.client"} & set(sys.modules)
""")
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu\n")
    program = "import launchbay, pytest; pytest.main(['-q', '-W', 'error', '-p', 'no:schemathesis'])"
    output = python("-c", program, LAUNCHBAY_URL="not a URL")
    assert "1 passed in" in output, output


CELLS = f"""
from IPython.core.interactiveshell import InteractiveShell

shell = InteractiveShell.instance()
ADD = {ADD!r}

def cell(text):
    return shell.run_cell(text, store_history=False)

cell("%load_ext launchbay\\nimport numpy\\nx = numpy.arange(50, dtype='float32')\\ntwice = 2 * x")
shown = cell("%%cuda --as r --threads 50 a=x b=x c=zeros:50 n={{len(x)}} --expect c=twice\\n" + ADD).result
assert shown is shell.user_ns["r"] and shown.verification.passed and shown["c"][49] == 98
assert 'alt="Plot of c"' in shell.display_formatter.format(shown)[0]["text/html"]

cell('%%cuda --as module -D TIMES=3\\n#include "mine.h"\\n__global__ void k(int* x) {{ *x = TIMES * MINE; }}')
assert cell("module['k']([0], threads=1)['x']").result.tolist() == [21]

for wrong in ("%%cuda\\n\\n__global__ void k() {{ missing; }}", "%%cuda --thraeds 3\\n//", "%%cuda a=nope\\n//", "%%cuda '\\n//"):
    assert not cell(wrong).success
assert cell("%%cuda --help\\n//").success
print("all cells ran")
"""


def test_the_magic_runs_in_ipython(python, tmp_path, cpu_server):
    pytest.importorskip("IPython", reason="needs program: ipython")
    (tmp_path / "mine.h").write_text("#define MINE 7\n")
    output = python("-c", CELLS, LAUNCHBAY_URL=cpu_server.url)
    assert "all cells ran" in output and "Traceback" not in output, output
    assert "3 | __global__ void k() { missing; }" in output
    assert "unrecognized arguments: --thraeds" in output and '"nope" is not a number, a variable' in output
    assert "no closing quotation" in output and "usage: %%cuda" in output
