"""Functions for `call`, with inputs that differ each time. Run as a program, it times them on this machine's GPU."""

import itertools
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl

from benchmarks.timing import Attempt, Attempts, ensure, latency
from benchmarks.workloads import Array


@triton.jit  # type: ignore[untyped-decorator]
def _gate_blocks(x: tl.tensor, gate: tl.tensor, y: tl.tensor, n: tl.tensor) -> None:
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(y + at, tl.maximum(tl.load(x + at, at < n) - 0.5, 0) * tl.load(gate + at, at < n), at < n)


def with_triton(x: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    _gate_blocks[(triton.cdiv(len(x), 1024),)](x, gate, y, len(x))
    return y


def with_operators(x: torch.Tensor, gate: torch.Tensor) -> torch.Tensor:
    return (x - 0.5).relu() * gate


FUNCTIONS = {"a Triton kernel": with_triton, "three operators": with_operators}


def _check(x: Array, gate: Array, got: torch.Tensor) -> None:
    ensure(np.array_equal(got.numpy(), np.maximum(x - 0.5, 0) * gate), "a wrong result")


def calls(run: Callable[..., torch.Tensor], name: str, size: int) -> Attempts:
    """Lengths keep their remainder by 16, on which Triton would compile again."""
    for n in itertools.count(size, 16):
        x, gate = (np.random.default_rng().random(n, np.float32) for _ in range(2))
        yield Attempt(partial(run, FUNCTIONS[name], x, gate), partial(_check, x, gate))


def _locally(function: Callable[..., torch.Tensor], *arrays: Any) -> torch.Tensor:
    return function(*(torch.from_numpy(each).cuda() for each in arrays)).cpu()


if __name__ == "__main__":
    file = Path(sys.argv[1])
    cases = json.loads(file.read_text())["cases"]
    file.write_text(json.dumps([latency(calls(_locally, *case), 0.1).value for case in cases]))
