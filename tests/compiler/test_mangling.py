import random

import pytest

from launchbay.compiler.mangling import demangle, name_of, parameter_types, parse_type
from launchbay.protocol.signatures import Pointer, Repeated, Scalar, TensorMapType, Untyped

SYMBOLS = [
    ("add", "add", None),
    ("_Z", "_Z", None),
    ("_ZN2ns1vE", "ns::v", None),
    ("_Z1kv", "k", []),
    ("_Z3addPKfS0_Pfi", "add", ["float const*", "float const*", "float*", "int"]),
    ("_ZN12_GLOBAL__N_11kEPi", "k", ["int*"]),
    ("_Z5totalIjLi128EEvPKT_PS0_", "total<unsigned int, 128>", ["unsigned int const*", "unsigned int*"]),
    ("_Z1kIJifEEvDpT_", "k<int, float>", ["int", "float"]),
    ("_Z1kIJEEviDpT_", "k<>", ["int"]),
    ("_Z1k4PairIifEPFviiE", "k", ["Pair<int, float>", "void (*)(int, int)"]),
    ("_Z1kILi2EEv1AIXlsLi1ET_EEi", "k<2>", ["A<(1)<<(2)>", "int"]),
    ("_Z1kILi2EEv1AIXltLi1ET_EEi", "k<2>", ["A<(1)<(2)>", "int"]),
    ("_Z1kILi2EEv1AIXgtLi1ET_EEi", "k<2>", ["A<((1)>(2))>", "int"]),
    ("_Z1kILi2EEv1AIXrsLi8ET_EEi", "k<2>", ["A<(8)>>(2)>", "int"]),
]


@pytest.mark.parametrize(("symbol", "name", "types"), SYMBOLS)
def test_names_and_parameter_lists(symbol, name, types):
    assert (name_of(symbol), parameter_types(symbol)) == (name, types)


def test_a_function_type_as_template_argument():
    assert parameter_types("_Z3sigIFvPKfiEE") == ["float const*", "int"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("float const*", Pointer("const float*", 8, "float32", True)),
        ("float* const", Pointer("float* const", 8, "float32", False)),
        ("float const**", Pointer("const float**", 8, None, False, Pointer("const float*", 8, "float32", True))),
        ("float* const*", Pointer("float* const*", 8, None, True, Pointer("float* const", 8, "float32", False))),
        ("int volatile*", Pointer("int volatile*", 8, "int32", False)),
        ("void*", Pointer("void*", 8, None, False)),
        ("__half2 const*", Pointer("const __half2*", 8, "float16", True)),
        ("double (*) [4][2]", Pointer("double (*) [4][2]", 8, "float64", False)),
        ("Box<float const>*", Pointer("Box<float const>*", 8, None, False)),
        ("__nv_bfloat16", Scalar("__nv_bfloat16", 2, "bfloat16")),
        ("__nv_fp8_e4m3", Scalar("__nv_fp8_e4m3", 1, "float8_e4m3fn")),
        ("cuda::std::__4::complex<double>", Scalar("cuda::std::__4::complex<double>", 16, "complex128")),
        ("uchar3", Repeated("uchar3", 3, Scalar("unsigned char", 1, "uint8"), 3)),
        ("CUtensorMap_st", TensorMapType("CUtensorMap", 128)),
        ("Mode", Untyped("Mode", 4)),
        ("float4", Untyped("float4", 12)),
    ],
)
def test_types(text, expected):
    assert parse_type(text, expected.size) == expected


def test_mutated_symbols_never_raise():
    chance = random.Random(0)
    for _ in range(5000):
        letters = list(chance.choice(SYMBOLS)[0])
        for _ in range(chance.randint(1, 3)):
            letters[chance.randrange(len(letters))] = chance.choice("PKRSTIEJLXN_019ifv()<>\0é")
        symbol = "".join(letters)
        assert demangle(symbol) and name_of(symbol)
        assert all(parse_type(text, 8).size == 8 for text in parameter_types(symbol) or ())
