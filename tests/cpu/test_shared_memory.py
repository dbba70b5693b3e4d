"""Races, unwritten memory and overruns in shared memory are errors, and right idioms are not."""

import numpy as np
import pytest

from cpu.cpu_kit import kernel, run
from cpu.reference_gpu import needs_gpu
from cpu.shared_kernels import BUGGY, RIGHT
from launchbay import KernelFault, SanitizerError, zeros
from launchbay.devices.base import Fault

KINDS = {"race": {"race"}, "unwritten": {"unwritten"}, "bounds": {"invalid_read", "invalid_write"}}


def each(kernels):
    return pytest.mark.parametrize("case", kernels, ids=[case.name for case in kernels])


def fault_of(body, *args, **geometry):
    with pytest.raises(Fault) as caught:
        run(kernel("int* x", body), *(args or [np.zeros(64, "i4")]), **geometry)
    return caught.value


@each(BUGGY)
def test_a_mistake_is_found_with_its_lines(case):
    with pytest.raises(Fault) as caught:
        case.call().on_cpu(case.ptx())
    fault = caught.value
    assert fault.kind in KINDS[case.name.split("_")[0]], fault
    assert {fault.line, (fault.other or fault).line} == case.marked_lines
    if fault.kind == "race":
        assert fault.other.block == fault.block and (fault.other.thread != fault.thread or "copy" in case.name)


@each(RIGHT)
def test_a_right_kernel_passes(case):
    assert case.call().on_cpu(case.ptx())[1].any()


def test_right_kernels_pass_in_a_debug_build():
    for case in RIGHT:
        assert case.name.startswith("cub") or case.call().on_cpu(case.ptx("-G"))[1].any()


@needs_gpu
@each(RIGHT)
def test_a_right_kernel_gives_the_gpus_result(reference_gpu, case):
    (expected,) = reference_gpu.ask([case.name], lambda: [reference_gpu.launch(case.ptx(), case.call())[1]])
    np.testing.assert_array_equal(case.call().on_cpu(case.ptx())[1], expected)


