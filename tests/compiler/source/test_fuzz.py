"""Any text gives a module or a compile error, and no edit moves a line."""

import contextlib
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.rewriting.pruning import Pruning
from launchbay.compiler.source.rewriting.translation import Translation
from launchbay.protocol.errors import CompileError

TOKENS = [
    *"{}()[];,<>=:*&~\"'\\\n#",
    *[
        "a",
        "b",
        "M",
        "F",
        "S",
        "::",
        "<<<",
        ">>>",
        "##",
        "/*",
        "*/",
        "//",
        'R"(',
        ')"',
        "1'0",
        "...",
        "é",
        "�",
        "[[",
        "]]",
        "pow(",
        "__GNUC__",
        "std::min",
    ],
    *[
        "__global__",
        "__device__",
        "__host__",
        "__constant__",
        "void",
        "int",
        "const",
        "constexpr",
        "static",
        "extern",
        "typedef",
        "using",
    ],
    *["struct", "enum", "namespace", "template", "operator", "virtual", "friend", "public:", "__attribute__"],
    *('extern "C"', "struct S {", "void f() {", "template <>", "namespace a {", "__global__ void k(int a)"),
    *(f"\n#{line}" for line in ("if 0", "ifdef M", "else", "elif b", "endif", "define M", "define F(a)", "pragma omp")),
    *(f"\n#{line}\n" for line in ('include "h"', "include <vector>", "include M", "endif", "else", "if __cpp_lib_x")),
]
soup = st.lists(st.sampled_from(TOKENS), max_size=40).map(" ".join)

HOST_CODE = [
    "int f$(int x) { return x ? '}' : sizeof \"{\"; }",
    "static std::vector<int> v${1, 2}, w$;",
    "template <class T, int N = (2 > 1)> auto g$(T t) -> decltype(t) { return t; }",
    "class C$ : public std::string { int n; public: C$() : n{1} {} ~C$(); void put() const { std::cout << n; } };",
    "namespace n$ { void run() { k<<<1, 1>>>(nullptr); } int value; }",
    "\n#ifdef X\nvoid h$(int) {\n#else\nvoid h$() {\n#endif\n}",
    "/* __global__ void hidden() { */",
    "\n#define LAUNCH$(x) void launch##x() { k<<<1, 1>>>(0); }\nLAUNCH$($)",
    "typedef struct { FILE* file; } Log$;",
    "int value(std::string s$, char (*)[$ + 1]) { return 0; }",
    "TEST(Suite, Case$) { EXPECT_EQ(1, 1); }",
]
DEVICE_CODE = [
    "const int base = 40;",
    "struct Adder { int by; __device__ int operator()(int n) const { return n + by; } };",
    "__device__ int value(int n) { return Adder{2}(n); }",
    "__global__ void k(int* out) { *out = value(base); }",
]


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(soup, soup)
def test_lines_stay_in_place(source, header):
    source = re.sub(r"\\ +\n", "\\\\\n", source)
    program = ParsedSource(source, {"h": header}, {})
    unit = Translation(program, Pruning(program, ())).unit()
    assert unit.source.count("\n") == source.count("\n") + 3


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(soup, soup)
def test_nothing_but_compile_errors(build, source, header):
    with contextlib.suppress(CompileError):
        assert build(source, headers={"h": header}).image


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.sampled_from(HOST_CODE), max_size=4), min_size=4, max_size=4), st.sampled_from(" \n"))
def test_host_code_makes_no_difference(build, stored, insertions, separator):
    parts = [part for host, device in zip(insertions, DEVICE_CODE, strict=True) for part in (*host, device)]
    source = separator.join(part.replace("$", str(number)) for number, part in enumerate(parts))
    assert stored(build(source).ptx) == 42
