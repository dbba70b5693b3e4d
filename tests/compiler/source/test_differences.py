"""The default compiler gives nvcc's values, or an error that names the construct and the way out."""

import json
import random
import re
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest

ARGS = {"x": [1.5, -2.5, 0.1, "nan"], "n": [3, -7, 2, 0]}


class Case(NamedTuple):
    request: dict
    values: list
    refusal: str | None


def read_case(text):
    title, *lines = text.splitlines()
    name, _, options = title.partition(": ")

    def starting(mark):
        return [line.removeprefix(mark) for line in lines if line.startswith(mark)]

    stores = [f"o[{index}] = (double)({value});" for index, value in enumerate(starting("> "))]
    outside = [line for line in lines if not line.startswith(("do ", "> ", "nvcc: ", "refused: "))]
    kernel = ['extern "C" __global__ void k(double* o, const float* x, const int* n) {', *starting("do "), *stores, "}"]
    request = {"source": "\n".join(outside + kernel), "options": options.split(), "kernel": "k", "threads": 1}
    request["args"] = ARGS | {"o": [0] * len(stores)}
    return name, Case(
        request, json.loads("".join(starting("nvcc: ")) or "null"), next(iter(starting("refused: ")), None)
    )


CASES = dict(map(read_case, re.split("^== ", Path(__file__).with_name("differences.txt").read_text(), flags=re.M)[1:]))


@pytest.mark.parametrize("name", CASES)
def test_the_default_compiler_agrees_or_refuses(cpu_server, name):
    case = CASES[name]
    if case.refusal is None:
        assert cpu_server.output("o", **case.request) == case.values
    else:
        detail = cpu_server.refused("compile_error", **case.request)["detail"]
        assert case.refusal in detail and '"compiler": "nvcc"' in detail


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs program: nvcc")
@pytest.mark.parametrize("name", random.Random(1).sample(sorted(CASES), 10))
def test_nvcc_gives_the_recorded_values(server, name):
    assert server.output("o", compiler="nvcc", **CASES[name].request) == CASES[name].values
