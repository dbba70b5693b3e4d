"""NumPy records and lists of structs are checked against the struct, and `T**` takes a list of arrays."""

import ctypes
import json
import random

import numpy as np
import pytest

from harness import problem
from launchbay import ArgumentMismatch, InvalidRequest, LaunchbayWarning, OutOfBounds, named, zeros
from launchbay import random as random_array
from launchbay.binding.numbers import Unfit
from launchbay.binding.records import check_records
from launchbay.protocol import signatures as types
from launchbay.protocol.records import layout_of
from launchbay.protocol.values import RecordLayout
from samples import npy

SOURCE = """
struct P { float w; char tag; int n; };
struct Node { P items[2]; float3 at; short grid[2][2]; Node* next; };
struct View { const float* data; int at; };
struct Flags { unsigned a : 3, b : 5; };
__constant__ P table[4];
__global__ void many(P* p, float* o) { o[threadIdx.x] = p[threadIdx.x].w + p[threadIdx.x].n; p[threadIdx.x].tag++; }
__global__ void one(P p, float* o) { *o = p.w + p.tag + p.n; }
__global__ void constant(float* o) { *o = table[1].w + table[1].n + table[3].w; }
__global__ void nested(const Node* p, float* o) { *o = p[1].items[1].w + p[1].at.z + p[1].grid[1][0]; }
__global__ void views(const View* p, float* o) { o[threadIdx.x] = p[threadIdx.x].data[p[threadIdx.x].at]; }
__global__ void deep(const P* const* p, float* o) { *o = p[1][1].w; }
__global__ void flags(const Flags* p, float* o) { *o = p[1].b; }
__global__ void plain(const float* p, float* o) { *o = *p; }
__global__ void opaque(const void* p, float* o) { *o = *(const float*)p; }
"""
FIELDS = [("w", "f4"), ("tag", "i1"), ("n", "i4")]
P = np.dtype(FIELDS, align=True)
WRONG = {
    "packed": np.dtype(FIELDS),
    "wider": np.dtype([("w", "f8"), ("tag", "i8"), ("n", "i8")], align=True),
    "reordered": np.dtype(FIELDS[::-1], align=True),
    "retyped": np.dtype([("w", "f4"), ("tag", "i1"), ("n", "f4")], align=True),
    "longer": np.dtype([*FIELDS, ("more", "i4")], align=True),
    "lacking": np.dtype({"names": ["w", "n"], "formats": ["f4", "i4"], "offsets": [0, 8]}),
}


def records(dtype=P):
    made = np.zeros(2, dtype)
    for name, values in {"w": [1.5, 2.5], "tag": [1, 2], "n": [10, 20]}.items():
        if name in dtype.names:
            made[name] = values
    return made


@pytest.fixture
def run(gpu):
    def launch(kernel, *args, threads=1, **fields):
        return gpu.launch(source=SOURCE, kernel=kernel, threads=threads, args=[*args, zeros(threads)], **fields)

    return launch


def test_records_of_the_structs_layout_go_there_and_back(run):
    result = run("many", records(), threads=2)
    assert result["o"].tolist() == [11.5, 22.5]
    assert result["p"].view(P)["tag"].tolist() == [[2], [3]]
    unnamed = records().view(np.dtype("f4,S1,S3,i4"))
    assert run("many", unnamed, threads=2)["o"].tolist() == [11.5, 22.5]
    assert run("many", records().astype(P.newbyteorder(">")), threads=2)["o"].tolist() == [11.5, 22.5]


@pytest.mark.parametrize("dtype", WRONG.values(), ids=WRONG)
def test_another_layout_is_refused_wherever_it_comes_from(run, gpu, dtype):
    wrong, advice = (
        records(dtype),
        r"align=True\), to have 12 bytes with w: float32 at 0, tag: int8 at 4, n: int32 at 8",
    )
    for value, fields in [(wrong, {}), (named("a"), {"arrays": {"a": wrong}}), (gpu.upload(wrong), {})]:
        with pytest.raises(ArgumentMismatch, match=advice):
            run("many", value, **fields)
    with pytest.raises(ArgumentMismatch, match=advice):
        run("deep", [records(), wrong])
    with pytest.raises(InvalidRequest, match=advice):
        run("constant", globals={"table": wrong})


