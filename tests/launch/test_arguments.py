"""Scalars, structs, module variables and geometry."""

import base64
import struct

import pytest

from samples import ADD, add, one

STORE_PTX = """
.version 7.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 out, .param .u32 whole, .param .b32 bits) {
    .reg .b64 %p; .reg .b32 %r<2>;
    ld.param.u64 %p, [out]; ld.param.u32 %r0, [whole]; ld.param.b32 %r1, [bits];
    st.u32 [%p], %r0; st.u32 [%p+4], %r1;
    ret;
}"""


def store(whole, bits):
    return {
        "ptx": STORE_PTX,
        "threads": 1,
        "args": {"out": {"dtype": "uint32", "shape": 2}, "whole": whole, "bits": bits},
    }


def test_ptx_scalars(server):
    assert server.output("out", **store(-1, {"dtype": "float32", "value": 1})) == [2**32 - 1, 0x3F800000]
    assert server.output("out", **store(2**32 - 1, {"dtype": "int32", "value": 3})) == [2**32 - 1, 3]
    for whole, bits, argument in [(2**32, {"bytes": "AAAAAA=="}, "whole"), (1.5, 1, "whole"), (1, 1, "bits")]:
        assert server.refused("argument_mismatch", **store(whole, bits))["argument"] == argument


def test_a_python_float_for_a_float_parameter(server):
    assert server.output("x", **one("x[0] = s;", "double* x, float s", args=[[0], 0.1])) == [0.10000000149011612]
    server.refused("argument_mismatch", **one("", "float s", args=[1e39]))
    server.refused("argument_mismatch", **one("", "float s", args=[{"dtype": "float64", "value": 1}]))
    server.refused("argument_mismatch", **one("", "float s", args=[{"dtype": "int32", "value": 1}]))


def test_a_half_precision_scalar(server):
    request = one("x[0] = s;", "float* x, char pad, __half s", args=[[0], 1, 0.1])
    request["source"] = "#include <cuda_fp16.h>\n" + request["source"]
    assert server.output("x", **request) == [pytest.approx(0.0999755859375, abs=1e-8)]


def test_an_int4_after_an_int(server):
    request = one("x[0] = first; x[1] = v.x; x[2] = v.w;", "int* x, int first, int4 v")
    assert server.output("x", **request, args=[{"shape": 3}, 7, [1, 2, 3, 4]]) == [7, 1, 4]
    assert "4 values" in server.refused("argument_mismatch", **request, args=[{"shape": 3}, 7, [1, 2]])["detail"]


PADDED = """struct Inner { short s; float* p; };
struct Padded { char tag; double scale; Inner inner[2]; bool flag; };
__global__ void k(Padded v) { v.inner[1].p[0] = v.tag + v.scale * v.inner[0].s + v.flag + (v.inner[0].p == nullptr); }"""


def test_a_struct_with_padding(server):
    inner = [{"fields": {"s": -4, "p": None}}, {"fields": {"s": 0, "p": [0]}}]
    fields = {"tag": 100, "scale": 0.25, "inner": inner, "flag": True}
    assert server.output("v.inner[1].p", source=PADDED, threads=1, args=[{"fields": fields}]) == [101]
    for changed, cause in [(fields | {"scal": 1}, '"scale"'), ({"tag": 1}, "lacks"), (fields | {"tag": 300}, "v.tag")]:
        assert (
            cause in server.refused("argument_mismatch", source=PADDED, threads=1, args=[{"fields": changed}])["detail"]
        )


def test_anything_can_be_bytes(server):
    raw = {"bytes": base64.b64encode(struct.pack("<2f", 1.5, 4)).decode()}
    assert server.output("x", **one("x[0] = v.x * v.y;", "float* x, float2 v", args=[[0], raw])) == [6]
    server.refused("argument_mismatch", **one("", "float4 v", args=[raw]))


def test_a_vector_pointer_takes_its_component_type(server):
    assert server.output("x", **one("x[1].y = x[0].x;", "float2* x", args=[[5, 0, 0, 0]])) == [5, 0, 0, 5]
    pairs = {"dtype": "complex64", "data": [[5, 0], [0, 0]]}
    assert server.output("x", **one("x[1].y = x[0].x;", "float2* x", args=[pairs])) == [[5, 0], [0, 5]]


