"""Leaving out host code never changes what a kernel computes: it gives nvcc's result, or a compile error."""

import shutil
import subprocess

import pytest


def storing(expression):
    return f"\n__global__ void k(int* out) {{ *out = {expression}; }}\n"


HOST = "\n#include <vector>\nint main() { std::vector<int> v(3); k<<<1, 1>>>(v.data()); }\n"
TRAIT = "template <class T> struct Trait { static constexpr int value = 1; };\n"
FIELDS = "{ char c; int i; }"
PACKED = "__attribute__((packed))"


def choosing(condition):
    return f"\n#if {condition}\n#define N 1\n#else\n#define N 2\n#endif"


CASES = {
    "packed after the body": (f"struct S {FIELDS} {PACKED};", "sizeof(S)", 5),
    "aligned after a typedef's body": (f"typedef struct {FIELDS} __attribute__((aligned(32))) S;", "sizeof(S)", 32),
    "aligned by a macro": (f"#define ALIGN(n) __align__(n)\nstruct S {FIELDS} ALIGN(32);", "sizeof(S)", 32),
    "packed before a host variable": (f"struct S {FIELDS} {PACKED} host;", "sizeof(S)", 5),
    "packed within a macro": (f"#define MAKE(n) struct n {FIELDS} \\\n {PACKED};\nMAKE(S)", "sizeof(S)", 5),
    "packed member and enum": (
        f"enum E {{ A }} {PACKED};\ntemplate <class T> struct S {{ E e; struct {FIELDS} {PACKED} in; }};",
        *("sizeof(S<int>)", 6),
    ),
    "packed in brackets": (f"struct [[gnu::packed]] S {FIELDS};", "sizeof(S)", 5),
    "packed for another compiler": (f"struct S {FIELDS}\n#ifdef _MSC_VER\n{PACKED}\n#endif\n;", "sizeof(S)", 8),
    "attribute of the next function": (
        "template <class T> __device__ auto f() -> int { return 1; }\n__attribute__((aligned(16))) __device__ int g;",
        *("f<int>()", 1),
    ),
    "_Pragma in host code": (f'void f() {{ _Pragma("pack(1)") }}\nstruct S {FIELDS};', "sizeof(S)", 5),
    "_Pragma before host code": (
        '#define BEGIN _Pragma("pack(push, 1)")\n#define END _Pragma("pack(pop)")\n'
        f"BEGIN\nstruct A {FIELDS};\nEND\nvoid f() {{}}\nstruct B {FIELDS};",
        *("10 * sizeof(A) + sizeof(B)", 58),
    ),
    "layout by a host constructor": (
        "#include <string>\nstruct A { A(std::string); int i; char c; };\nstruct B : A { char d; };",
        *("sizeof(B)", 8),
    ),
    "host method seen by a trait": (
        "#include <string>\nstruct S { std::string name() { return {}; } };\n"
        "template <class T> constexpr auto has(int) -> decltype(&T::name, 1) { return 2; }\n"
        "template <class T> constexpr int has(long) { return 1; } const int N = has<S>(0);",
        *("N", 2),
    ),
    "specialised method without its space": (
        "template <class T> struct S { __device__ static int f() { return 1; } };\n"
        "template <> int S<float>::f() { return 2; }",
        *("S<float>::f()", 2),
    ),
    "using-directive beside a host library's": (
        "#include <functional>\nnamespace a { __device__ int f(int) { return 1; } }\n"
        "__device__ int f(double) { return 2; }\nusing namespace std::placeholders; using namespace a;",
        *("f(0)", 1),
    ),
    "namespace closed in both branches": (
        "const int n = 1;\nnamespace a { const int n = 2;\n#if __CUDA_ARCH__ < 700\n}\n#else\n"
        "const int m = n;\n}\nvoid f() { cudaDeviceSynchronize(); }\n#endif",
        *("a::m", 2),
    ),
    "function closed in both branches": (
        "const int n = 1;\nnamespace a { const int n = 2;\n__device__ int f() {\n"
        "#ifdef X\nreturn 0; }\n#else\nreturn n; }\n#endif\n}",
        *("a::f()", 2),
    ),
    "traits agree": ("#include <type_traits>", "std::is_same_v<std::is_integral<int>::type, std::true_type>", 1),
    "data model": (choosing("__LP64__ && __x86_64 && __SIZEOF_LONG_LONG__ == 8 && __LONG_MAX__ > 1 << 30"), "N", 1),
    "test by way of a macro": (
        "#include <cuda.h>\n#define NEW (CUDA_VERSION >= 11000 && __GNUC__ >= 5 && INT_MAX > 40000)" + choosing("NEW"),
        *("N", 1),
    ),
    "versions from a host header": (
        "#include <thrust/device_vector.h>" + choosing("THRUST_VERSION > 100000 && CUB_VERSION > 100000"),
        *("N", 1),
    ),
    "popped macro": ('#pragma push_macro("M")\n#define M 1\n#pragma pop_macro("M")' + choosing("M"), "N", 2),
    "a later standard's feature": ("#include <bit>" + choosing("defined(__cpp_lib_bitops)"), "N", 2),
    "constant": ("const int N = 1 << 4; static constexpr int M = N + 1;", "M", 17),
    "constexpr host function": ("constexpr int twice(int n) { return 2 * n; } const int N = twice(4);", "N", 8),
    "constexpr overload": (
        "constexpr int f(double) { return 1; } constexpr int f(int) { return 2; } const int N = f(0);",
        *("N", 2),
    ),
    "host overload in sizeof": (
        "char f(int) { return 0; } __device__ long f(double) { return 0; } const int N = sizeof(f(1));",
        *("N", 1),
    ),
    "inner constant": ("const int N = 1; namespace a { const int N = 2; const int M = N; }", "a::M", 2),
    "macro defined in host code": ("void f() {\n#define N 7\n}\n#ifndef N\n#define N 1\n#endif", "N", 7),
    "macro undefined in host code": ("#define N 1\nvoid f() {\n#undef N\n#define N 2\n}", "N", 2),
    "packing set in host code": ("void f() {\n#pragma pack(1)\n}\nstruct S { char c; int i; };", "sizeof(S)", 5),
    "specialisation with a host method": (
        "#include <iostream>\n" + TRAIT + "template <> struct Trait<float> {\n"
        "static constexpr int value = 2;\nstatic void show() { std::cout << value; } };",
        *("Trait<float>::value", 2),
    ),
    "specialisation from a macro": (
        TRAIT + "#define SET(T, n) template <> struct Trait<T> { static constexpr int value = n; };\nSET(float, 3)",
        *("Trait<float>::value", 3),
    ),
    "specialisation opened by a macro": (
        TRAIT + "#define FOR(T) template <> struct Trait<T>\nFOR(float) { static constexpr int value = 3; };",
        *("Trait<float>::value", 3),
    ),
    "variable specialisation": (
        "template <class T> constexpr int v = 1; template <> constexpr int v<float> = 2;",
        *("v<float>", 2),
    ),
    "virtual host method": (
        "#include <string>\nstruct S {\nvirtual std::string name() { return {}; }\nint i;\n};",
        *("sizeof(S)", 16),
    ),
    "host destructor": ("struct S { ~S() {} };", "__is_trivially_copyable(S)", 0),
    "members from a macro": (
        "#define FIELD(n) int n\nstruct S { FIELD(a); FIELD(b); int (*f)(int); };",
        "sizeof(S)",
        16,
    ),
    "member seen by a trait": (
        "struct S { int size() { return 1; } };\n"
        "template <class T> constexpr auto has(int) -> decltype(T().size(), 1) { return 2; }\n"
        "template <class T> constexpr int has(long) { return 1; } const int N = has<S>(0);",
        *("N", 2),
    ),
    "pasted name": (
        "const int size_4 = 1; namespace a { const int size_4 = 2;\n#define SIZE(n) size_##n\nconst int M = SIZE(4); }",
        *("a::M", 2),
    ),
    "constant defined later": ("extern const int N;\nconst int N = 5;", "N", 5),
    "pi": ("#ifndef M_PI\n#define M_PI 3\n#endif", "sizeof(M_PI)", 8),
    "own FLT_MAX": ("#ifndef FLT_MAX\n#define FLT_MAX 5\n#endif", "FLT_MAX", 5),
    "included FLT_MAX": ("#include <cfloat>\n#ifndef FLT_MAX\n#define FLT_MAX 5\n#endif", "FLT_MAX > 1e38", 1),
    "has_include": ("#if __has_include(<vector>)\n#define N 1\n#else\n#define N 2\n#endif", "N", 1),
    "has not": ("#if __has_include(<nowhere.h>)\n#define N 1\n#else\n#define N 2\n#endif", "N", 2),
    "host compiler": (
        "#if defined(__GNUC__) && __NVCC__ && __linux__\n#define N 1\n#else\n#define N 2\n#endif",
        "N",
        1,
    ),
    "byte order": ("#if __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__\n#define N 1\n#else\n#define N 2\n#endif", "N", 2),
    "versions": (
        "#include <cuda.h>\n#if CUDA_VERSION >= 11000 && CUDART_VERSION >= 11000\n#define N 1\n#else\n#define N 2\n#endif",
        *("N", 1),
    ),
    "int64_t is long": (
        "#include <cstdint>\n" + TRAIT + "template <> struct Trait<long> { static constexpr int value = 2; };",
        *("Trait<int64_t>::value", 2),
    ),
    "int64_t beside libcu++": (
        "#include <cuda/std/cstdint>\n" + TRAIT + "template <> struct Trait<long> { static constexpr int value = 2; };",
        *("Trait<int64_t>::value + Trait<cuda::std::int64_t>::value", 4),
    ),
    "int64_t beside a library's own": (
        "#include <cuda/std/cstdint>\nnamespace a { typedef int int64_t; }\n"
        + TRAIT
        + "template <> struct Trait<long> { static constexpr int value = 2; };",
        *("Trait<int64_t>::value + Trait<a::int64_t>::value", 3),
    ),
    "abs of a float": ("#include <cmath>", "sizeof(abs(-1.5f) / 1LL) + sizeof(std::abs(-0.5))", 12),
    "pow promotes": ("#include <cmath>", "sizeof(pow(1.f, 2)) + sizeof(std::pow(1.f, 2)) + sizeof(pow(1.f, 2.f))", 20),
    "fmax promotes": ("", "sizeof(fmax(1.f, 0)) + sizeof(sqrt(2))", 16),
    "own pow": ("struct V {}; __device__ int pow(V, int) { return 5; }", "pow(V(), 2) + sizeof(pow(1.f, 2))", 13),
    "signbit": ("#include <cmath>", "sizeof(signbit(-1.0)) + sizeof(std::isnan(1.f))", 2),
    "limits": (
        "#include <limits>\ntemplate <class T> using L = std::numeric_limits<T>;\nconstexpr bool right = "
        "L<int>::min() == INT_MIN && L<unsigned char>::max() == 255 && L<long>::lowest() == LONG_MIN"
        " && L<size_t>::max() == ULONG_MAX && L<float>::lowest() < -3e38f && L<double>::infinity() == HUGE_VAL;",
        *("right", 1),
    ),
    "assert off": ("#define NDEBUG\n#include <assert.h>", "(assert(false), 4)", 4),
    "split head": (
        '#ifdef OTHER\nvoid f(int) {\n#else\nvoid f(long) {\n#endif\nprintf("}");\n}\nconst int N = 3;',
        *("N", 3),
    ),
    "literals and comments": (
        "const char* a() { return R\"x(})\" { )x\"; } char b() { return '}'; } // \\\n}\nconst int N = 1'000; /* { */",
        *("N", 1000),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_value_is_kept(build, stored, case):
    code, expression, value = CASES[case]
    assert stored(build(code + storing(expression) + HOST).ptx) == value


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs program: nvcc")
@pytest.mark.parametrize(
    "case",
    [
        *("pow promotes", "own FLT_MAX", "int64_t is long", "host overload in sizeof"),
        *("packed member and enum", "layout by a host constructor", "specialised method without its space"),
    ],
)
def test_nvcc_agrees(stored, case, tmp_path):
    code, expression, value = CASES[case]
    (tmp_path / "k.cu").write_text(code + storing(expression))
    subprocess.run(["nvcc", "-ptx", "-w", "k.cu"], cwd=tmp_path, check=True)
    assert stored((tmp_path / "k.ptx").read_text()) == value


DOUBTS = {
    "packed in a branch": (f"struct S {FIELDS}\n#ifdef __GNUC__\n{PACKED}\n#endif\n;", "sizeof(S)", "line 3: #error"),
    "packed at a second end": (
        f"struct S {{ int i;\n#ifdef _MSC_VER\n}};\n#else\n}} {PACKED};\n#endif",
        *("sizeof(S)", "after the word struct"),
    ),
    "packed by a wrapper": (f"#define PACK(s) s {PACKED}\nPACK(struct S {FIELDS});", "sizeof(S)", "the word struct"),
    "restored macro": (
        '#define N 1\n#pragma push_macro("N")\n#undef N\n#define N 2\n#pragma pop_macro("N")',
        *("N", "pop_macro"),
    ),
    "missing header": ('#include "config.h"\n#ifndef N\n#define N 1\n#endif', "N", 'Send it in "headers"'),
    "unknown library": ("#include <mylib/ops.h>", "1", "mylib/ops.h"),
    "library version": (
        "#include <cudnn.h>\n#if CUDNN_MAJOR >= 8\n#define N 1\n#else\n#define N 2\n#endif",
        *("N", "CUDNN_MAJOR"),
    ),
    "library feature": ("#ifdef __cpp_lib_clamp\nconst int N = 1;\n#else\nconst int N = 2;\n#endif", "N", "__cpp_lib"),
    "host overload": (
        "int f(int) { return 1; }\n__device__ int f(double) { return 2; }",
        "f(0)",
        "f is a host function",
    ),
    "static host overload": (
        "static int f(int) { return 1; }\n__device__ int f(double) { return 2; }",
        "f(0)",
        "host f",
    ),
    "host method": ("struct S { int get() { return 1; } };", "S().get()", "is a host function"),
    "host variable": ("int n = 3;", "n", "n is a host variable (kernel.cu line 1)"),
    "inner host variable": (
        "const int n = 1;\nnamespace a {\nint n = 2;\n__device__ int f() { return n; } }",
        "1",
        "host v",
    ),
    "static host member": (
        "const int n = 1;\nstruct S {\nstatic int n;\n__device__ int f() { return n; } };",
        *("S().f()", "line 4"),
    ),
    "computed constant": (
        'const int N = 1;\nnamespace a {\nconst int N = atoi("2");\n__device__ int f() { return N; } }',
        *("a::f()", "line 3"),
    ),
    "constant defined elsewhere": ("extern const int N;", "N", "no value here"),
    "constant defined in another branch": ("extern const int N;\n#ifdef X\nconst int N = 1;\n#endif", "N", "no value"),
    "pow behind a macro": ("#define RAISE pow", "sizeof(RAISE(1.f, 2))", "more than one instance"),
    "announced constant": ('extern const int N;\nconst int N = atoi("2");', "N", "atoi"),
    "member defined elsewhere": ("struct S { static const int n; };", "S::n", "line"),
    "host member data": ("#include <string>\nstruct S {\nstd::string s;\nint i; };", "sizeof(S)", "line 3"),
    "broken specialisation": (
        TRAIT + "template <> struct Trait<float> { static constexpr int value = CUBLAS_OP_T; };",
        *("Trait<float>::value", "CUBLAS_OP_T"),
    ),
    "broken constexpr overload": (
        "constexpr int f(double) { return 1; }\nconstexpr int f(cl_int) { return 2; }\nconst int N = f(0);",
        *("N", "cl_int"),
    ),
    "broken device overload": (
        "__device__ int f(double) { return 1; }\n__host__ __device__ int f(cl_int) { return 2; }",
        *("f(0)", "cl_int"),
    ),
    "broken inner type": (
        "typedef int T;\nnamespace a {\ntypedef cl_long T;\nconst int N = sizeof(T); }",
        "a::N",
        "cl_l",
    ),
    "broken inner constant from a macro": (
        "const int N = 1;\n#define SET(name) const int name = atoi(0)\nnamespace a {\nSET(N);\nconst int M = N; }",
        *("a::M", "atoi"),
    ),
    "failed assertion": ('const int N = 3;\nstatic_assert(N % 2 == 0, "N must be even");', "1", "N must be even"),
    "error directive": ("void f() {\n#error not today\n}", "1", "not today"),
    "limits of half": ("#include <cuda_fp16.h>", "float(std::numeric_limits<__half>::max())", "max"),
}


@pytest.mark.parametrize("case", DOUBTS)
def test_doubt_is_an_error(refusal, case):
    code, expression, message = DOUBTS[case]
    assert message in refusal(code + storing(expression)).detail


def test_a_library_macro_may_choose_host_code_or_be_given(build, stored):
    assert build("#include <cudnn.h>\n#if CUDNN_MAJOR >= 8\nvoid f() {}\n#endif" + storing(1)).kernels
    code, expression, _ = DOUBTS["library version"]
    assert stored(build(code + storing(expression), defines={"CUDNN_MAJOR": "9"}).ptx) == 1