def test_stored_records_need_their_layout(run, gpu):
    right, wrong = gpu.upload(records()), gpu.upload(records(WRONG["reordered"]))
    for value, fields in [({"buffer": wrong.id}, {}), (named("a"), {"arrays": {"a": {"buffer": wrong.id}}})]:
        with pytest.raises(ArgumentMismatch, match="keeps no layout"):
            run("many", value, **fields)
    for value in ({"buffer": wrong}, {"buffer": wrong.id, "record": WRONG["reordered"]}):
        with pytest.raises(ArgumentMismatch, match="not laid out as P"):
            run("many", value)
    plain = gpu.upload(records().view("uint8"))
    for value in ({"buffer": right.id, "record": P}, {"buffer": right.id, "reinterpret": True}, plain):
        assert run("many", value)["o"] == 11.5
    assert run("opaque", {"buffer": right.id})["o"] == 1.5


def test_expected_records_are_compared_by_field(run, gpu):
    after = records()
    after["tag"][0] += 1
    padded = after.copy()
    padded.view("uint8")[5] = 7
    assert run("many", records(), expect={"p": padded})
    assert not run("many", records(), expect={"p": records()})
    assert run("many", records(), expect={"p": {"data": after, "reinterpret": True}})
    assert not run("many", records(), expect={"p": {"data": padded, "reinterpret": True}})
    with pytest.raises(InvalidRequest, match="different layouts"):
        run("many", records(), expect={"p": records(WRONG["retyped"])})
    source = "struct C { int a, b; }; __global__ void k(C* c) { c->b = c->a + 1; }"
    start, right, wrong = (np.array([(100, b)], [("a", "i4"), ("b", "i4")]) for b in (0, 101, 101 + 256))
    launch = {"source": source, "threads": 1, "args": [start], "tolerance": {"atol": 1}}
    assert gpu.launch(**launch, expect={"c": right}) and not gpu.launch(**launch, expect={"c": wrong})


def test_a_tolerance_does_not_apply_to_the_bytes_of_records(gpu):
    source = "struct V { float x; }; __global__ void k(V* v) { v->x = -0.5f; }"
    launch = {"threads": 1, "args": [np.zeros(1, [("x", "f4")])], "tolerance": {"rtol": 0.01}}
    assert not gpu.launch(source=source, reference={"source": source.replace("0.5f", "2.0f")}, **launch)


def test_an_offset_into_records_is_whole_records(run):
    assert run("many", named("a", 12), arrays={"a": records()})["o"] == 22.5
    with pytest.raises(ArgumentMismatch, match="counts bytes"):
        run("many", named("a", 4), arrays={"a": records()})


def test_a_launchers_records_are_checked_against_its_kernels_struct(gpu):
    source = """struct P { float w; char tag; int n; };
    __global__ void k(const P* __restrict__ p, float* o) { *o = p[1].w + p[1].n; }
    extern "C" void solve(P* p, float* o) { k<<<1, 1>>>(p, o); }"""
    result = gpu.launch(source=source, entry="solve", args=[records(), zeros(1)])
    assert result["o"] == 22.5 and not result.warnings
    with pytest.raises(ArgumentMismatch, match="not laid out as P"):
        gpu.launch(source=source, entry="solve", args=[records(WRONG["retyped"]), zeros(1)])


def test_a_stored_array_that_was_repacked_is_reported(gpu):
    with pytest.warns(LaunchbayWarning, match="repacked"):
        gpu.upload(np.ones((2, 3), "float32").T)