def test_argument_names_are_checked(cpu_server):
    problem = cpu_server.refused(
        "argument_mismatch", source=ADD, threads=1, args={"a": [1], "b": [1], "c": [1], "nn": 1}
    )
    assert problem["argument"] == "nn" and problem["origin"] == "kernel"
    assert cpu_server.refused("argument_mismatch", source=ADD, threads=1, args={"a": [1]})["argument"] == "b"


def test_texture_objects_are_unsupported(cpu_server):
    cpu_server.refused("unsupported", **one("", "cudaTextureObject_t t", args=[0]))


VARIABLES = """__constant__ float weights[2][2] = {{1, 1}, {1, 1}};
__device__ int counter = 10;
struct Pair { int a; double b; };
__constant__ Pair pair;
__device__ float* target;
__global__ void k(float* x) { x[0] = weights[0][1] + weights[1][1] + pair.b; counter++; if (target) target[0] = 9; }"""


def test_module_variables_are_set_read_and_never_carried_over(server):
    request = {"source": VARIABLES, "threads": 1, "args": [[0]], "outputs": ["x", "counter"]}
    values = {"weights": [[0, 20], [0, 300]], "counter": 1, "pair": {"fields": {"a": 0, "b": 0.5}}}
    for given, expected in [(values, ([320.5], 2)), ({}, ([2], 11)), ({"weights": [0, 7]}, ([8], 11))]:
        outputs = server.launch(**request, globals=given)["outputs"]
        assert (outputs["x"]["data"], outputs["counter"]["data"]) == expected
    assert server.launch(**request, expect={"counter": 11})["verification"]["passed"]
    pointing = request | {"globals": {"target": {"array": "y"}}, "arrays": {"y": [0]}, "outputs": ["y"]}
    assert server.output("y", **pointing) == [9]
    assert '"weights"' in server.refused("invalid_request", **request, globals={"weight": [1]})["detail"]
    server.refused("invalid_request", **request, globals={"weights": [1, 2, 3, 4, 5]})


def test_a_variable_that_is_set_in_part_is_returned_whole(server):
    source = "__device__ int counts[4] = {9, 9, 9, 9}; __global__ void k() { counts[2] = 5; }"
    reply = server.launch(
        source=source, threads=1, globals={"counts": [1]}, outputs=["counts"], expect={"counts": [1, 9, 5, 9]}
    )
    assert reply["outputs"]["counts"]["data"] == [1, 9, 5, 9] and reply["verification"]["passed"]


def test_a_named_array_sets_a_variable_only_through_globals(server):
    source = "__constant__ float w[2], bias; __global__ void k(float* x) { x[0] = w[1] + bias; }"
    request = {"source": source, "threads": 1, "args": [[0]], "arrays": {"w": [1, 2], "bias": {"data": 10}}}
    named = {"w": {"array": "w"}, "bias": {"array": "bias"}}
    assert server.output("x", **request, globals=named) == [12]
    for given in ({}, named | {"w": {"dtype": "float32"}}):
        assert '{"w": {"array": "w"}}' in server.refused("invalid_request", **request, globals=given)["detail"]
    shifted = named | {"w": {"array": "w", "offset": 1}}
    assert '"offset"' in server.refused("invalid_request", **request, globals=shifted)["detail"]


def test_a_constant_that_only_host_code_would_set_is_warned_of(cpu_server):
    source = """namespace filter { __constant__ float taps[3]; __constant__ float gain = 2; }
    __device__ __noinline__ float tap(int i) { return filter::taps[i]; }
    __global__ void reads(float* x) { x[0] = tap(x[0]) * filter::gain; }
    __global__ void other(float* x) { x[0] = filter::gain; }"""
    request = {"source": source, "kernel": "reads", "threads": 1, "args": {"x": [0]}}
    (warning,) = cpu_server.launch(**request)["warnings"]
    assert warning["code"] == "unset_constant" and '"filter::taps"' in warning["message"]
    assert not cpu_server.launch(**request, globals={"taps": [1, 2, 3]})["warnings"]
    assert not cpu_server.launch(**request | {"kernel": "other"})["warnings"]
    assert '"globals"' in cpu_server.refused("argument_mismatch", **request | {"args": {"taps": [1]}})["detail"]


