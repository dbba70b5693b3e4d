"""Nodes that write, read, delete and evict in one data folder at the same time."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from deploy.cluster import Nodes
from deploy.deploy_kit import ADD, add, store
from harness import problem, wait_for
from launchbay.protocol import npy

CACHE_BYTES = 128 << 10
ROUNDS = 25


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    with Nodes(2, tmp_path_factory.mktemp("data"), module_cache_bytes=CACHE_BYTES) as nodes:
        yield nodes.current


def upload(node, values):
    body = npy.encode_header("int32", values.shape) + values.tobytes()
    return node.http.post("/buffers", content=body).raise_for_status().json()["id"]


def download(node, id):
    return np.load(io.BytesIO(node.http.get(f"/buffers/{id}").raise_for_status().content))


def read_while(disturb, read):
    """Reads at least once, and until `disturb` has returned."""
    with ThreadPoolExecutor() as pool:
        disturbing = pool.submit(disturb)
        read()
        while not disturbing.done():
            read()
        disturbing.result()


def right_or_unknown(reply, expected, code):
    if reply.status_code == 200:
        assert reply.json()["outputs"]["c"]["data"] == expected
    else:
        problem(reply, code)


def test_writers_on_every_node_store_the_same_and_different_things(nodes):
    def write(writer):
        node = nodes[writer % 2]
        buffers = {}
        for number in range(ROUNDS):
            for value in (number, 1000 * (writer + 1) + number):
                buffers[upload(node, np.full(20_000, value, np.int32))] = value
        return buffers, node.compile(source=f"{ADD} // at once")["module"]

    before = len(nodes[0].http.get("/buffers").json()["buffers"])
    with ThreadPoolExecutor(4) as pool:
        written, modules = zip(*pool.map(write, range(4)), strict=True)
    buffers = {id: value for each in written for id, value in each.items()}
    (module,) = set(modules)
    assert len(buffers) == 5 * ROUNDS
    for node in nodes:
        assert len(node.http.get("/buffers").json()["buffers"]) == before + len(buffers)
        assert all((download(node, id) == value).all() for id, value in buffers.items())
        assert node.output("c", **add([1], 1, 1, module=module)) == [2]


def test_a_download_outlives_a_deletion_on_another_node(nodes):
    values = np.arange(16 << 20, dtype=np.int32)  # more than the sockets and the server hold
    id = upload(nodes[0], values)
    with nodes[1].http.stream("GET", f"/buffers/{id}") as reply:
        chunks = reply.iter_raw()
        first = next(chunks)
        assert nodes[0].http.delete(f"/buffers/{id}").status_code == 204
        assert np.array_equal(np.load(io.BytesIO(b"".join([first, *chunks]))), values)
    problem(nodes[1].http.get(f"/buffers/{id}"), "unknown_buffer")


def test_a_buffer_that_comes_and_goes_is_whole_or_unknown(nodes):
    writer, reader = nodes
    request = add({"buffer": (id := store(writer, [5, 6, 7]))}, 1, 3)
    assert reader.output("c", **request) == [6, 7, 8]

    def flicker():
        for _ in range(4 * ROUNDS):
            assert writer.http.delete(f"/buffers/{store(writer, [5, 6, 7])}").status_code == 204

    read_while(
        flicker, lambda: right_or_unknown(reader.http.post("/launch", json=request), [6, 7, 8], "unknown_buffer")
    )
    assert id in reader.refused("unknown_buffer", **request)["detail"]


def test_a_module_that_is_deleted_is_right_or_unknown_and_can_be_sent_again(nodes):
    writer, reader = nodes
    source = f"{ADD} // deleted"
    module = writer.compile(source=source)["module"]
    request = add([1], 1, 1, module=module)
    assert reader.output("c", **request) == [2]

    def flicker():
        for _ in range(ROUNDS // 5):
            writer.compile(source=source)
            assert writer.http.delete(f"/kernels/{module}").status_code == 204

    read_while(flicker, lambda: right_or_unknown(reader.http.post("/launch", json=request), [2], "unknown_module"))
    wait_for(lambda: reader.http.post("/launch", json=request).status_code == 404)
    assert reader.compile(source=source)["module"] == module
    assert writer.output("c", **request) == [2]


def test_eviction_on_one_node_gives_another_no_wrong_module(nodes):
    writer, reader = nodes
    modules = []

    def compile_one():
        number = len(modules)
        source = ADD.replace("+ b;", f"+ b + {number};") + "//" + "x" * (CACHE_BYTES // 5)
        modules.append(writer.compile(source=source)["module"])

    def launch_all():
        for number, module in enumerate(modules[:]):
            reply = reader.http.post("/launch", json=add([1], 1, 1, module=module))
            right_or_unknown(reply, [2 + number], "unknown_module")

    compile_one()
    assert reader.output("c", **add([1], 1, 1, module=modules[0])) == [2]
    read_while(lambda: [compile_one() for _ in range(12)], launch_all)
    wait_for(lambda: sum(reader.http.get(f"/kernels/{module}").status_code == 200 for module in modules) < 7)
