"""Valid requests, and seeded ways to damage them."""

import base64
import copy
import json
import os

import numpy as np

from launchbay.protocol import requests, values
from launchbay.protocol.dtypes import DTYPES
from safety.safety_kit import tensors
from samples import npy

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
SEED = int(os.environ.get("FUZZ_SEED", 1))
SOURCE = """
struct View { float* data; int n; short pad[2]; };
__constant__ float weights[4];
__device__ int total;
__global__ void add(const float* a, const float* b, float* c, int n) {
    if (threadIdx.x < n) c[threadIdx.x] = a[threadIdx.x] + b[threadIdx.x] + weights[0];
}
__global__ void kinds(View view, float2 pair, void* raw, bool flag, double wide, unsigned char byte) { total = 1; }
template <class T> __global__ void fill(T* x, T value) { x[0] = value; }
"""
_CODE = {"source": SOURCE, "timeout": 0.2}
_ADD = _CODE | {"kernel": "add", "threads": 4}
_ARGS = {"a": [1, 2, 3, 4], "b": {"shape": [2, 2], "range": {"start": 1, "step": 2}}, "c": {"shape": 4}, "n": 4}
_RANDOM = {"dtype": "float32", "shape": [4], "random": {"seed": 1, "low": 0, "high": 2}}
_RAW = {"dtype": "complex64", "base64": base64.b64encode(bytes(16)).decode()}
_VIEW = {"fields": {"data": {"array": "x", "offset": 1}, "n": 2, "pad": [1, 2]}}
LAUNCHES = [
    _ADD | {"args": _ARGS, "expect": {"c": [2, 5, 8, 11]}, "tolerance": {"c": {"atol": 0.1}}, "strict": True},
    _ADD | {"args": list(_ARGS.values()), "globals": {"weights": [1, 2, 3, 4]}, "outputs": ["c", "total"]},
    _ADD | {"args": _ARGS | {"a": _RANDOM}, "reference": {"kernel": "add"}, "compare": ["c"], "trials": 2},
    _ADD | {"args": _ARGS | {"a": [1.5] * 100, "b": {"shape": 9, "fill": "nan"}}, "keep": ["c"], "encoding": "base64"},
    _CODE
    | {"kernel": "kinds", "grid": [1, 1], "block": [1], "shared_bytes": 0, "arrays": {"x": _RANDOM}}
    | {"args": [_VIEW, [1, 2], _RAW, True, {"dtype": "float64", "value": 1}, {"bytes": "AA=="}]},
    _CODE
    | {"threads": 1, "arrays": {"x": {"shape": 2}}, "outputs": ["x"], "defines": {"A": 1}, "options": ["-O3"]}
    | {"steps": [{"steps": [{"kernel": "fill<int>", "args": {"value": 1}}], "repeat": 2}], "repeat": 2},
]
TUNES = [launch | {"variants": [{"block": 4}, {"args": {"n": 3}}, {}]} for launch in (LAUNCHES[0], LAUNCHES[2])]
BUFFERS = [{"dtype": "int16", "shape": [2], "data": [1, 2]}, _RAW, {"dtype": "bfloat16", "data": [[0.5] * 70]}]

_MODELS = (
    requests.LaunchRequest,
    requests.TuneRequest,
    *values.BaseValue.__subclasses__(),
    *values.Typed.__subclasses__(),
    *values.InlineArray.__subclasses__(),
    values.Random,
    values.Range,
)
_NAMES = [*sorted({name for model in _MODELS for name in model.model_fields}), "a", "c", "x", "n", "total", "weights"]
_NUMBERS = [0, 1, -1, 2, 3, 255, 1025, 2**31, 2**32, 2**48, 2**63, 2**64, -(2**63) - 1, 10**400, 0.5, -0.0, 1e39, 1e308]
_TEXTS = ["", "nan", "-inf", "\0", "é\n", "AA==", "../x", "__metadata__", "view.data", "normal", "permutation", "cpu"]
_OTHERS = [None, True, False, [], {}, [[]], [0], [0, 2**48], [1] * 33, [2**48] * 3, [[1], 2], [[0] * 9] * 9, [None]]


