"""The fixed limits whose edges take hundreds of megabytes or many thousands of things, each at its real value."""

import contextlib
import json
import os
import struct

import cramjam
import numpy as np
import pytest

from compiler.compiler_kit import endless
from harness import Server, problem, wait_for
from safety.safety_kit import Wire, message, queued, settings, settled
from samples import UNTOUCHED, add, npy

MIB = 1 << 20


@pytest.fixture(scope="module")
def roomy():
    """With one compiler, and so large a budget for bodies that it is never what a request meets first."""
    with Server(env=settings(keys="ann", compilers=1, staging_bytes="64GiB"), key="ann") as server:
        yield server
        assert server.output("c", **add()) == [5, 7, 9]


def test_100_000_buffers(roomy):
    def store(value):
        return roomy.http.post("/buffers", json={"dtype": "int8", "data": [value]})

    first = store(0).json()["id"]
    (folder,) = (roomy.data_dir / "buffers").iterdir()
    for number in range(100_000 - 2):  # as another node would have left them
        os.mknod(f"{folder}/{number:032x}")
    (folder / "usage").unlink()
    assert store(1).status_code == 200
    assert problem(store(2), "storage_full")["limit"] == 100_000
    roomy.http.delete(f"/buffers/{first}")
    assert store(2).status_code == 200


def test_512_mib_of_waiting_code(roomy):
    def compile_of(size, number):
        start = b'--b\r\nContent-Disposition: form-data; name="source"\r\n\r\n'
        form = start + (b"//%d" % number).ljust(size) + b"\r\n--b--"
        return Wire(roomy, message(form, "/kernels/compile", {"Content-Type": "multipart/form-data; boundary=b"}))

    with contextlib.ExitStack() as stack:
        stack.enter_context(Wire(roomy, message({"source": endless().source}, "/kernels/compile")))
        roomy.busy_compiler().suspend()
        for number in range(16):
            stack.enter_context(compile_of(32 * MIB, number))
        wait_for(lambda: queued(roomy) == 16)
        assert "536,870,912 bytes of code" in problem(stack.enter_context(compile_of(1, 0)).reply(), "busy")["detail"]
    settled(roomy)


def test_3_gib_to_parse(roomy):
    """Up to that, the text is parsed, and only then found to have too many values."""

    def limit_met_by(count):
        body = b"[" + (b"[" * 20 + b"]" * 20 + b",") * count + b"[]]"
        return problem(roomy.http.post("/launch", content=body), "too_large")["limit"]

    assert [limit_met_by(1_500_000), limit_met_by(2_000_000)] == [100_000, 3 << 30]


def test_2048_parts(roomy):
    def post(count):
        files = {f"a{index}": npy(np.zeros(1, np.int8)) for index in range(count - 1)}
        return roomy.http.post("/launch", data={"request": json.dumps(add())}, files=files)

    assert post(2048).json()["outputs"]["c"]["data"] == [5, 7, 9]
    problem(post(2049), "invalid_request")


def test_a_module_of_256_mib(roomy):
    def table(size):
        return {"ptx": f".version 7.0\n.target sm_80\n.address_size 64\n.visible .global .b8 table[{size}] = {{1}};"}

    module = roomy.compile(**table(256 * MIB - 8192))
    assert module["globals"][0]["name"] == "table"
    roomy.http.delete(f"/kernels/{module['module']}")
    assert "268,435,456" in roomy.refused("compile_error", "/kernels/compile", **table(256 * MIB))["detail"]


def test_a_fatbin_entry_of_128_mib(roomy):
    cubin = roomy.http.get(f"/kernels/{roomy.compile(source=UNTOUCHED)['module']}/cubin").content

    def post(size):
        packed = bytes(cramjam.zstd.compress(cubin.ljust(size, b"\0"), level=1))
        entry = struct.pack("<H2xIQI8xI8xQ8xQ", 2, 64, len(packed), len(packed), 80, 0x8000, size) + packed
        fatbin = struct.pack("<4s2xHQ", b"\x50\xed\x55\xba", 16, len(entry)) + entry
        return roomy.http.post("/kernels/compile", files={"binary": fatbin})

    assert post(128 * MIB).json()["kernels"][0]["name"] == "untouched"
    assert "134,217,728" in problem(post(128 * MIB + 1), "compile_error")["detail"]
