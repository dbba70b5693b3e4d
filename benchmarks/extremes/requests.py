"""Draws the requests. Each kind lets a few bytes stand for much work, and many of them must be refused."""

import base64
import json
import random
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

from launchbay.protocol import safetensors
from launchbay.protocol.dtypes import SIZES

JSON = "application/json"
KERNEL = "__global__ void k(void* x) {}"
TABLE = "__device__ int table[1 << 17] = {1}; __global__ void k(void* x) { if (x) *(int*)x = table[threadIdx.x]; }"
LAUNCHER = """__global__ void k(char* x) {}
void many(char* x, long long count, long long size) {
    char* scratch;
    cudaMalloc(&scratch, size);
    for (long long i = 0; i < count; i++) k<<<1, 1>>>(x + i % 2);
}
void upload(char* x, long long count, long long size) {
    static char table[8 << 20];
    char* scratch;
    cudaMalloc(&scratch, sizeof table);
    cudaMemcpy(scratch, table, sizeof table, cudaMemcpyHostToDevice);
    k<<<1, 1>>>(scratch);
}"""
_LARGEST_JOB = 1 << 17  # elements


class Request(NamedTuple):
    """`job_bytes` is the size of the arrays that it asks to have back, and `parts` counts its steps or launches."""

    path: str
    body: bytes | None
    job_bytes: int = 0
    parts: int = 1
    form: str = JSON
    method: str = "POST"
    held_bytes: int = 0  # what its launchers may upload


def _json(path: str, fields: dict[str, Any], job_bytes: int = 0, parts: int = 1, held_bytes: int = 0) -> Request:
    return Request(path, json.dumps(fields, separators=(",", ":")).encode(), job_bytes, parts, held_bytes=held_bytes)


def _with_tensors(path: str, fields: dict[str, Any], tensors: dict[str, list[int]], parts: int = 1) -> Request:
    layout = [(name, "int8", tuple(shape)) for name, shape in tensors.items()]
    header = safetensors.encode_header(layout, {"request": json.dumps(fields)})
    return Request(path, header + bytes(sum(map(prod, tensors.values()))), 0, parts, safetensors.MEDIA_TYPE)


