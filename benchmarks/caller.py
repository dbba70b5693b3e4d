"""The requests of a soak. Each method sends one with random values, and says whether its reply is right."""

import http.client
import json
import random
from collections.abc import Callable
from typing import Any

import numpy as np

from launchbay.protocol import safetensors

SCALE = """__global__ void scale(const int* a, int* b, int factor, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) b[i] = a[i] * factor + i;
}"""
LAUNCHER = (
    SCALE
    + """
void twice(const int* a, int* b, int factor, int n) {
    int* between;
    cudaMalloc(&between, n * sizeof(int));
    scale<<<(n + 7) / 8, 8>>>(a, between, factor, n);
    scale<<<1, n>>>(between, b, 2, n);
    cudaFree(between);
}"""
)
STATEFUL = """__device__ int calls;
__global__ void count(int* out, int tag) { out[0] = tag + calls++; printf("%d", tag); }"""
FAULT = "__global__ void fault(long long address) { *(volatile int*)address = 1; }"
SPIN = """__device__ long long now() { long long ns; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns)); return ns; }
__global__ void spin(long long ns) { for (long long start = now(); now() - start < ns;) {} }"""
KILLED = "killed while it ran"
DISRUPTIONS = {
    "kernel_fault": {"source": FAULT, "threads": 1, "args": [8]},
    "timeout": {"source": SPIN, "threads": 1, "args": [10**10], "timeout": 0.03},
}


class Wrong(Exception):
    """A reply that is not the one that the request called for."""


def _scaling(chance: random.Random) -> tuple[dict[str, Any], list[int]]:
    a, factor = [chance.randrange(1000) for _ in range(chance.randint(1, 32))], chance.randrange(1000)
    request = {"source": SCALE, "threads": len(a), "args": [a, {"shape": len(a)}, factor, len(a)]}
    return request, [value * factor + index for index, value in enumerate(a)]


class Caller:
    """One connection. Unlike the Python client it never retries, so every failure shows."""

    def __init__(self, address: str, key: str) -> None:
        self._http = http.client.HTTPConnection(address, timeout=60)
        self._key = key

    def send(self, method: str, path: str, body: bytes | None = None, form: str = "application/json") -> bytes:
        self._http.request(method, path, body, {"Authorization": f"Bearer {self._key}", "Content-Type": form})
        reply = self._http.getresponse()
        content = reply.read()
        if reply.status != 200:
            problem = json.loads(content)
            raise Wrong(f"{problem['code']}: {problem['detail'][:200]}")
        return content

    def launch(self, **request: Any) -> Any:
        return json.loads(self.send("POST", "/launch", json.dumps(request).encode()))

    def small(self, chance: random.Random) -> bool:
        request, expected = _scaling(chance)
        checks = {"expect": {"b": expected}, "strict": True} if chance.random() < 0.2 else {}
        return bool(self.launch(**request, **checks)["outputs"]["b"]["data"] == expected)

    def batch(self, chance: random.Random) -> bool:
        """A bad launch is among them, and must cost only itself."""
        requests, expected = zip(*(_scaling(chance) for _ in range(chance.randint(1, 8))), strict=True)
        launches, bad = list(requests), chance.randint(0, len(requests))
        launches.insert(bad, {"source": SCALE, "threads": 1})
        results = json.loads(self.send("POST", "/launches", json.dumps({"launches": launches}).encode()))["results"]
        refused = results.pop(bad).get("code") == "argument_mismatch"
        problems = [f"{result['code']}: {result['detail'][:200]}" for result in results if "code" in result]
        pairs = zip(results, expected, strict=True)
        right = refused and all("code" in got or got["outputs"]["b"]["data"] == wanted for got, wanted in pairs)
        if right and problems:
            raise Wrong(next((each for each in problems if KILLED not in each), problems[0]))
        return right

    def launcher(self, chance: random.Random) -> bool:
        request, between = _scaling(chance)
        reply = self.launch(source=LAUNCHER, entry="twice", args=request["args"])
        return bool(reply["outputs"]["b"]["data"] == [2 * value + index for index, value in enumerate(between)])

    def operator(self, chance: random.Random) -> bool:
        """A kernel, and then a PyTorch operator on its output."""
        request, scaled = _scaling(chance)
        a, b, *numbers = request.pop("args")
        arrays = {"a": a, "b": b, "c": b | {"dtype": "int32"}}
        kernel = request | {"args": [{"array": "a"}, {"array": "b"}, *numbers]}
        negation = {"op": "aten.neg.default", "args": {"self": {"array": "b"}}, "results": ["c"]}
        reply = self.launch(arrays=arrays, steps=[kernel, negation])
        return bool(reply["outputs"]["c"]["data"] == [-value for value in scaled])

    def binary(self, chance: random.Random) -> bool:
        n, factor = chance.choice([1000] * 15 + [50_000]), chance.randrange(1000)
        index = np.arange(n, dtype=np.int32)
        a = index ^ chance.randrange(1 << 20)
        request = {"source": SCALE, "threads": n, "args": {"b": {"shape": n}, "factor": factor, "n": n}}
        header = safetensors.encode_header([("a", "int32", (n,))], {"request": json.dumps(request)})
        reply = self.send("POST", "/launch", header + a.tobytes(), safetensors.MEDIA_TYPE)
        return reply[safetensors.PREFIX_BYTES + safetensors.header_length(reply) :] == (a * factor + index).tobytes()

    def stateful(self, chance: random.Random) -> bool:
        tag = chance.randrange(1 << 30)
        reply = self.launch(source=STATEFUL, threads=1, args=[{"shape": 1}, tag])
        return (reply["outputs"]["out"]["data"], reply["stdout"]) == ([tag], str(tag))

    def disrupt(self, code: str) -> str:
        """Returns "ok" if the launch failed in the way that it should."""
        outcome = attempt(lambda: not self.launch(**DISRUPTIONS[code]))
        return "ok" if outcome.startswith(code) else outcome

    def metric(self, name: str) -> float:
        lines = self.send("GET", "/metrics").decode().splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(f"launchbay_{name}{{"))


def attempt(launch: Callable[..., bool], *arguments: Any) -> str:
    try:
        return "ok" if launch(*arguments) else "a wrong result"
    except Wrong as error:
        return str(error)
