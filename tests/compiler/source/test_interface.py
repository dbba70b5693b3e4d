"""The names and types of kernels, parameters and variables."""

import re

import pytest

from launchbay.compiler.naming import find_kernel, find_variable
from launchbay.compiler.source.interface import dwarf
from launchbay.protocol.errors import UnknownKernel
from launchbay.protocol.signatures import Handle, Pointer, Record, Repeated, Scalar, TensorMapType, Untyped


@pytest.mark.parametrize(
    ("source", "signature"),
    [
        (
            'typedef float real;\nextern "C" __global__ void k(const real* __restrict__ a, real b) {}',
            "const float* a, float b",
        ),
        ('extern "C" {\nnamespace n { __global__ void k(size_t n, bool) {} } }', "unsigned long n, bool arg1"),
        ('extern "C" __global__ void k(int* a);\n__global__ void k(int* b) {}', "int* b"),
        ("static __global__ void __launch_bounds__(64) k(float m[][4], int (*f)(int), int n = 1) {}", None),
        ("namespace { __global__ void k(void) {} }", ""),
        ("#define MAKE(name, T) __global__ void name(T* data, T by) {}\nMAKE(k, short)", "short* data, short by"),
        ("#define ARGS int* a, int n\n__global__ void k(ARGS) {}", "int* a, int n"),
        ("#define a b\n__global__ void k(int a) {}", "int b"),
        ("#define IN(x) const int* x\n__global__ void k(IN(a), IN(b)) {}", "const int* a, const int* b"),
        ("__global__ void k(int a,\n#ifdef X\nint b\n#else\nint c\n#endif\n) {}", "int a, int c"),
        (
            "#ifdef X\n__global__ void k(int a, int b) {\n#else\n__global__ void k(int b, int a) {\n#endif\n}",
            "int b, int a",
        ),
        (
            '#ifdef X\nextern "C" __global__ void j(int a) {}\n#else\nextern "C" __global__ void k(int b) {}\n#endif',
            "int b",
        ),
        ("#ifdef X\n__global__ void k(int a) {}\n#else\n__global__ void k(int b) {}\n#endif", "int b"),
        (
            "template <class... A> __global__ void k(int n, A... rest) {}\ntemplate __global__ void k(int, char, char);",
            None,
        ),
        ("__global__ void k(int, int arg0) {}", "int arg0_, int arg0"),
    ],
)
def test_declared_names(build, source, signature):
    (kernel,) = build(source).kernels
    names = [param.name for param in kernel.params]
    if signature is None:
        assert names in (["m", "f", "n"], ["n", "arg1", "arg2"])
    else:
        assert kernel.signature == f"k({signature})"


def test_types(build):
    source = """#include <cuda.h>
    #include <cuda_fp8.h>
    enum class Mode : uint8_t { a, b }; typedef cudaTextureObject_t Texture;
    __global__ void k(half h, const __nv_bfloat162* b, __nv_fp8_e4m3* e, float3 v, cuDoubleComplex c, Mode mode,
                      const __grid_constant__ CUtensorMap map, Texture t, uint64_t u, void* p, const float (*rows)[3]) {}"""
    h, b, e, v, c, mode, tensor_map, t, u, p, rows = (param.type for param in build(source).kernels[0].params)
    assert (h.dtype, mode.dtype, u.dtype) == ("float16", "uint8", "uint64")
    pointers = [(one.dtype, one.const) for one in (b, e, p, rows)]
    assert pointers == [("bfloat16", True), ("float8_e4m3fn", False), (None, False), ("float32", True)]
    assert [(one.element.dtype, one.count) for one in (v, c)] == [("float32", 3), ("float64", 2)]
    assert isinstance(tensor_map, TensorMapType) and isinstance(t, Handle)


def test_struct_layouts(build):
    source = """struct Base { char tag; };
    struct __align__(16) Inner { short a[2][3]; static const int unrelated = 1; };
    template <class T> struct Outer : Base { T scale; const T* data; Inner inner; float4 v; char big[200]; bool last; };
    struct Bits { int a : 3; }; struct Either { union { int i; float f; }; };
    __global__ void k(int first, Outer<double> outer, Bits bits, Either either) {}"""
    _, outer, bits, either = (param.type for param in build(source).kernels[0].params)
    offsets = {member.name: member.offset for member in outer.members}
    assert offsets == {"tag": 0, "scale": 8, "data": 16, "inner": 32, "v": 48, "big": 64, "last": 264}
    assert (outer.spelling, outer.size) == ("Outer<double>", 272)
    assert outer.members[2].type == Pointer("const double*", 8, "float64", const=True)
    (array,) = outer.members[3].type.members
    assert array.type == Repeated("short[2][3]", 12, Repeated("short[3]", 6, Scalar("short", 2, "int16"), 3), 2)
    assert isinstance(bits, Untyped) and isinstance(either, Untyped)


def test_variables(build):
    source = """struct P { int a; double b; };
    __constant__ float weights[2][3]; static __device__ int unused = 1, *pointer;
    namespace a { __device__ P p; namespace { __managed__ short hidden; } }
    #define TABLE(name) __constant__ char name[4];
    TABLE(made)
    #ifdef NEVER
    __device__ int absent;
    #endif
    __device__ const int folded = 3; const float table[2] = {1, 2};
    __global__ void k(float* x) { static int calls; *x = table[calls++] + folded; }"""
    artifact = build(source)
    assert {variable.name: (variable.space, variable.type.spelling) for variable in artifact.variables} == {
        "weights": ("constant", "float[2][3]"),
        "unused": ("device", "int"),
        "pointer": ("device", "int*"),
        "a::p": ("device", "P"),
        "a::hidden": ("device", "short"),
        "made": ("constant", "char[4]"),
    }
    assert isinstance(find_variable(artifact, "p").type, Record) and find_variable(artifact, "folded") is None
    assert artifact.stateful


