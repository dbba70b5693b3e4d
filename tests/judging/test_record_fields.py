"""Records are compared field by field, each by the rule for its own dtype."""

import numpy as np
import pytest

from launchbay import VerificationFailed, empty, random

pytestmark = pytest.mark.filterwarnings("ignore::launchbay.LaunchbayWarning")
BODY = np.dtype([("at", "f4", 3), ("tag", "i1"), ("mass", "f8"), ("id", "i4")], align=True)
SOURCE = """
struct Body { float at[3]; char tag; double mass; int id; };
#define KERNEL(name, ...) __global__ void name(Body* p, const float* x) { int i = threadIdx.x; Body& b = p[i]; __VA_ARGS__; }
#define FILL(third) for (int k = 0; k < 3; k++) b.at[k] = third; b.tag = i; b.mass = 1e9 * exp(double(x[i])); b.id = 1000000 + i
KERNEL(exact, FILL((x[i] + k) / 3.))
KERNEL(rounded, FILL(x[i] * (1.f / 3) + k / 3.f); ((char*)&b)[13] = 99)
KERNEL(far, FILL((x[i] + k) / 3 * (i == 5 && k == 2 ? 1.001f : 1)))
KERNEL(miscounts, FILL((x[i] + k) / 3.); b.id += i == 2)
KERNEL(narrow, FILL((x[i] + k) / 3.); b.mass = float(b.mass))
KERNEL(lazy, for (int k = 0; k < 3; k++) b.at[k] = (x[i] + k) / 3; b.tag = i; b.id = 1000000 + i)
KERNEL(moves, b.at[0] += 1e-6 * x[i])
KERNEL(moves_too, b.at[0] = fmaf(1e-6f, x[i], b.at[0]))
KERNEL(stays, )
KERNEL(cancels, b.at[0] = b.at[0] + b.at[1] + b.at[2])
KERNEL(cancels_too, b.at[0] += b.at[1] + b.at[2])
__device__ Body table[32];
__global__ void global(const float* x) { table[threadIdx.x].at[0] = x[threadIdx.x] / 3; }
__global__ void global_too(const float* x) { table[threadIdx.x].at[0] = x[threadIdx.x] * (1.f / 3); }
"""


def compare(gpu, kernel, reference="exact", records=None, **fields):
    args = [np.zeros((4, 8), BODY) if records is None else records, random(32, seed=1)]
    return gpu.launch(
        source=SOURCE,
        kernel=kernel,
        grid=1,
        block=32,
        args=args,
        reference={"kernel": reference, "grid": 1, "block": 32},
        **fields,
    )


@pytest.mark.parametrize("records", [None, empty((32, 32), "uint8") | {"record": BODY}], ids=["zeros", "empty"])
def test_rounding_and_padding_do_not_count(gpu, records):
    right = compare(gpu, "rounded", records=records, trials=3)
    assert right and not right.warnings and 0 < right.verification.outputs["p"].max_abs_error < 1e-6
    for wrong in ("far", "miscounts", "narrow", "lazy", "stays"):
        assert not compare(gpu, wrong, records=records), wrong


def test_a_mismatch_names_its_field(gpu):
    report = compare(gpu, "far").verification.outputs["p"]
    (wrong,) = report.first
    assert (report.mismatches, report.rtol, wrong.index, wrong.field) == (1, 1e-5, [0, 5, 8], "at[2]")
    assert wrong.got == pytest.approx(1.001 * wrong.expected)
    with pytest.raises(VerificationFailed, match=r"\(field id\), is 1000003, and 1000002"):
        compare(gpu, "miscounts", strict=True)


def test_a_tolerance_is_for_the_floats(gpu):
    assert compare(gpu, "far", tolerance={"p": {"rtol": 0.01}})
    assert not compare(gpu, "miscounts", tolerance={"rtol": 0.01})


def test_a_field_is_held_to_its_update_and_may_cancel(gpu):
    records = np.zeros(32, BODY)
    records["at"] = np.random.default_rng(0).uniform(0.5, 1, (32, 3))
    assert compare(gpu, "moves_too", "moves", records) and not compare(gpu, "stays", "moves", records)
    records["at"][:, 2] = -records["at"][:, :2].sum(1, dtype="float64")
    assert compare(gpu, "cancels_too", "cancels", records)


def test_records_in_a_variable(gpu):
    table = {"table": np.zeros(32, BODY)}
    reference = {"kernel": "global", "globals": table}
    assert gpu.launch(
        source=SOURCE,
        kernel="global_too",
        threads=32,
        args=[random(32)],
        globals=table,
        reference=reference,
        compare=["table"],
    )


def test_a_list_of_structs(gpu):
    listed = [{"fields": {"at": [0, 0, 0], "tag": 0, "mass": 0, "id": 0}}] * 32
    assert compare(gpu, "rounded", records=listed) and not compare(gpu, "far", records=listed)


def test_a_half_field_may_have_the_bytes_that_an_empty_record_starts_with(gpu):
    source = """#include <cuda_fp16.h>
    struct Pair { half a, b; };
    __global__ void both(const half* x, Pair* y) { y[threadIdx.x] = {x[threadIdx.x], x[threadIdx.x]}; }
    __global__ void one(const half* x, Pair* y) { y[threadIdx.x].a = x[threadIdx.x]; }"""
    x = np.array([0x3C00, 0x4000, 0xA5A5, 0x4200], "uint16").view("float16")
    expected = np.zeros(4, [("a", "f2"), ("b", "f2")])
    expected["a"], expected["b"] = x, np.nextafter(x, np.float16(0))
    launch = {"source": source, "threads": 4, "args": [x, empty((4, 4), "uint8") | {"record": expected.dtype}]}
    assert gpu.launch(**launch, kernel="both", expect={"y": expected})
    assert not gpu.launch(**launch, kernel="one", expect={"y": expected})