def _places(node):
    for key in node if isinstance(node, dict) else range(min(len(node), 6)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from _places(node[key])


_GRAFTS = [(key, node[key]) for launch in (*LAUNCHES, *TUNES) for node, key in _places(launch) if key != "source"]


def _value(chance):
    grafts = [value for _, value in _GRAFTS]
    return copy.deepcopy(chance.choice(chance.choice([_NUMBERS, _TEXTS, _OTHERS, _NAMES, list(DTYPES), grafts])))


def mutate_tree(tree, chance):
    tree = json.loads(json.dumps(tree))
    for _ in range(chance.choice([1, 1, 2, 3])):
        places = [(node, key) for node, key in _places(tree) if key not in ("source", "timeout")]
        if not places:
            break
        node, key = chance.choice(places)
        action = chance.randrange(6)
        if action == 0:
            del node[key]
        elif action == 1 and isinstance(node, dict):
            node[chance.choice(_NAMES)] = _value(chance)
        elif action == 2 and isinstance(node, dict):
            name, value = chance.choice([graft for graft in _GRAFTS if isinstance(graft[0], str)])
            node[name] = copy.deepcopy(value)
        elif action == 3 and isinstance(node[key], dict):
            node[key]["dtype"] = chance.choice(list(DTYPES))
        else:
            node[key] = chance.choice(_NUMBERS) if action == 4 and type(node[key]) is int else _value(chance)
    return tree


def mutate_bytes(data, chance):
    """The kernel's source is left alone, because every change to it would cost a compile."""
    start, end = data.find(b"struct View"), data.find(b"= value; }")
    position = chance.choice([index for index in range(len(data)) if not start <= index < end])
    noise = chance.choice([b"", chance.randbytes(1), b"\r\n", b'"', b"\xff\xfe", b"9" * 20, b"-", b"--b", b"\\", b";"])
    tail = b"" if chance.random() < 0.1 else data[position + chance.choice([0, 1, 1, 8]) :]
    return data[:position] + noise + tail


def _json(path, samples):
    def make(chance):
        text = json.dumps(mutate_tree(chance.choice(samples), chance)).encode()
        # Commas inside a name that is given twice send the same request by way of the translator process.
        padding = b'{"shape": "%s", ' if path == "/buffers" else b'{"timeout": "%s", '
        return path, "application/json", padding % (b"," * 17_000) + text[1:] if chance.random() < 0.05 else text

    return make


_UPLOADED = _ADD | {"args": {"c": {"shape": 4}, "n": 4}, "arrays": {"b": {"dtype": "float32"}}}
_UPLOADED |= {"expect": {"c": {"part": "e"}}}
_ARRAYS = {"a": np.ones(4, np.float32), "b": np.ones((2, 2), np.float32), "e": np.ones(4, np.float32)}


def _safetensors(chance):
    path, request, arrays = chance.choice([("/launch", _UPLOADED, _ARRAYS)] * 3 + [("/buffers", {}, {"a": np.ones(2)})])
    action = chance.randrange(3)
    body = tensors(mutate_tree(request or BUFFERS[0], chance) if action == 0 else request, **arrays)
    if action == 1:
        end = 8 + int.from_bytes(body[:8], "little")
        header = json.dumps(mutate_tree(json.loads(body[8:end]), chance)).encode()
        body = len(header).to_bytes(8, "little") + header + body[end:]
    return path, "application/x-safetensors", mutate_bytes(body, chance) if action == 2 else body


def _multipart(chance):
    action = chance.randrange(4)
    request = {name: value for name, value in _UPLOADED.items() if name != "source"}
    request = mutate_tree(request, chance) if action == 0 else request
    parts = [("request", json.dumps(request).encode()), ("source", SOURCE.encode()), ("header", b"")]
    parts += [(name, npy(array)) for name, array in _ARRAYS.items()]
    if action == 1:
        name = chance.choice(["request", "source", "ptx", "binary", "header", "a", "", "__metadata__"])
        parts[chance.randrange(len(parts))] = name, chance.choice([b"", b"[]", *(content for _, content in parts[2:])])
    start = b'--b\r\nContent-Disposition: form-data; name="%s"; filename="f.h"\r\n\r\n'
    body = b"".join(start % name.encode() + content + b"\r\n" for name, content in parts) + b"--b--\r\n"
    form = "multipart/form-data; boundary=b"
    if action == 2 and chance.random() < 0.2:
        form = "multipart/form-data" + chance.choice(["", "; boundary=", '; boundary="', "; boundary=\xe9", ";;="])
    elif action >= 2:
        body = mutate_bytes(body, chance)
    return chance.choice(["/launch"] * 6 + ["/buffers", "/kernels/compile"]), form, body


def _npy(chance):
    array = chance.choice([np.ones((2, 3), ">i2"), np.ones((2, 3), order="F"), np.ones(0, bool), np.float16(1)])
    return "/buffers", "application/x-npy", mutate_bytes(npy(array), chance)


MUTATORS = {
    "launch": _json("/launch", LAUNCHES),
    "tune": _json("/tune", TUNES),
    "buffer": _json("/buffers", BUFFERS),
    "safetensors": _safetensors,
    "multipart": _multipart,
    "npy": _npy,
}
