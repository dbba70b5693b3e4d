"""Tensor cores: every form against the GPU, and whole products against NumPy."""

import importlib.util
import zlib
from pathlib import Path

import numpy as np
import pytest

from cpu.cpu_kit import HEADER, Call, kernel, run
from cpu.matrix_forms import FLOATS, MOVES, PRODUCTS
from cpu.reference_gpu import assemble, needs_gpu
from launchbay.devices.base import Fault
from launchbay.devices.cpu.instructions.matrices import products
from launchbay.protocol.errors import Unsupported

WMMA = "#include <cuda_bf16.h>\n#include <mma.h>\nusing namespace nvcuda::wmma;"


def test_the_forms_cover_the_table():
    def spelling(form):
        shape = next(word for word in form.words if word[0] == "m" and word[1].isdigit())
        others = set(form.words) - {"wmma", "mma", "sync", "aligned", "row", "col", shape, *form.types}
        return ".".join([form.words[0], shape, *form.types, *sorted(others)])

    assert set(map(spelling, PRODUCTS)) == products.PRODUCTS


@pytest.mark.parametrize(
    ("forms", "checksum"), [(PRODUCTS, 0xE64C1BF1), (MOVES, 0x302DF1ED)], ids=["products", "moves"]
)
def test_the_forms_are_valid_and_the_exact_ones_give_an_h100s_answers(forms, checksum):
    found = 0
    for number, form in enumerate(forms):
        ptx, call = form.build()
        assert number % 7 or assemble(ptx, "sm_90")
        _, results, tiles = call.on_cpu(ptx)
        changes = tiles ^ call.args[2]
        assert results.any() or changes.any(), form.name
        if forms is MOVES or form.types[0] == "s32":
            found = zlib.crc32(results.tobytes() + changes.tobytes(), found)
    assert found == checksum


def differences(form, got, expected):
    """Floats may differ by the rounding of a sum of the operands' size. The last warp has large ones."""
    type = form.types[0]
    if "mma" not in form.words or type == "s32":
        return np.count_nonzero(got != expected)
    got, expected = (
        (bits if type == "f64" else bits.astype("u4")).view(FLOATS[type]).astype("f8") for bits in (got, expected)
    )
    size = np.maximum(np.abs(np.nan_to_num(expected)), np.where(np.arange(len(got)) < 96, 8, 800)[:, None])
    with np.errstate(all="ignore"):
        close = np.abs(got - expected) <= {"f64": 0, "f32": 2.0**-21, "f16": 2.0**-10}[type] * size
    return np.count_nonzero(~(close | (got == expected) | (np.isnan(got) & np.isnan(expected))))


@needs_gpu
@pytest.mark.parametrize("forms", [PRODUCTS, MOVES], ids=["products", "moves"])
def test_the_gpu_agrees(reference_gpu, forms):
    if reference_gpu.capability < 90:
        pytest.skip("needs a GPU of compute capability 9.0")
    wrong = {}
    for form in forms:
        ptx, call = form.build()

        def on_gpu(ptx=ptx, call=call):
            _, results, tiles = reference_gpu.launch(ptx, call)
            return results, tiles ^ call.args[2]

        expected, changes = reference_gpu.ask([f"{form.name} results", f"{form.name} tiles"], on_gpu)
        _, results, tiles = call.on_cpu(ptx)
        if count := differences(form, results, expected) + np.count_nonzero(tiles ^ call.args[2] ^ changes):
            wrong[form.name] = count
    assert not wrong