def test_a_variable_that_no_kernel_writes_is_still_read_from_memory(build):
    assert "ld.global" in build("static __device__ int n = 3;\n__global__ void k(int* x) { *x = n; }").ptx


def test_a_namespace_may_be_named_like_a_librarys(build):
    artifact = build("namespace cuda { __device__ int n; __global__ void k() {} }")
    assert [one.name for one in (*artifact.kernels, *artifact.variables)] == ["cuda::k", "cuda::n"]


def test_facts_about_kernels(build):
    artifact = build("extern __shared__ int s[];\n__global__ void a(int* x) { *x = *s; }\n__global__ void b() {}")
    assert [kernel.dynamic_shared for kernel in artifact.kernels] == [True, False] and not artifact.stateful


TEMPLATES = """template <class T> struct Wide { typedef double type; };
struct Plus {};
namespace ops {
template <class T, int N = 4, class Op = void> __global__ void sum(const T* x, typename Wide<T>::type* out) {
    static_assert(N > 0, "N is positive");
}
template <class T> void sum(T* x, cudaStream_t stream) { sum<T><<<1, 1>>>(x, 0); }
}
template <class T> __global__ void fill(T* x) {}
template <class T> __global__ void fill(T* x, T value) {}
template <class T> __device__ void helper() {}
__global__ void scale(float* x) {}
__global__ void scale(const double* y, unsigned n) {}
namespace other { __global__ void only() {} }"""
INSTANCES = ("sum<float>", "ops::sum< uint8_t,8, Plus >", "fill<int>(int*, int)")


@pytest.fixture(scope="module")
def module(build):
    return build(TEMPLATES, INSTANCES[:2], kernels=(INSTANCES[2], "only"))


def test_templates(module):
    assert module.templates == ("ops::sum", "fill")
    assert find_kernel(module, "sum<float>").signature == "ops::sum<float, 4, void>(const float* x, double* out)"


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("ops::sum<uint8_t, 8, Plus>", "ops::sum<unsigned char, 8, Plus>(const unsigned char* x, double* out)"),
        ("sum<float,4,void>", "ops::sum<float, 4, void>(const float* x, double* out)"),
        ("fill", "fill<int>(int* x, int value)"),
        ("only", "other::only()"),
        ("::other::only()", "other::only()"),
        ("_Z5scalePf", "scale(float* x)"),
        ("scale(float *)", "scale(float* x)"),
        ("void scale(double const* __restrict__ y, unsigned n)", "scale(const double* y, unsigned int n)"),
    ],
)
def test_find_kernel(module, name, found):
    assert find_kernel(module, name).signature == found


@pytest.mark.parametrize(
    ("name", "advice", "count"),
    [
        (None, 'Set "kernel"', 6),
        ("scale", "parameter list", 2),
        ("scael", "Did you mean scale?", 6),
        ("x" * 10**6, "has", 6),
    ],
    ids=["none", "overloaded", "misspelt", "huge"],
)
def test_unknown_kernel(module, name, advice, count):
    with pytest.raises(UnknownKernel) as caught:
        find_kernel(module, name)
    assert advice in caught.value.detail and len(caught.value.kernels) == count


def test_a_template_must_be_instantiated(build):
    with pytest.raises(UnknownKernel, match=r'"total<\.\.\.>"'):
        find_kernel(build("template <class T> __global__ void total(T*) {}"), "total")


@pytest.mark.parametrize(
    "name", ["nothing<int>", "sum<flaot>", "fill<int>", "helper<int>", "sum<", "sum<int>\n#error", "<"]
)
def test_an_instance_that_is_no_kernel(build, name):
    with pytest.raises(UnknownKernel) as caught:
        build(TEMPLATES, [name])
    assert "scale(float* x)" in caught.value.kernels


def test_an_instance_that_does_not_compile(refusal):
    assert "line 5" in refusal(TEMPLATES, instances=["sum<float, 0>"]).detail


def test_library_types_within_a_struct(build):
    source = """#include <cuda/std/complex>
    namespace own { struct float4 { int a, b, c, d; }; }
    struct S { own::float4 own; char2 c; dim3 d; longlong2 l; cuda::std::complex<float> z, *zs; __half2 h; };
    __global__ void k(S s) {}"""
    own, c, d, wide, z, zs, h = (member.type for member in build(source).kernels[0].params[0].type.members)
    assert [member.type.dtype for member in own.members] == ["int32"] * 4
    assert [one.element.dtype for one in (c, d, wide, h)] == ["int8", "uint32", "int64", "float16"]
    assert z.dtype == zs.dtype == "complex64"


def test_names_do_not_come_from_the_same_line_of_another_file(build):
    source = '#define MAKE __global__ void k(float b, float a) {}\n#include "../k.h"\nMAKE'
    artifact = build(source, headers={"../k.h": "\n\n__global__ void k(int a, int b) {}"})
    assert {kernel.signature for kernel in artifact.kernels} == {"k(float b, float a)", "k(int a, int b)"}


def test_a_struct_is_described_in_an_unnamed_namespace_whatever_that_was_called(build):
    source = "namespace { struct S { int n; };\n__global__ void k(S s, int* x) { *x = s.n; } }"
    debugging = build(source, options=("-G",))
    symbol = re.sub(r"kernel_cu_\w{8}", "kernel_cu_01234567", debugging.kernels[0].symbol)
    assert symbol != debugging.kernels[0].symbol
    assert [name for name, _ in dwarf.read(debugging.image, {symbol}).parameters[symbol]] == ["s", "x"]
