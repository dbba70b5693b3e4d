"""The command line with a whole request in a file."""

import base64
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from cli.test_commands import SCALE, run
from client.support import ADD
from launchbay.cli import fields
from launchbay.cli.parser import parse

KERNELS = Path(__file__).parents[2] / "kernels"
SHIFTED = {"threads": 3, "args": {"a": {"array": "x"}, "b": {"array": "x", "offset": 1}, "c": {"shape": 3}, "n": 3}}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("add.cu").write_text(ADD)


def save(request):
    Path("request.json").write_text(json.dumps(request), encoding="utf-8-sig")


def test_steps_run_from_a_request_beside_the_code(server):
    words = f"run {KERNELS}/reduction/sum.cu --request {KERNELS}/reduction/request.json"
    assert "passed: total" in run(words, LAUNCHBAY_URL=server.url)


def test_options_add_to_the_request(cpu_server):
    np.save("x", np.float32([1, 2, 4, 8]))
    save(SHIFTED | {"source": ADD, "arrays": {"x": [0, 0, 0, 0]}})
    words = "run request.json --array x=x.npy n=2 --grid 1 --block 32 --expect c=[3,6,0]"
    assert "passed: c" in run(words, LAUNCHBAY_URL=cpu_server.url)


def test_a_misspelt_array_is_refused(cpu_server):
    save(SHIFTED | {"arrays": {"x": [0, 0, 0, 0]}, "expect": {"c": [0, 0, 0]}})
    output = run("run add.cu --request request.json --array xs=ones:4", 2, LAUNCHBAY_URL=cpu_server.url)
    assert '--array xs: neither the request nor the code names "xs"' in output


def test_an_array_may_be_named_by_a_parameter_alone(cpu_server):
    words = "run add.cu --threads 1 --array a=[2] b=[3] c=empty:1 n=1 --expect c=[5]"
    assert "passed: c" in run(words, LAUNCHBAY_URL=cpu_server.url)


def test_options_add_to_the_requests_reference(cpu_server):
    save({"source": ADD, "threads": 2, "args": [[1, 2], [3, 4], [0, 0], 2], "reference": {}, "strict": True})
    output = run("run request.json --reference-grid 1 --reference-block 1", 1, LAUNCHBAY_URL=cpu_server.url)
    assert "c" in output and "expected" in output


def test_the_compiler_option_reaches_a_request_with_its_own_code():
    save({"source": ADD})
    assert fields.launch(parse(["run", "request.json", "--compiler", "nvcc"]), {}, {})["compiler"] == "nvcc"


def test_a_binary_in_a_request_is_base64(cpu_server):
    cubin = cpu_server.http.get(f"/kernels/{cpu_server.compile(source=ADD)['module']}/cubin").content
    save({"binary": base64.b64encode(cubin).decode(), "threads": 1})
    assert "has only machine code" in run("run request.json", 2, LAUNCHBAY_URL=cpu_server.url)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1]", "must hold a request"),
        ('{"threads": 1,}', "request.json: JSON is malformed"),
        ('{"é": 1,\n "args": [[1, NaN]]}', 'line 2, column 15: "args": [[1, NaN]]}\nValues that are not finite'),
        ('{"args": [-Infinity]}', 'are written "nan", "inf" and "-inf"'),
        ('{"threads": 1', "ends before its last bracket"),
        ("\n", "request.json is empty"),
        ("{\0}\0", "is not UTF-8 text"),
        ('{"source": "add.cu"}', "write add.cu --request request.json"),
        ('{"thread": 1}', '"threads"'),
        ('{"steps": [{"binary": "?"}]}', "is not base64"),
        ('{"steps": 3, "reference": 4}', "should be a valid list"),
        ('{"steps": ["add"]}', "give a dict of launch fields, not str"),
        ('{"headers": null, "defines": {"blockIdx": "missing"}, "threads": 1}', "the code does not compile"),
    ],
)
def test_a_bad_request_is_named(cpu_server, text, message):
    Path("request.json").write_text(text, encoding="utf-8")
    assert message in run("run add.cu --request request.json", 2, LAUNCHBAY_URL=cpu_server.url)


def test_a_tilde_is_the_home_folder(cpu_server, tmp_path):
    (home := tmp_path / "home").mkdir()
    np.save(home / "a.npy", np.float32([2]))
    words = "run add.cu --threads 1 a=~/a.npy b=ones:1 c=empty:1 n=1 --save c=~/c.npy"
    run(words, LAUNCHBAY_URL=cpu_server.url, HOME=str(home))
    assert np.load(home / "c.npy").tolist() == [3]


def test_chart_draws_the_outputs(cpu_server):
    run("run add.cu --threads 99 a=range:99 b=ones:99 c=zeros:99 n=99 --chart c.svg", LAUNCHBAY_URL=cpu_server.url)
    assert "c: float32 [99], from 1 to 99" in ElementTree.parse("c.svg").getroot().itertext()


def test_tune_takes_a_requests_variants_and_draws_a_roofline(gpu_server):
    variants = [{"defines": {"FACTOR": factor}} for factor in (2, 3)]
    save({"source": SCALE, "threads": 64, "args": [[1] * 64, {"shape": 64}], "variants": variants})
    words = "tune request.json --expect y=fill:64:value=2 --block 32,64 --flops 64 --bytes 512 --seconds 0.01"
    assert "best: FACTOR=2" in run(f"{words} --chart c.svg", LAUNCHBAY_URL=gpu_server.url)
    assert "of the float32 peak" in Path("c.svg").read_text()