def test_swapped_fields_of_one_type_are_refused(gpu):
    source = "struct V { float x, y; }; __global__ void k(V* v) { v->x = v->y; }"
    with pytest.raises(ArgumentMismatch, match='field "x" is float32 at byte 4'):
        gpu.launch(source=source, threads=1, args=[np.zeros(1, [("y", "f4"), ("x", "f4")])])


@pytest.mark.parametrize("layout", ["packed", "wider", "reordered", "retyped"])
def test_a_value_is_converted_by_name(run, layout):
    assert run("one", records(WRONG[layout])[1])["o"].tolist() == [24.5]


def test_a_value_that_cannot_be_converted_is_refused(run):
    large = records(WRONG["wider"])
    large["tag"] = 300
    with pytest.raises(ArgumentMismatch, match='field "tag", which has 300'):
        run("one", large[0])
    with pytest.raises(ArgumentMismatch, match="no field at byte 4"):
        run("one", records(WRONG["lacking"])[0])


def test_a_constant_array_takes_fewer_structs_than_it_holds(run):
    listed = [{"fields": {"w": 0, "tag": 0, "n": 0}}, records()[1]]
    for table in (records(), listed):
        assert run("constant", globals={"table": table})["o"].tolist() == [22.5]
    with pytest.raises(InvalidRequest, match="has 60 bytes"):
        run("constant", globals={"table": np.zeros(5, P)})


def test_nested_structs_vectors_and_arrays(run):
    def node(at):
        return np.dtype([("items", P, 2), ("at", at), ("grid", "i2", (2, 2)), ("next", "u8")], align=True)

    nodes = np.zeros(2, node(("f4", 3)))
    nodes[1] = (records(), [0, 0, 100], [[0, 0], [1000, 0]], 0)
    assert run("nested", nodes)["o"].tolist() == [1102.5]
    assert run("nested", nodes.view(node([(axis, "f4") for axis in "xyz"])))["o"].tolist() == [1102.5]
    with pytest.raises(ArgumentMismatch, match=r'"at\.x"'):
        run("nested", nodes.view(node([(axis, "f4") for axis in "zyx"])))
    assert run("deep", [records(), records()])["o"].tolist() == [2.5]


def test_what_has_no_members_to_check(run, gpu):
    assert run("flags", np.array([(0,), (7 << 3,)], [("bits", "u4")]))["o"].tolist() == [7]
    with pytest.raises(ArgumentMismatch, match="records of 1 bytes, but Flags has 4"):
        run("flags", np.zeros(2, [("bits", "u1")]))
    with pytest.raises(ArgumentMismatch, match="is records, but the parameter points to float32"):
        run("plain", records())
    packed = records(WRONG["packed"])
    assert run("opaque", packed)["o"] == run("plain", {"data": packed, "reinterpret": True})["o"] == 1.5
    ptx = gpu.ptx(gpu.compile(source=SOURCE))
    with pytest.warns(LaunchbayWarning, match="unchecked_records"):
        assert gpu.launch(ptx=ptx, kernel="many", threads=1, args=[records(), zeros(1)])["arg1"] == 11.5


def test_structs_as_a_json_list(server):
    launch = {"source": SOURCE, "threads": 2}
    listed = [{"fields": {"w": w, "tag": 0, "n": 1}} for w in (1, 2)]
    reply = server.launch(**launch, kernel="many", arrays={"p": listed}, args={"o": {"shape": [2]}})["outputs"]
    assert (reply["o"]["data"], [row[4] for row in reply["p"]["data"]]) == ([2, 3], [1, 1])
    views = [{"fields": {"data": [5, 6], "at": 1}}, {"fields": {"data": [7], "at": 0}}]
    assert server.output("o", **launch, kernel="views", args=[views, {"shape": [2]}]) == [6, 7]