def random_program(rng):
    """Steps that each of 64 threads takes, and whether a plain model of them finds a race."""
    lines, accesses, barriers, meetings = [], [], 0, 0
    for step in range(rng.integers(2, 7)):
        action = rng.choice(["read", "write", "__syncthreads();", "__syncwarp();"], p=[0.3, 0.3, 0.25, 0.15])
        barriers, meetings = barriers + ("threads" in action), meetings + ("warp" in action)
        if action.startswith("__"):
            lines.append(action)
            continue
        width, flip, limit = rng.choice([4, 8]), rng.choice([0, 0, 1, 32]), rng.choice([1, 32, 64])
        address = f'"r"(s + (t ^ {flip}) * {width})'
        value = f'"r"(t + {64 * step + 1})' if width == 4 else f'"l"(0x100000001ll * (t + {64 * step + 1}))'
        store = f'asm volatile("st.shared.b{8 * width} [%0], %1;" :: {address}, {value});'
        load = f'asm volatile("{{ .reg .b{8 * width} v; ld.shared.b{8 * width} v, [%0]; }}" :: {address});'
        lines.append(f"if (t < {limit}) {store if action == 'write' else load}")
        words = [(t, (t ^ flip) * width // 4 + part) for t in range(limit) for part in range(width // 4)]
        accesses += [((barriers, word), t, meetings, action) for t, word in words]
    races = any(
        a[0] == b[0] and a[1] != b[1] and a[3] == "write" and (a[1] // 32 != b[1] // 32 or a[2] == b[2])
        for a in accesses
        for b in accesses
    )
    return "\n".join(lines), races


def test_random_programs_race_when_a_plain_model_says_so(rng):
    programs = [random_program(rng) for _ in range(150)]
    cases = "\n".join(f"case {number}: {text} break;" for number, (text, _) in enumerate(programs))
    start = "__shared__ double words[64]; int t = threadIdx.x, s = __cvta_generic_to_shared(words);"
    source = kernel("int program", f"{start} switch (program) {{ {cases} }}")
    for number, (text, races) in enumerate(programs):
        try:
            run(source, number, grid=1 + number % 2, block=64)
        except Fault as fault:
            assert races and fault.kind == "race", text
        else:
            assert not races, text
    assert 30 < sum(races for _, races in programs) < 120


def test_a_race_in_a_late_block_after_many_barriers_and_reads():
    body = """__shared__ int s[64]; int t = threadIdx.x, sum = 0;
        for (int turn = 0; turn < 300; turn++) { s[t] = turn + t; __syncthreads(); sum += s[63 - t]; __syncthreads(); }
        if (t == 40) sum += s[3];
        for (int turn = 0; turn < 300; turn++) sum += ((volatile int*)s)[t];
        if (blockIdx.x == 2 && t == 3) s[3] = -1;
        x[t] = sum;"""
    fault = fault_of(body, grid=4, block=64)
    assert (fault.line, fault.thread, fault.block) == (6, (3, 0, 0), (2, 0, 0))
    assert fault.other[1:] == (4, (40, 0, 0), (2, 0, 0))


@pytest.mark.parametrize(
    ("use", "effect"),
    [
        ("x[0] = min(s[1], -5);", "what is stored at line 2"),
        ("if (s[1]) x[0] = 1;", "what is stored at line 2"),
        ("if (!s[1]) x[0] = 1;", "what is stored depends"),
        ("x[s[1]] = 0;", "what is done at line 2"),
        ('printf("%d", s[1]);', "what is printed"),
        ("while (s[1]) {}", "how long a loop runs"),
    ],
)
def test_every_use_of_an_unwritten_value_is_found(use, effect):
    fault = fault_of(f"__shared__ volatile int s[2]; s[0] = 1; {use}")
    assert effect in fault.message and 'offset 4 of shared array "s"' in fault.message


def test_the_read_that_matters_is_named_among_masked_ones():
    body = """__shared__ volatile int s[4]; s[0] = 1;
        int a = s[1];
        int b = s[2];
        int c = s[3];
        x[1] = (a + c) * x[0] + b;"""
    fault = fault_of(body)
    assert (fault.line, fault.other.line) == (4, 6)


def test_further_runs_leave_no_trace(capfd):
    body = """__shared__ volatile int s[2]; s[0] = 1;
        x[(threadIdx.x << 19) + 1] += 1 + s[1] * x[0];
        if (!threadIdx.x) x[2] += ++calls, printf("once");"""
    (x,) = run(kernel("int* x", body, "__device__ int calls;"), np.zeros(3 << 19, "i4"), block=3)
    assert (x[1 :: 1 << 19].tolist(), x[2], x.sum(), capfd.readouterr().out) == ([1, 1, 1], 1, 4, "once")


@pytest.mark.parametrize(
    "use",
    [
        "if (t == reader) v = v * s[0] + s[1];",
        "if (t == reader) v = __popc(s[0]);",
        "if (t != reader) v++; else v = s[0];",
        "if (t == reader && s[0] > 3) x[64] = 1;",
        "if (t == reader) v = s[0]; v = __shfl_sync(~0, v, 0);",
    ],
)
def test_a_load_that_the_compiler_runs_ahead_of_its_condition_races_only_where_that_holds(use):
    body = f"""__shared__ int s[2]; int t = threadIdx.x, v = x[t];
        if (t == 0) s[0] = v + 5, s[1] = v;
        asm volatile("" ::: "memory");
        {use} x[t] = v;"""
    source, x = kernel("int* x, int reader", body), np.arange(65, dtype="i4")
    run(source, x, 0, block=64)
    with pytest.raises(Fault) as caught:
        run(source, x, 40, block=64)
    fault = caught.value
    assert {(fault.line, fault.thread[0]), (fault.other.line, fault.other.thread[0])} == {(3, 0), (5, 40)}


@pytest.mark.parametrize("turns", ["3", "x[64]"])
def test_a_variable_that_the_compiler_keeps_in_a_register_races_only_where_the_program_reads_it(turns):
    body = f"""__shared__ int carry; int t = threadIdx.x, turns = {turns};
        if (t == 0) carry = 0;
        __syncthreads();
        for (int turn = 0; turn < turns; turn++) {{
            int v = x[t] + turn;
            if (t == READER) v += carry;
            x[t] = v;
            if (t == 63) carry = v;
        }}
        __syncthreads();
        x[t] += carry;"""
    x = np.full(65, 7, "i4")
    run(kernel("int* x", body.replace("READER", "63")), x, block=64)
    fault = fault_of(body.replace("READER", "0"), x, block=64)
    assert fault.kind == "race" and {fault.thread[0], fault.other.thread[0]} == {0, 63}


@pytest.mark.parametrize("vector", ["int4", "uchar4"])
def test_a_load_that_the_compiler_widens_races_only_in_the_elements_that_are_used(vector):
    body = f"""__shared__ {vector} s[64]; int t = threadIdx.x;
        s[t] = make_{vector}(t, 1, 2, 0); __syncthreads();
        {vector} p = s[63 - t];
        s[t].MEMBER = p.x + p.y + p.z; __syncthreads();
        x[t] = s[63 - t].w;"""
    (x,) = run(kernel("int* x", body.replace("MEMBER", "w")), np.zeros(64, "i4"), block=64)
    assert x.tolist() == list(range(3, 67))
    fault = fault_of(body.replace("MEMBER", "z"), block=64)
    assert (fault.kind, fault.line, fault.other.line) == ("race", 5, 4)


@pytest.mark.parametrize(
    "struct",
    [
        "Best { double value; int index; }",
        "Best { double value; char index; }",
        "Best { float value; short index; }",
        "Best { char index; float value; }",
        "__align__(16) Best { float value; int index; }",
    ],
)
def test_a_structs_padding_may_be_copied(struct):
    body = """__shared__ Best s[64]; int t = threadIdx.x;
        if (t < written) s[t].value = t * 37 % 64, s[t].index = t;
        __syncthreads();
        all[t] = s[63 - t];
        for (int half = 32; half; half /= 2) {
            __syncthreads();
            if (t < half && s[t + half].value > s[t].value) s[t] = s[t + half];
        }
        if (t == 0) all[64] = s[0], *x = s[0].index;"""
    source = kernel("int* x, Best* all, int written", body, f"struct {struct};")
    assert run(source, np.zeros(1, "i4"), np.zeros(65 * 16, "u1"), 64, block=64)[0][0] == 19
    with pytest.raises(Fault) as caught:
        run(source, np.zeros(1, "i4"), np.zeros(65 * 16, "u1"), 63, block=64)
    assert caught.value.kind == "unwritten"


@pytest.mark.parametrize(
    ("element", "vector", "fill"),
    [
        ("float", "float4", "for (int i = t; i < n; i += blockDim.x) s[i] = i + 1;"),
        ("int", "int2", "for (int i = t; i < n; i += blockDim.x) s[i] = i + 1;"),
        ("short", "uint4", "for (int i = t; i < n; i += blockDim.x) s[i] = i + 1;"),
        ("unsigned char", "uchar4", "for (int i = t; i < n; i += blockDim.x) s[i] = i + 1;"),
        ("char", "int", "for (int i = t; i < n; i += blockDim.x) s[i] = i + 1;"),
        ("float", "float4", "for (int j = 0; j < 4; j++) if (4 * t + j < n) s[4 * t + j] = t + 1;"),
    ],
)
def test_an_unwritten_element_of_a_vector_is_no_padding(element, vector, fill):
    body = f"""__shared__ __align__(16) {element} s[64]; int t = threadIdx.x;
        {fill}
        __syncthreads();
        if (t < sizeof s / sizeof({vector})) (({vector}*)x)[t] = (({vector}*)s)[t];"""
    source, x = kernel("int* x, int n", body), np.zeros(64, "i4")
    assert run(source, x, 64, block=32)[0].any()
    with pytest.raises(Fault) as caught:
        run(source, x, 63, block=32)
    assert (caught.value.kind, caught.value.line) == ("unwritten", 5)


def test_an_address_may_be_cut_to_16_bits():
    body = """__shared__ int a[32], b[32]; extern __shared__ int c[]; int t = threadIdx.x;
        a[t] = t, b[t] = 100 + t, c[t] = 200 + t; __syncthreads();
        unsigned short cut = __cvta_generic_to_shared((t % 3 == 0 ? a : t % 3 == 1 ? b : c) + 31 - t + past);
        x[t] = *(int*)__cvta_shared_to_generic(cut);"""
    source, x = kernel("int* x, int past", body), np.zeros(32, "i4")
    assert run(source, x, 0, block=32, shared_bytes=128)[0].tolist() == [t % 3 * 100 + 31 - t for t in range(32)]
    with pytest.raises(Fault) as caught:
        run(source, x, 3, block=32, shared_bytes=128)
    assert "offset 384 of the block's 384 bytes of shared memory" in caught.value.message


def test_a_race_of_a_pipelines_copy_names_the_call():
    source = """#include <cuda_pipeline.h>
        extern "C" __global__ void k(int* x) {
            __shared__ int s[32];
            __pipeline_memcpy_async(s + threadIdx.x, x, 4);
            x[1] = s[0];
        }"""
    with pytest.raises(Fault) as caught:
        run(source, np.ones(2, "i4"), block=32)
    fault = caught.value
    assert (fault.line, fault.other.line, fault.other.file) == (5, 4, fault.file)


def test_a_clock_is_not_taken_for_unwritten_memory():
    body = "__shared__ volatile int s[2]; s[0] = 1; x[1] = s[1] * x[0]; x[2] = clock() | 1;"
    assert run(kernel("int* x", body), np.zeros(3, "i4"))[0][2]


REVERSE = """__global__ void reverse(int* x) {
    __shared__ int tile[64];
    tile[threadIdx.x] = threadIdx.x;
    BETWEEN;
    x[threadIdx.x] = tile[63 - threadIdx.x];
}"""


def test_a_race_through_the_server(served):
    with pytest.raises(KernelFault) as caught:
        served(REVERSE.replace("BETWEEN", ""), zeros(64, "int32"), block=64)
    error = caught.value
    assert (error.kind, error.line, error.thread, error.origin) == ("race", 5, [0, 0, 0], "kernel")
    assert error.other == {"file": error.file, "line": 3, "thread": [63, 0, 0], "block": [0, 0, 0]}
    assert '"tile" is written at line 3 by thread [63, 0, 0]' in error.detail and "(line 5, " in error.detail


@pytest.mark.parametrize(
    ("tool", "between", "size", "kind"), [("race", "", 64, "race"), ("memory", "__syncthreads()", 63, "invalid_write")]
)
def test_sanitize_gives_findings(served, tool, between, size, kind):
    with pytest.raises(SanitizerError) as caught:
        served(REVERSE.replace("BETWEEN", between), zeros(size, "int32"), block=64, sanitize=tool)
    (finding,) = caught.value.findings
    assert (finding["kind"], finding["line"], finding["block"]) == (kind, 5, [0, 0, 0])
    mended = served(REVERSE.replace("BETWEEN", "__syncthreads()"), zeros(64, "int32"), block=64, sanitize=tool)
    assert mended.outputs["x"][0] == 63
