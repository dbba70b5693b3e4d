"""Guard bands, faults, printing and stored buffers."""

import io

import numpy as np
import pytest
import safetensors.numpy

from family import holds
from harness import problem
from samples import add, npy, one


@pytest.mark.parametrize("kind", ["char", "short", "float", "double"])
@pytest.mark.parametrize("statement", ["y[i] = 0", "y[i] += 1", "y[i] *= 2", "y[i] = x[i]", "y[i] = x[i] + x[i]"])
def test_every_usual_overrun_is_seen(server, kind, statement):
    for count in (5, 70_000):
        args = [{"shape": count}, {"shape": count}, count]
        found = server.refused("out_of_bounds", **one(f"{statement};", f"const {kind}* x, {kind}* y, int i", args=args))
        assert found["index"] == count and found["argument"] in ("x", "y")


def test_bands_reach_a_kibibyte_around_each_of_many_arrays(server):
    arrays = {f"x{index}": {"dtype": "int8", "shape": 16_000 + index} for index in range(40)}
    steps = [{"args": [{"array": name}, 0]} for name in arrays]
    for name, index in [("x0", -1024), ("x20", 16_020 + 1023), ("x30", -1), ("x39", 16_039 + 1023)]:
        request = one("x[i] = 0;", "char* x, int i", arrays=arrays, steps=[*steps, {"args": [{"array": name}, index]}])
        found = server.refused("out_of_bounds", **request)
        assert (found["argument"], found["index"], found["step"]) == (name, index, 40)


def test_a_fault_returns_the_assertion_and_what_was_printed(server):
    found = server.refused("kernel_fault", **one('printf("before\\n"); assert(x[0] > 41);', args=[[1]]))
    assert "x[0] > 41" in found["detail"] and found["stdout"] == "before\n"
    assert server.launch(**add())["stdout"] == ""


def test_long_output_is_cut_with_a_warning(server):
    reply = server.launch(**one('printf("%1000d\\n", threadIdx.x);', "", threads=2048))
    assert len(reply["stdout"]) == 1 << 20 and [warning["code"] for warning in reply["warnings"]] == [
        "stdout_truncated"
    ]


def test_an_output_starts_as_zeros_whatever_was_there(server):
    for _ in range(2):
        assert server.output("x", **one("x[threadIdx.x] += 7;", args=[{"shape": 64}], threads=64)) == [7] * 64


def test_the_device_heap_does_not_carry_over(gpu_server):
    for _ in range(3):
        assert gpu_server.output("x", **one("x[0] = malloc(5 << 20) != nullptr;", "int* x", args=[[0]])) == [1]


@pytest.mark.parametrize("count", [4, 3 << 20])
def test_no_kernel_can_change_a_stored_buffer(server, count):
    stored = {"buffer": server.http.post("/buffers", content=npy(np.arange(count, dtype="int32"))).json()["id"]}
    parameters = "const int* x, int* out"
    cheat = one("((volatile int*)x)[1] += 10; out[0] = ((volatile int*)x)[1];", parameters, args=[stored, [0]])
    assert server.output("out", **cheat) == [11]
    assert server.output("out", **one("out[0] = x[1] + x[3];", parameters, args=[stored, [0]])) == [4]
    overrun = server.refused("out_of_bounds", **one(f"((int*)x)[{count}] = 1;", parameters, args=[stored, [0]]))
    assert overrun["index"] == count


def test_a_variable_that_starts_as_a_stored_buffer_cannot_change_it(server):
    stored = {"buffer": server.http.post("/buffers", content=npy(np.full(2 << 20, 5, "int32"))).json()["id"]}
    source = "__device__ int big[2 << 20]; __global__ void k(int* out) { out[0] = big[0]++; }"
    for _ in range(2):
        assert server.output("out", source=source, threads=1, args=[[0]], globals={"big": stored}) == [5]


def test_a_buffer_has_one_id_in_every_form(cpu_server):
    array = np.arange(6, dtype="float32").reshape(2, 3)
    post = cpu_server.http.post
    replies = [
        post("/buffers", json={"dtype": "float32", "data": array.tolist()}),
        post("/buffers", content=npy(array)),
        post("/buffers", content=npy(np.asfortranarray(array).astype(">f4"))),
        post("/buffers", files={"file": npy(array)}),
        post(
            "/buffers",
            content=safetensors.numpy.save({"t": array}),
            headers={"content-type": "application/x-safetensors"},
        ),
    ]
    info = replies[0].json()
    assert [reply.json() for reply in replies] == [info] * 5 and info in cpu_server.http.get("/buffers").json()[
        "buffers"
    ]
    path = f"/buffers/{info['id']}"
    np.testing.assert_array_equal(np.load(io.BytesIO(cpu_server.http.get(path).content)), array)
    tensors = safetensors.numpy.load(cpu_server.http.get(path, headers={"accept": "application/x-safetensors"}).content)
    np.testing.assert_array_equal(tensors["data"], array)
    assert cpu_server.http.delete(path).status_code == 204
    problem(cpu_server.http.get(path), "unknown_buffer")
    problem(post("/buffers", content=npy(array)[:-1]), "invalid_request")


def test_kept_arrays_feed_later_launches(server):
    reply = server.launch(**add(keep=["c"]))
    assert reply["outputs"] == {}
    kept = {"buffer": reply["buffers"]["c"]}
    assert server.output("c", **add(args={"a": kept, "b": kept})) == [10, 14, 18]
    assert server.launch(**add(expect={"c": kept}))["verification"]["passed"]


def test_the_heap_starts_afresh_for_each_launch(server):
    request = one("*y = malloc(5 << 20) != 0;", "int* y", args=[[0]])
    assert [server.output("y", **request) for _ in range(3)] == [[1]] * 3


def test_an_overrun_names_its_own_array_after_a_launch_that_called_it_otherwise(server):
    def launch(name, index):
        return one("x[*i] = 1;", "int* x, const int* i", arrays={name: [0, 0]}, args=[{"array": name}, [index]])

    server.launch(**launch("earlier", 0))
    assert server.refused("out_of_bounds", **launch("later", 2))["argument"] == "later"


def test_a_references_small_results_stay_out_of_memory_that_kernels_can_reach(cpu_server):
    def left_by(factor, **fields):
        launch = one(f"x[threadIdx.x] = {factor}u * threadIdx.x;", "unsigned* x", args=[{"shape": 8}], outputs=[])
        cpu_server.launch(**launch | {"threads": 8} | fields)
        results = b"".join((factor * index).to_bytes(4, "little") for index in range(8))
        return any(holds(worker, results, "rw-s") for worker in cpu_server.workers())

    assert left_by(1234567)
    assert not left_by(7654321, reference={"block": 8})
