"""KCoral through its own client, with its default eight workers reused without limit.

Its sandbox, event log and disk cache are off. Each worker keeps the compiled kernel between requests, and is warmed
before anything is timed. CuPy is frozen out of the garbage collection that follows every request, as KCoral does with
its own imports. Tensors go as raw bytes, which spares the client PyTorch.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.servers import HOST
from benchmarks.workloads import ADD, BLOCK, Array, additions, blocks
from launchbay import KernelFault

_WORKERS = 8
COMMAND = [
    *("kcoral", "server", "--host", HOST, "--workers-per-gpu", str(_WORKERS), "--max-requests-per-worker", "0"),
    *("--sandbox", "none", "--log-dir", "", "--no-log-console", "--no-log-programs", "--disk-cache-dir", ""),
]
PROBE = "/health"

_HARNESS = f"""
import gc
import cupy, numpy, torch

if not hasattr(cupy, "kept_module"):
    cupy.kept_module = cupy.RawModule(code={ADD!r})
    cupy.kept_module.compile()
    gc.freeze()

def launch(name, blocks, a, b):
    c = torch.empty_like(a)
    pointers = [numpy.uint64(tensor.data_ptr()) for tensor in (a, b, c)]
    cupy.kept_module.get_function(name)((blocks,), ({BLOCK},), (*pointers, numpy.int32(a.numel())))
    return c
"""


class Caller:
    def __init__(self, port: int) -> None:
        import kcoral

        self._program = kcoral.Program
        self._client = kcoral.Client(f"http://{HOST}:{port}")

    def launch(self, kernel: str, a: Array, b: Array) -> Array:
        program = self._program()
        launch = program.get_function(module=program.upload(kind="module", source=_HARNESS), name="launch")
        inputs = [program.upload(kind="tensor", value=x.data, dtype="float32", shape=[x.size]) for x in (a, b)]
        program.return_(key="c", value=program.run(fn=launch, args=[kernel, blocks(a.size), *inputs]))
        result = self._client.execute(program, timeout_seconds=30)
        if not result.completed:
            raise (KernelFault if "illegal" in str(result.error).lower() else RuntimeError)(str(result.error))
        c: Array = result["c"]
        return c


def warm_every_worker(port: int) -> None:
    def warm(_: int) -> None:
        for attempt in itertools.islice(additions(partial(Caller, port)), 3):
            attempt.milliseconds()

    with ThreadPoolExecutor(2 * _WORKERS) as threads:
        list(threads.map(warm, range(2 * _WORKERS)))
