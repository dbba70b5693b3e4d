"""The three forms of a request, and JSON as other systems save it."""

import json

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from harness import problem
from safety.safety_kit import tensors as as_tensors
from samples import ADD, UNTOUCHED, add, npy

TENSORS = {"content-type": "application/x-safetensors"}
BY_NAME = {"source": ADD, "threads": 3, "args": {"c": {"shape": [3]}, "n": 3}}
A = np.array([1, 2, 3], "float32")


def post_tensors(server, tensors, request, **headers):
    body = safetensors.numpy.save(tensors, metadata={"request": json.dumps(request)})
    return server.http.post("/launch", content=body, headers=TENSORS | headers)


@pytest.mark.parametrize("count", [1, 9_000, 70_001, 2_000_003])
def test_safetensors_with_expected_values(server, count):
    a, b = np.random.default_rng(count).random((2, count), "float32")
    request = {"source": ADD, "threads": count, "args": {"c": {"shape": [count]}, "n": count}, "outputs": ["c"]}
    reply = post_tensors(server, {"a": a, "b": b, "sum": a + b}, request | {"expect": {"c": {"array": "sum"}}})
    np.testing.assert_array_equal(safetensors.numpy.load(reply.content)["c"], a + b)
    assert rb"\"passed\":true" in reply.content[:2000]


@pytest.mark.parametrize("form", ["application/x-safetensors", "Application/X-Safetensors; charset=binary"])
def test_a_repeated_request_takes_its_own_bytes(server, form):
    for a in (A, A, 2 * A):
        reply = post_tensors(server, {"a": a, "b": A}, BY_NAME, **{"content-type": form, "accept": "application/json"})
        assert reply.json()["outputs"]["c"]["data"] == (a + A).tolist()


def test_accept_picks_the_other_form(cpu_server):
    reply = post_tensors(cpu_server, {"a": A, "b": A}, BY_NAME, accept="application/json")
    assert reply.json()["outputs"]["c"]["data"] == [2, 4, 6]
    reply = cpu_server.http.post("/launch", json=add(), headers={"accept": "application/x-safetensors"})
    assert safetensors.numpy.load(reply.content)["c"].tolist() == [5, 7, 9]


def test_an_entry_with_only_a_dtype_types_an_upload(cpu_server):
    bits = np.array([1.5, -2], ml_dtypes.bfloat16).view("uint16")
    request = {"source": UNTOUCHED, "threads": 1, "arrays": {"x": {"dtype": "bfloat16"}}}
    reply = cpu_server.http.post("/launch", data={"request": json.dumps(request)}, files={"x": npy(bits)})
    assert reply.json()["outputs"]["x"]["data"] == [1.5, -2]
    request["arrays"]["x"]["dtype"] = "complex128"
    reply = post_tensors(cpu_server, {"x": np.array([[1.0, 2.0]])}, request, accept="application/json")
    assert reply.json()["outputs"]["x"] == {"dtype": "complex128", "shape": [1], "data": [[1, 2]]}
    request["arrays"]["x"]["dtype"] = "float32"
    assert (
        "not converted"
        in problem(post_tensors(cpu_server, {"x": A.astype("int32")}, request), "argument_mismatch")["detail"]
    )


def test_multipart_with_headers_and_a_transposed_array(cpu_server):
    a = np.arange(6, dtype="float32").reshape(2, 3).T
    files = [
        ("source", ("k.cu", '#include "lib/add.cuh"')),
        ("header", ("lib/add.cuh", ADD)),
        ("a", ("a.npy", npy(a))),
        ("b", ("b.npy", npy(a))),
    ]
    request = {"threads": 6, "args": {"c": {"shape": [3, 2]}, "n": 6}}
    reply = cpu_server.http.post("/launch", data={"request": json.dumps(request)}, files=files)
    assert reply.json()["outputs"]["c"]["data"] == (2 * a).tolist()
    broken = cpu_server.http.post("/launch", data={"request": "{}"}, files={"sauce": ADD})
    assert "sauce" in problem(broken, "invalid_request")["detail"]


TEXT = json.dumps(add(), indent=2)


@pytest.mark.parametrize("body", [b"\xef\xbb\xbf" + TEXT.encode(), TEXT.replace("\n", "\r\n").encode() + b"\r\n\r\n"])
def test_json_as_windows_saves_it(cpu_server, body):
    assert cpu_server.http.post("/launch", content=body).json()["outputs"]["c"]["data"] == [5, 7, 9]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.replace("extern", "/* é */ extern").encode("latin-1"), "UTF-8"),
        (TEXT.replace('"threads": 3', '"threads": NaN').encode(), '"nan"'),
        (TEXT.replace('"n": 3', '"n": 3,').encode(), "line"),
        (b"", "empty"),
        (b"[]", "object"),
        (
            json.dumps(add(args={"c": {"shap": [3]}})).encode(),
            '"args.c" has the unknown field "shap". Did you mean "shape"?',
        ),
        (json.dumps(add(args={"c": {"dtype": "float", "shape": [3]}})).encode(), "unknown dtype"),
        (json.dumps(add(args={"c": {"fill": 1, "data": [1]}})).encode(), "both data and fill"),
    ],
)
def test_a_bad_body_gets_its_cause(cpu_server, body, cause):
    assert cause in problem(cpu_server.http.post("/launch", content=body), "invalid_request")["detail"]


def test_unknown_routes_and_methods_are_problems(cpu_server):
    problem(cpu_server.http.get("/nowhere"), "not_found")
    reply = cpu_server.http.get("/launch")
    assert problem(reply, "method_not_allowed") and reply.headers["allow"] == "POST"


@pytest.mark.parametrize(
    ("accept", "to_json", "to_tensors"),
    [
        ([], "json", "x-safetensors"),
        (["*/*"], "json", "x-safetensors"),
        (["text/html"], "json", "x-safetensors"),
        (["application/json, application/x-safetensors"], "x-safetensors", "x-safetensors"),
        (["application/json, application/x-safetensors;q=0"], "json", "json"),
        (["application/x-safetensors; Q=0.000"], "json", "json"),
        (["application/x-safetensors;q=0.5, application/json"], "json", "json"),
        (["application/json;q=0, */*"], "x-safetensors", "x-safetensors"),
        (["application/json", "text/html"], "json", "json"),
    ],
)
def test_accept_chooses_the_form_of_the_reply(cpu_server, accept, to_json, to_tensors):
    headers = [("Accept", value) for value in accept]
    bodies = {"json": json.dumps(add()).encode(), "x-safetensors": as_tensors(add())}
    for (form, body), wanted in zip(bodies.items(), (to_json, to_tensors), strict=True):
        reply = cpu_server.http.post(
            "/launch", content=body, headers=[*headers, ("Content-Type", f"application/{form}")]
        )
        assert reply.headers["content-type"] == f"application/{wanted}"


def test_other_routes_honour_a_declined_form(cpu_server):
    buffer = cpu_server.post("/buffers", dtype="int8", data=[1])["id"]
    declined = {"Accept": "application/x-safetensors;q=0, application/x-safetensors-seq;q=0"}
    assert cpu_server.http.get(f"/buffers/{buffer}", headers=declined).content.startswith(b"\x93NUMPY")
    assert cpu_server.http.post("/launches", json={"launches": [add()]}, headers=declined).json()["results"]
