import pytest

from launchbay.compiler import options, toolkit
from launchbay.protocol.code import Code
from launchbay.protocol.errors import InvalidRequest

ARITHMETIC = "__global__ void k(float* x) { x[0] = x[1] * x[2] + x[3] / x[4]; }"


@pytest.mark.parametrize(
    ("given", "present", "absent"),
    [
        ((), "div.rn.f32", "ftz"),
        (("--use_fast_math",), "div.approx.ftz", "div.rn"),
        (("-ftz", "true", "-O3", "-lineinfo", "-std=c++11"), "div.rn.ftz", "approx"),
        (("--fmad=true", "-fmad false", "-Xptxas", "-O1,-v", "--expt-relaxed-constexpr"), "mul.rn.f32", "fma"),
        (("--prec-div=false", "-maxrregcount=32", "--std=c++20", "--restrict", "-w"), "div.full", "div.rn"),
        (("-G",), "debug", "ftz"),
    ],
)
def test_options_take_effect(build, given, present, absent):
    ptx = build(ARITHMETIC, options=given).ptx
    assert present in ptx and absent not in ptx


@pytest.mark.parametrize("standard", ["11", "14", "17", "20"])
def test_the_stand_ins_suit_every_standard(build, standard):
    body = "*x = std::min(pow(*x, 2), fmod(*x, 2)) + std::numeric_limits<int>::min() + std::is_same<int, long>::value;"
    artifact = build(f"__global__ void k(float* x) {{ {body} }}", options=(f"-std=c++{standard}",))
    assert artifact.log == ""


def test_macros(build, stored):
    source = "#ifdef GONE\n#error\n#endif\n__global__ void k(int* x) { assert(!x); *x = A + B + C + TWICE(T); }"
    given = ("-DA", "-D", "B=20", "--define-macro=C=300", "-DGONE", "-UGONE", "-DNDEBUG")
    artifact = build(source, options=given, defines={"TWICE(n)": "(2 * n)", "T": "2000"})
    assert stored(artifact.ptx) == 4321 and "assertfail" not in artifact.ptx


def test_default_device(build, stored):
    source = "int one() { return 1; }\n__global__ void k(int* x) { *x = one(); }\nint main() { k<<<1, 1>>>(0); }"
    assert stored(build(source, options=("-default-device",)).ptx) == 1


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"options": ("--pre-include=/etc/passwd",)}, '"headers"'),
        ({"options": ("-I/tmp",)}, '"headers"'),
        ({"options": ("--create-pch=x",)}, "not allowed"),
        ({"options": ("-Xptxas", "--options-file=x")}, "not allowed"),
        ({"options": ("-arch=sm_90",)}, '"arch"'),
        ({"options": ("--use_fastmath",)}, "Did you mean -use_fast_math?"),
        ({"options": ("--use_fast_math -O3",)}, "one option in each entry"),
        ({"options": ("-ftz",)}, "-ftz=true"),
        ({"options": ("",)}, "not allowed"),
        ({"options": ("-DN=1",), "defines": {"N": "2"}}, "different values"),
        ({"defines": {"N": '1\n#include "x"'}}, "one line"),
        ({"defines": {"N": "1\\"}}, "one line"),
        ({"defines": {"1 N": "1"}}, "no macro name"),
        ({"headers": {'a"b': ""}}, "#include"),
        ({"headers": {"": ""}}, "#include"),
        ({"kernels": ("k<\n>",)}, "instance"),
        ({"arch": "sm_90 -G"}, "sm_90a"),
        ({"options": ("-O3",) * (options.MAX_ENTRIES + 1)}, "limit"),
    ],
)
def test_refused(fields, advice):
    with pytest.raises(InvalidRequest) as caught:
        options.check(Code(source="", **fields))
    assert advice in caught.value.detail


def test_the_toolkit_is_the_one_that_compiles(build):
    major, minor = toolkit.nvrtc_version().split(".")
    source = f'#include <cuda.h>\nstatic_assert(__CUDACC_VER_MINOR__ == {minor} && CUDA_VERSION / 1000 == {major}, "");'
    assert f".version {toolkit.ptx_version()}" in build(source, arch=f"sm_{toolkit.supported_archs()[-1]}").ptx