def test_constants_and_function_statics_do_not_carry_over(server):
    source = "__constant__ int c = 3; __global__ void k(int* x) { x[0] = c; }"
    assert server.output("x", source=source, threads=1, args=[[0]], globals={"c": 4}) == [4]
    assert server.output("x", source=source, threads=1, args=[[0]]) == [3]
    for _ in range(2):
        assert server.output("x", **one("static int calls; x[0] = ++calls;", "int* x", args=[[0]])) == [1]


@pytest.mark.parametrize(
    ("fields", "grid", "block"),
    [
        ({"threads": 1000}, [4, 1, 1], [256, 1, 1]),
        ({"threads": [100, 3]}, [7, 1, 1], [16, 3, 1]),
        ({"threads": [9, 9, 9]}, [2, 2, 3], [8, 8, 4]),
        ({"threads": 65, "block": 64}, [2, 1, 1], [64, 1, 1]),
        ({"threads": None, "grid": [2, 3], "block": [4, 2]}, [2, 3, 1], [4, 2, 1]),
    ],
)
def test_geometry(server, fields, grid, block):
    reply = server.launch(**one("atomicAdd(x, 1);", "int* x", args=[[0]]) | fields)
    count = grid[0] * grid[1] * grid[2] * block[0] * block[1] * block[2]
    assert (reply["grid"], reply["block"], reply["outputs"]["x"]["data"]) == (grid, block, [count])


def test_the_default_block_respects_launch_bounds(server):
    source = "__global__ void __launch_bounds__(96) k() {}"
    assert server.launch(source=source, threads=1000)["block"] == [96, 1, 1]
    assert "96" in server.refused("invalid_launch", source=source, threads=1000, block=128)["detail"]


def test_a_block_too_large_for_the_registers(server):
    source = """__global__ void hungry(double* x) {
        double v[60];
        for (int i = 0; i < 60; i++) v[i] = ((volatile double*)x)[i];
        for (int i = 0; i < 60; i++) ((volatile double*)x)[i] = v[59 - i];
    }"""
    detail = server.refused("invalid_launch", source=source, threads=1024, block=1024, args=[{"shape": 60}])["detail"]
    most = int(detail.partition("enough for ")[2].split()[0])
    assert "registers" in detail and server.launch(source=source, threads=1, block=most, args=[{"shape": 60}])


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("invalid_request", {"grid": 1}),
        ("invalid_request", {"threads": None, "grid": 1}),
        ("invalid_request", {"threads": 0}),
        ("invalid_request", {"timeout": 1e6}),
        ("invalid_request", {"ptx": "x"}),
        ("invalid_launch", {"block": [1, 1, 65]}),
        ("invalid_launch", {"threads": None, "grid": [1, 65536], "block": 1}),
        ("invalid_launch", {"shared_bytes": 1 << 20}),
        ("unknown_device", {"device": "cuda:99"}),
    ],
)
def test_impossible_launches(server, code, fields):
    server.refused(code, **add(**fields))


def test_dynamic_shared_memory(server):
    body = (
        "__shared__ int s[8]; extern __shared__ int d[]; s[x[0]] = 1; d[12287 + x[0]] = 2; x[0] = s[x[1]] + d[12287];"
    )
    request = one(body, "int* x", args=[[0, 0]])
    assert "shared_bytes" in server.refused("invalid_launch", **request)["detail"]
    assert server.output("x", **request, shared_bytes=48 * 1024) == [3, 0]


@pytest.mark.parametrize("threads", [3.0, "3"])
def test_a_count_of_the_wrong_type_is_explained(cpu_server, threads):
    assert "must be an integer" in cpu_server.refused("invalid_request", **add(threads=threads))["detail"]
