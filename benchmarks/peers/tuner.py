"""Kernel Tuner's exhaustive search, or others of its strategies within a budget, verifying each variant and timing it
the default seven times.

Its CuPy and cuda-python back ends are both warmed and tried on a few variants, and the quicker one does the search.
Imports, context creation and those trials are not timed. Its parallel runner is not used: that gives each GPU one
worker, which compiles and times in turn.
"""

import json
import sys
import time
import traceback
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
from kernel_tuner import tune_kernel

from benchmarks import matmul
from benchmarks.timing import ensure


def _search(back_end: str, space: dict[str, list[int]], side: int, **search: Any) -> dict[str, Any]:
    a, b, product = matmul.matrices(side)
    began = time.perf_counter()
    results, facts = tune_kernel(
        "matmul",
        matmul.unseen_source(),
        (side, side),
        [a, b, np.zeros_like(product), np.int32(side)],
        dict(space),
        grid_div_x=["block_size_x", "tile_x"],
        grid_div_y=["block_size_y", "tile_y"],
        answer=[None, None, product, None],
        lang=back_end,
        compiler_options=["--std=c++17"],
        quiet=True,
        **search,
    )
    seconds = time.perf_counter() - began
    timed = [result for result in results if isinstance(result.get("time"), float | np.floating)]
    ensure(search or len(timed) == np.prod(list(map(len, space.values()))), f"only {len(timed)} variants were timed")
    return {
        "back_end": back_end,
        "seconds": seconds,
        "runs": len(results),
        "tried": len({tuple(result[name] for name in space) for result in results}),
        "best": {name: int(facts["best_config"][name]) for name in space},
    }


def _tune(side: int, strategies: list[str]) -> list[dict[str, Any]]:
    """With no `strategies`, all of the small space."""
    one = {name: values[:1] for name, values in matmul.SPACE.items()}
    trials = {}
    for back_end in ("cupy", "nvcuda"):
        try:
            _search(back_end, one, side)
            trials[back_end] = _search(back_end, one | {"tile_x": [1, 4], "tile_y": [2, 6]}, side)["seconds"]
        except Exception:
            traceback.print_exc()
    print("Seconds for the trials:", trials, flush=True)
    ensure(trials, "neither back end works")
    quicker = min(trials, key=lambda back_end: trials[back_end])
    if not strategies:
        return [_search(quicker, matmul.SPACE, side)]
    limits = {"restrictions": [matmul.CONSTRAINT], "strategy_options": {"max_fevals": matmul.BUDGET}}
    return [_search(quicker, matmul.LARGE_SPACE, side, strategy=each, **deepcopy(limits)) for each in strategies]


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(json.dumps(_tune(**json.loads(file.read_text()))))