def test_a_npy_file_over_http(server):
    def post(array):
        request = {"source": SOURCE, "kernel": "many", "threads": 2, "args": {"o": {"shape": [2]}}}
        return server.http.post("/launch", data={"request": json.dumps(request)}, files={"p": npy(array)})

    assert post(records()).json()["outputs"]["o"]["data"] == [11.5, 22.5]
    assert "align=True" in problem(post(records(WRONG["packed"])), "argument_mismatch")["detail"]
    assert (
        "keeps no layout" in problem(server.http.post("/buffers", content=npy(records())), "invalid_request")["detail"]
    )


def test_a_layout_that_overruns_its_size_is_refused(cpu_server):
    record = {"size": 4, "fields": [{"name": "w", "dtype": "float64", "offset": 0}]}
    args = [{"bytes": "AAAAAA==", "record": record}, None]
    refusal = cpu_server.refused("invalid_request", source=SOURCE, kernel="one", threads=1, args=args)
    assert "ends past" in refusal["detail"]


def test_a_layout_passes_exactly_where_c_would_read_the_same_fields():
    chance, names = random.Random(1), ["int8", "int16", "int32", "int64", "float32", "float64"]
    verdicts = set()
    for _ in range(300):
        fields = [(f"m{index}", chance.choice(names)) for index in range(chance.randint(1, 4))]
        c_fields = [(name, np.ctypeslib.as_ctypes_type(dtype)) for name, dtype in fields]
        struct = np.dtype(type("S", (ctypes.Structure,), {"_fields_": c_fields}))
        members = [
            types.Member(name, struct.fields[name][1], types.Scalar(dtype, struct[name].itemsize, dtype))
            for name, dtype in fields
        ]
        sent = [(name, dtype if chance.random() < 0.8 else chance.choice(names)) for name, dtype in fields]
        dtype = np.dtype(sent if chance.random() < 0.7 else sent[::-1], align=chance.random() < 0.6)
        try:
            check_records(RecordLayout(**layout_of(dtype)), types.Record("S", struct.itemsize, tuple(members)))
            passed = True
        except Unfit:
            passed = False
        assert passed == (dict(dtype.fields) == dict(struct.fields) and dtype.itemsize == struct.itemsize), dtype
        verdicts.add(passed)
    assert verdicts == {True, False}


ROWS = "__global__ void k(const float* const* in, float** out, int at) { out[1][at] = in[0][0] + in[1][1]; }"


def test_a_pointer_to_pointers_takes_a_list_of_arrays(gpu):
    rows = [np.float32([1]), named("b")]
    result = gpu.launch(source=ROWS, threads=1, arrays={"b": [0, 2]}, args=[rows, [None, zeros(2)], 1])
    assert {name: result[name].tolist() for name in result} == {"out[1]": [0, 3]}
    with pytest.raises(OutOfBounds) as caught:
        gpu.launch(source=ROWS, threads=1, args=[[[1], [0, 2]], [zeros(2), zeros(2)], 2])
    assert (caught.value.argument, caught.value.index) == ("out[1]", 2)
    with pytest.raises(ArgumentMismatch, match=r'"in\[0\]", which is a float64 array'):
        gpu.launch(source=ROWS, threads=1, args=[[np.ones(1)], None, 0])
    with pytest.raises(ArgumentMismatch, match="takes a list of arrays"):
        gpu.launch(source=ROWS, threads=1, args=[np.ones((2, 2), "float32"), None, 0])


def test_a_reference_gets_the_same_listed_arrays(gpu):
    launch = {"threads": 1, "args": [[random_array(2), random_array(2)], [None, zeros(1)], 0], "trials": 2}
    assert gpu.launch(source=ROWS, reference={"source": ROWS + " "}, **launch)
    assert not gpu.launch(source=ROWS.replace("+", "-"), reference={"source": ROWS}, **launch)


def test_large_nested_lists_are_rows_too(server):
    rows = [[float(row)] * 20_000 for row in (1, 2)]
    assert server.output("out[1]", source=ROWS, threads=1, args=[rows, [None, [0]], 0]) == [3]