@pytest.mark.parametrize(
    ("shape", "given", "total", "orders"),
    [
        ((16, 16, 16), "half f2", "float f4", "row col row"),
        ((32, 8, 16), "half f2", "half f2", "col row col"),
        ((8, 32, 16), "__nv_bfloat16 bf16", "float f4", "row row col"),
        ((8, 32, 16), "signed char i1", "int i4", "col row row"),
        ((16, 16, 8), "float f4", "float f4", "col col row"),
        ((8, 8, 4), "double f8", "double f8", "row row col"),
    ],
)
def test_wmma_products(launch, rng, shape, given, total, orders):
    (given, dtype), (total, total_dtype), orders = given.rsplit(" ", 1), total.split(), orders.split()
    m, n, k = shape
    held = "precision::tf32" if given == "float" else given
    body = f"""fragment<matrix_a, {m}, {n}, {k}, {held}, {orders[0]}_major> left;
        fragment<matrix_b, {m}, {n}, {k}, {held}, {orders[1]}_major> right;
        fragment<accumulator, {m}, {n}, {k}, {total}> sum;
        int start = threadIdx.x / 32 * 1024;
        load_matrix_sync(left, a + start, 32);
        load_matrix_sync(right, b + start, 32);
        load_matrix_sync(sum, c + start, 32, mem_{orders[2]}_major);
        mma_sync(sum, left, right, sum);
        store_matrix_sync(c + start, sum, 32, mem_{orders[2]}_major);"""
    a, b, c = rng.integers(-8, 9, (3, 3, 32, 32))
    expected = c.copy()
    expected[:, :m, :n] += a[:, :m, :k] @ b[:, :k, :n]
    dtypes = [FLOATS.get(dtype, dtype)] * 2 + [total_dtype]
    arrays = [
        (array if order == "row" else array.mT).astype(dtype, order="C")
        for array, order, dtype in zip((a, b, c), orders, dtypes, strict=True)
    ]
    got = launch(kernel(f"const {given}* a, const {given}* b, {total}* c", body, WMMA), *arrays, block=96)[2]
    assert ((got if orders[2] == "row" else got.mT) == expected).all()


def test_a_cute_gemm(rng):
    package = importlib.util.find_spec("cutlass_library")
    if package is None:
        pytest.skip("needs program: nvidia-cutlass")
    include = Path(package.origin).parent / "source/include"
    a, b = rng.integers(-8, 9, (2, 128, 160)).astype("f2")
    source = Path(__file__).with_name("cute_gemm.cu").read_text()
    options = [f"-I{include}", "-default-device"]
    c = run(source, a, b, np.zeros((128, 128), "f4"), options=options, grid=(2, 2), block=128)[2]
    assert (c == a.astype("f4") @ b.T.astype("f4")).all()


def test_a_warp_meets_after_one_lane_has_waited(launch):
    body = """fragment<accumulator, 16, 16, 16, float> tile;
        if (threadIdx.x == 32) atomicExch(flag, 1);
        if (threadIdx.x >= 32) return;
        if (threadIdx.x == 5) while (!atomicAdd(flag, 0)) {}
        __syncwarp();
        fill_fragment(tile, 3);
        store_matrix_sync(c, tile, 16, mem_row_major);"""
    source = kernel("float* c, int* flag", body, WMMA)
    assert (launch(source, np.zeros(256, "f4"), np.zeros(1, "i4"), block=64)[0] == 3).all()


@pytest.mark.parametrize(
    ("threads", "elements", "message"), [(48, 256, "only 16 ran it"), (32, 255, "illegal write of 4 bytes")]
)
def test_faults(threads, elements, message):
    body = """fragment<accumulator, 16, 16, 16, float> tile;
        fill_fragment(tile, 3);
        store_matrix_sync(c, tile, 16, mem_row_major);"""
    with pytest.raises(Fault) as caught:
        run(kernel("float* c", body, WMMA), np.zeros(elements, "f4"), block=threads)
    assert message in caught.value.message and caught.value.line == 6


@pytest.mark.parametrize(
    ("fragment", "type", "rest"), [("matrix_a", "half, row_major", "20"), ("accumulator", "float", "17, mem_row_major")]
)
def test_padding_that_a_gpu_cannot_load_from_is_misaligned(fragment, type, rest):
    body = f"""__shared__ __align__(32) {type.split(",")[0]} tile[16 * 20];
        fragment<{fragment}, 16, 16, 16, {type}> loaded;
        tile[threadIdx.x] = 1;
        load_matrix_sync(loaded, tile, {rest});
        *c = loaded.x[0];"""
    with pytest.raises(Fault) as caught:
        run(kernel("float* c", body, WMMA), np.zeros(1, "f4"), block=32)
    assert caught.value.kind == "misaligned" and "stride" in caught.value.message


@pytest.mark.parametrize(
    "opcode",
    [
        "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16",
        "mma.sync.aligned.m99n8k16.row.col.f16.f16.f16.f16",
        "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16",  # with too few registers
        "wmma.load.a.sync.aligned.col.m8n8k32.s4",
        "wmma.load.sync.aligned.row.m16n16k16.f16",
        "ldmatrix.sync.aligned.m16n16.x1.trans.b8",
    ],
)
def test_other_forms_are_refused_by_name(opcode):
    operands = "{t}, {t}, {t}, {t}" if opcode.startswith("mma") else "{t}, [t]"
    with pytest.raises(Unsupported, match=opcode):
        Call([], block=32).on_cpu(f"{HEADER}.entry k() {{ .reg .b32 t; {opcode} {operands}; ret; }}")