class Extremes:
    """`routes` is the method and path of every route, and `cubin` is TABLE's machine code."""

    def __init__(self, seed: int, routes: list[tuple[str, str]], cubin: bytes) -> None:
        self._chance = random.Random(seed)
        self._routes = routes
        self._binary = base64.b64encode(cubin).decode()
        kinds = self.shapes, self.buffers, self.names, self.steps, self.variants, self.launches, self.operators
        others = self.launchers, self.builds, self.forms, self.paths, self.large_source
        self.kinds: dict[str, Callable[[], Request]] = {kind.__name__: kind for kind in (*kinds, *others)}

    def _one_of(self, *options: Any) -> Any:
        return self._chance.choice(options)

    def _count(self, limit: int) -> int:
        return int(self._one_of(limit // 8, limit, limit, limit, limit + 1))

    def _name(self) -> str:
        return "".join(self._chance.choices(self._one_of("ab", "ab", 'a"\\\0é'), k=self._one_of(20, 190, 190)))

    def _shape(self) -> list[int]:
        """One that has no elements, a job's worth, or more than any device holds."""
        lengths = self._one_of(*2 * ([1 << 20, 0], [1024, 0, 1024], [_LARGEST_JOB]), [3, 5], [0, 1 << 48], [1 << 47])
        ones = [1] * (self._one_of(3, 5, 31, 32, 32, 32, 32, 33) - len(lengths))
        return list(self._one_of(lengths + ones, lengths[:1] + ones + lengths[1:], ones + lengths))

    def _array(self) -> tuple[dict[str, Any], int]:
        dtype, shape = self._one_of(*SIZES), self._shape()
        written: list[Any] = [{"data": []}, {"base64": ""}] if 0 in shape else []
        content = self._one_of({}, {"fill": 1}, {"empty": True}, *written)
        size = prod(shape) * SIZES[dtype] if prod(shape) <= _LARGEST_JOB else 0
        return {"dtype": dtype, "shape": shape} | content, size

    def _code(self) -> dict[str, Any]:
        """Large enough that a copy for each step would show."""
        headers = {f"{index}.h": "" for index in range(4000)}
        padded = {"source": KERNEL + " " * (1 << 19)}
        return dict(self._one_of({"binary": self._binary}, padded, {"source": KERNEL, "headers": headers}))

    def _shaped(self) -> tuple[dict[str, Any], int]:
        array, size = self._array()
        names = [f"a{index}" for index in range(1 if size else self._one_of(1, 500))]
        fields = {"source": KERNEL, "threads": 1, "args": [{"array": "a0"}], "arrays": dict.fromkeys(names, array)}
        extra = self._one_of({}, {}, {"encoding": "base64"}, {"keep": ["a0"]}, {"expect": {"a0": array}})
        return fields | {"outputs": names} | extra, size

    def shapes(self) -> Request:
        return _json("/launch", *self._shaped())

    def buffers(self) -> Request:
        shape = self._shape()
        if prod(shape) <= _LARGEST_JOB and self._one_of(True, False):
            return _with_tensors("/buffers", {}, {self._name(): shape})
        return _json("/buffers", self._array()[0])

    def names(self) -> Request:
        wrong = self._name()
        use = self._one_of(
            {"outputs": [wrong]}, {"args": [{"part": wrong}]}, {"expect": {wrong: [1]}}, {"kernel": wrong}, {wrong: 1}
        )
        fields = {"source": KERNEL, "threads": 1, "args": [None]} | use
        tensors = {self._name(): [1] for _ in range(self._count(4096))}
        if self._one_of(True, True, False):
            return _with_tensors("/launch", fields, tensors)
        return _with_tensors("/launches", {"launches": [fields] * 100}, tensors, 100)

    def steps(self) -> Request:
        count = self._count(1024)
        step = self._one_of({"options": []}, {"defines": {}}, {"kernels": []}, {"steps": [{"args": [None]}]})
        steps = [step if "steps" in step else step | {"args": [None]}] * count
        return _json("/launch", self._code() | {"threads": 1, "steps": steps}, parts=count)

    def variants(self) -> Request:
        count = self._count(1024)
        array = {"dtype": "int8", "base64": "AAAA" * 100_000}
        fields = self._code() | {"threads": 1, "args": {"x": array}, "expect": {"x": array}}
        override = self._one_of({}, {"options": []}, {"args": {"x": {"dtype": "int8"}}}, {"kernel": "nameless"})
        return _json("/tune", fields | {"variants": [{"block": 1 + n} | override for n in range(count)]}, parts=count)

    def launches(self) -> Request:
        count = self._count(1024)
        array = {"dtype": "int8", "shape": self._one_of([1 << 20, 1, 1, 0], [1] * 32, [1 << 47])}
        launch = {"source": KERNEL, "threads": 1, "args": [array]}
        shared = launch | {"args": [{"part": "x"}], "outputs": []}
        launches = [self._one_of(launch, shared, {}, {self._name(): 1}, {"module": "0" * 32}, [[1]])] * count
        return _with_tensors("/launches", {"launches": launches}, {"x": [1 << 19]}, count)

    def operators(self) -> Request:
        shape, count = self._shape(), self._one_of(1, self._count(1024))
        view = {"array": "x", "shape": shape, "strides": [self._one_of(0, 0, 0, 1, 1 << 48)] * len(shape)}
        name = self._one_of(*["aten.add.Tensor"] * 4, "aten.sum.default", self._name())
        other = self._one_of(1, 1, 1, [1] * 50)
        step = {"op": name, "args": {"self": view, "other": other}, "results": ["y"]}
        arrays = {"x": {"dtype": "int8", "shape": [15]}, "y": {"dtype": "int8", "shape": shape}}
        steps = [step] if prod(shape) > 15 else [step] * count
        return _json("/launch", {"arrays": arrays, "steps": steps}, min(prod(shape), _LARGEST_JOB), len(steps))

    def builds(self) -> Request:
        count = self._count(4096)
        many = self._one_of(
            {"defines": {f"M{index}": "x" * 100 for index in range(count)}},
            {"headers": {self._name(): "" for _ in range(count)}},
            {"kernels": [self._name() for _ in range(count // 8)]},
            {"options": [f"-D{self._name()}" for _ in range(count // 8)]},
            {"source": "".join(f"__device__ int {self._name()[:20]} = wrong;\n" for _ in range(count // 8))},
        )
        return _json("/kernels/compile", {"source": KERNEL} | many)

    def launchers(self) -> Request:
        count, size = self._one_of(1, 300), self._one_of(0, 1 << 16, 1 << 62)
        if self._one_of(True, False, False):
            step = {"entry": "upload", "args": [None, 0, 0]}
            return _json("/launch", {"source": LAUNCHER, "steps": [step] * 256}, held_bytes=64 << 20)
        fields = {"source": LAUNCHER, "entry": self._one_of("many", "many", self._name())}
        array, job_bytes = self._one_of(({"shape": [2]}, 2), self._array())
        return _json(self._one_of("/launch", "/kernels/record"), fields | {"args": [array, count, size]}, job_bytes)

    def forms(self) -> Request:
        part = '--b\r\nContent-Disposition: form-data; name="{}"; filename="{}"\r\n\r\n\r\n'
        name, count = self._one_of("header", "x"), self._count(2048)
        body = "".join(part.format(name, "a" * 190 + str(index)) for index in range(count)) + "--b--"
        path = self._one_of(*(path for method, path in self._routes if method == "POST"))
        return Request(path, body.encode(), form="multipart/form-data; boundary=b")

    def paths(self) -> Request:
        method, path = self._one_of(*self._routes)
        id = self._one_of("0" * 32, "a" * 60_000, "%00" * 20_000, "%2F.." * 10_000)
        body = self._one_of(b"[" * 60_000, b"[" + b"[]," * 15_000 + b"[]]", b'{"a":' * 60 + b"1" + b"}" * 60)
        filled = "/".join(id if part.startswith("{") else part for part in path.split("/"))
        return Request(filled, body if method == "POST" else None, method=method)

    def large_source(self) -> Request:
        """Not small, but as large as code may be."""
        comment = self._one_of("x", "é") + str(self._chance.random()) + "x" * 30_000_000
        fields = {"source": f"#error {self._chance.random()}\n//{comment}"}
        if self._one_of(True, False):
            return _with_tensors("/launch", fields, {})
        return _json(self._one_of("/launch", "/kernels/compile"), fields)
