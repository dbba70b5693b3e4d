"""POST /launches: each launch has its own result or problem, in order."""

import json

import numpy as np
import safetensors.numpy

from harness import Server, problem, wait_for
from safety.safety_kit import TENSORS, Wire, message, settings, settled, spin, tensors
from samples import UNTOUCHED, add, npy, one


def files_of(body):
    """Reads a sequence of safetensors files with the format's own library."""
    while body:
        start = 8 + int.from_bytes(body[:8], "little")
        header = json.loads(body[8:start])
        metadata = header.pop("__metadata__")
        end = start + max((entry["data_offsets"][1] for entry in header.values()), default=0)
        yield {name: json.loads(text) for name, text in metadata.items()}, safetensors.numpy.load(body[:end])
        body = body[end:]


def test_a_bad_launch_costs_only_itself(server):
    bad = {
        "invalid_request": [add(thread=3), 7, None, add(args={"a": {"fill": None}})],
        "compile_error": [one("?")],
        "argument_mismatch": [add(args={"n": 0.5}), add(args={"a": [[0] * 20_000, [0]]})],
        "kernel_fault": [one("__trap();", args=[None])],
        "out_of_bounds": [one("x[1] = 1;", args=[[0]])],
        "unknown_buffer": [add(args={"a": {"buffer": "0" * 32}})],
    }
    codes = [code for code in bad for _ in bad[code]]
    mixed = [launch for code in bad for launch in bad[code]]
    good = [add(args={"b": [index] * 3}) for index in range(len(mixed))]
    results = server.post("/launches", launches=[each for pair in zip(mixed, good, strict=True) for each in pair])[
        "results"
    ]
    assert [each["code"] for each in results[::2]] == codes
    assert [each["outputs"]["c"]["data"] for each in results[1::2]] == [[i + 1, i + 2, i + 3] for i in range(len(good))]


def test_arrays_stay_binary_and_launches_share_uploads(server):
    a, sizes = np.arange(100_000, dtype="float32"), [100_000, 1, 3]
    launches = [
        add(threads=n, args={"a": {"part": "a"}, "b": {"part": f"b{n}"}, "c": {"shape": [n]}, "n": n}) for n in sizes
    ]
    launches.append(add(args={"a": {"part": "absent"}}))
    body = tensors({"launches": launches}, a=a, **{f"b{n}": np.full(n, n, "float32") for n in sizes})
    reply = server.http.post("/launches", content=body, headers=TENSORS)
    assert reply.headers["content-type"] == "application/x-safetensors-seq"
    *results, (refusal, _) = files_of(reply.content)
    for n, (metadata, arrays) in zip(sizes, results, strict=True):
        assert metadata["result"]["kernel"] == "add" and np.array_equal(arrays["c"], a[:n] + n)
    assert refusal["problem"]["code"] == "argument_mismatch"


def test_multipart_and_each_launchs_own_encoding(cpu_server):
    launch = add(args={"a": {"part": "x"}})
    files = {
        "request": json.dumps({"launches": [launch, launch | {"encoding": "base64"}]}),
        "x": npy(np.float32([0, 0, 1])),
    }
    listed, encoded = (
        each["outputs"]["c"] for each in cpu_server.http.post("/launches", files=files).json()["results"]
    )
    assert listed["data"] == [4, 5, 7] and encoded["base64"] == "AACAQAAAoEAAAOBA"


def test_what_is_wrong_with_the_whole_request(cpu_server):
    assert cpu_server.post("/launches", launches=[]) == {"results": []}
    assert "1024" in cpu_server.refused("invalid_request", "/launches", launches=[{}] * 1025)["detail"]
    cpu_server.refused("invalid_request", "/launches", **add())
    whole = tensors({"launches": []}, a=np.ones(4))
    for body in (whole[:-1], whole + b"x", whole[:5], b"\xff" * 20):
        problem(cpu_server.http.post("/launches", content=body, headers=TENSORS), "invalid_request")


def test_outputs_may_add_up_to_more_than_the_memory_and_a_client_may_leave():
    with Server(env=settings(staging_bytes="16MiB", queue_seconds=20, keys="ann,bob"), key="ann") as server:
        large = [
            {"source": UNTOUCHED, "threads": 1, "args": [{"dtype": "int32", "shape": 3 << 18, "fill": i}]}
            for i in range(12)
        ]
        reply = server.http.post("/launches", json={"launches": large}, headers={"Accept": "application/x-safetensors"})
        assert [np.unique(arrays["x"]).tolist() for _, arrays in files_of(reply.content)] == [[i] for i in range(12)]
        with Wire(server, message({"launches": [spin(0.2)] * 200}, "/launches")):
            wait_for(lambda: server.metric("launchbay_queue_length"))
            assert server.caller("bob").output("c", **add()) == [5, 7, 9]
            assert server.metric("launchbay_requests_in_progress") == 1
        settled(server)
