"""Supplies what the standard headers give device code. A program gets only the parts that it mentions."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from launchbay.compiler import mangling, toolkit

PREFIX = mangling.PREFIX
REFUSED = f"{PREFIX}refused_"  # with the name of a construct, makes an error that `explanations` then words
FOLDER = "launchbay/"
_FILES = {path.name: path.read_text() for path in (Path(__file__).parent / "include").glob("*.h")}
_DEFINES = re.compile(r"#define (\w+).*|typedef .* (\w+);")


def _lines(header: str) -> dict[str, str]:
    return {line[1] or line[2]: line[0] for line in _DEFINES.finditer(_FILES[header])}


_IMPLICIT = _lines("implicit.h")
_IMPLICIT |= dict.fromkeys(
    ("cudaGridDependencySynchronize", "cudaTriggerProgrammaticLaunchCompletion"),
    f"#include <{FOLDER}dependent_launch.h>",
)
_IMPLICIT["__has_attribute"] = f"#include <{FOLDER}has_attribute.h>"
_BY_INCLUSION = _lines("stdint.h") | _lines("float.h") | _lines("libraries.h")
_TORCH_MACROS = _lines("torch_macros.h")
SUPPLIED = frozenset((*_IMPLICIT, *_BY_INCLUSION, *_TORCH_MACROS))
_TORCH_TYPES = {"at", "c10", "torch", *(name for name, line in _TORCH_MACROS.items() if "::c10::" in line)}
_STD_HEADERS = {
    name: header
    for header, text in _FILES.items()
    for line in re.findall(r"// Provides: (.*)", text)
    for name in line.split()
}

# The standard headers that have any content here.
_ALIASES = {"stdint.h": "stdint cstdint inttypes cinttypes", "float.h": "float cfloat", "assert.h": "assert cassert"}
_STANDARD = {name: header for header, names in _ALIASES.items() for name in names.split()}
_BRINGERS = {
    "float.h": re.compile(r"c?float(\.h)?|bits/.*|(torch|ATen|c10|THC)/.*"),
    "stdint.h": re.compile(
        r"c?(stdint|inttypes)(\.h)?|(bits|torch|ATen|c10|THC|cuda|cub|cute|thrust|opencv2|boost)/.*|coop.*|\w+stream"
        r"|cu(da(_pipeline)?|blas\w*|dnn)\.h|atomic|bitset|chrono|complex|condition_variable|filesystem|future|iomanip"
        r"|iterator|locale|memory|mutex|random|ratio|regex|stdexcept|string(_view)?|system_error|thread"
    ),
}
_FOR_TOOLKIT = ("stdint.h", "cstdint", "stdlib.h", "stddef.h", "cstddef", "math.h", "cmath", "string.h", "memory.h")

_OVERLOADS = {
    "PROMOTE_1": """fabs sqrt cbrt exp exp2 expm1 log log2 log10 log1p logb sin cos tan asin acos atan sinh cosh tanh
        asinh acosh atanh erf erfc tgamma lgamma ceil floor trunc round rint nearbyint
        lround llround lrint llrint ilogb""",
    "PROMOTE_2": "fmod atan2 hypot fmin fmax fdim copysign remainder nextafter",
    "PROMOTE_3": "fma",
    "PROMOTE_FIRST": "ldexp scalbn",
    "POW": "pow",
    "PREDICATE": "isnan isinf isfinite signbit",
}
_MATH = {name: macro for macro, names in _OVERLOADS.items() for name in names.split()}
RENAMED_CALLS = frozenset(name for name, macro in _MATH.items() if macro in ("POW", "PREDICATE"))
_C_LIBRARY = {*_MATH, *(f"{name}f" for name in _MATH if _MATH[name] != "PREDICATE")}
_C_LIBRARY |= {"abs", "labs", "llabs", "frexp", "modf", "remquo", "nan", "nanf", "size_t", "ptrdiff_t", "clock_t"}
_C_LIBRARY |= {"printf", "malloc", "free", "memcpy", "memset", "clock"}

# The host compiler's and the system's macros.
SYSTEM_MACROS = {"__GNUC__": 12, "__GNUC_MINOR__": 2, "__GNUG__": 12, "__NVCC__": 1, "__SIZEOF_INT128__": 16}
SYSTEM_MACROS |= dict.fromkeys(("__linux__", "__linux", "__gnu_linux__", "__unix__", "__unix", "linux", "unix"), 1)
SYSTEM_MACROS |= dict.fromkeys(("__x86_64__", "__x86_64", "__amd64__", "__amd64", "__LP64__", "_LP64"), 1)
SYSTEM_MACROS |= {"__GNUC_PATCHLEVEL__": 0, "__ELF__": 1, "__GXX_EXPERIMENTAL_CXX0X__": 1}

_LIBCUDACXX = {
    header: re.compile(names)
    for header, names in {
        "type_traits": r"(is|remove|add|has|make_(un)?signed|common_type|decay|underlying_type|void|aligned_storage"
        r"|alignment_of|conjunction|disjunction|negation|invoke_result|extent|rank|type_identity)(_\w+)?",
        "utility": r"pair|make_pair|declval|exchange|(make_)?(index|integer)_sequence(_for)?",
        "tuple": r"tuple|make_tuple|tie|get|apply|ignore|tuple_(size_v|element_t|cat)",
        "array": r"array",
        "functional": r"plus|minus|multiplies|divides|less|greater|less_equal|greater_equal|equal_to|bit_(and|or|xor)",
        "bit": r"bit_(cast|ceil|floor|width)|popcount|count[lr]_(zero|one)|rot[lr]",
        "cstddef": r"byte|max_align_t",
        "optional": r"optional|nullopt",
        "span": r"span",
        "numeric": r"gcd|lcm",
    }.items()
}
CLASSES = frozenset(
    ("array", "pair", "tuple", "optional", "span", "byte", "integral_constant", "true_type", "false_type")
)
TUPLES = frozenset(("tuple", "make_tuple", "tie", "tuple_cat"))
PAIRS = TUPLES | {"pair", "make_pair"}
_CHECKED_TRAIT = re.compile(
    r"(underlying_type|is_standard_layout|is_trivially_(?:copyable|\w*assignable|move_constructible))(_[tv])?"
)
_OWN_INTEGER = re.compile(
    r"^(typedef [\w ]+ u?int\w+_t|using u?int\w+_t +=[\w ]+|\w+_ADDITIONAL_INTS\(\d+\));"
    r"|^# *define (U?INT(\d+|PTR|MAX)_(MIN|MAX|C)|SIZE_MAX|PTRDIFF_M..)\b.*",
    re.MULTILINE,
)
_DRIVER_FUNCTION_OR_COMMENT = re.compile(r"/\*.*?\*/|^[\w ]*CUresult\s+(CUDAAPI\s+)?cu\w+ *\([^;{]*;", re.DOTALL | re.M)
_CUB_WITH_HOST_CODE = (
    *("cub/thread/thread_store.cuh", "cub/thread/thread_search.cuh", "cub/block/block_run_length_decode.cuh"),
    *(f"cub/iterator/{name}_iterator.cuh" for name in ("arg_index_input", "constant_input", "transform_input")),
    "cub/iterator/cache_modified_output_iterator.cuh",
)
_HOST_CODE_IN_CUB = re.compile(r"#\s*include <(\w+|thrust/iterator/\w+\.h)>|friend std::ostream& operator<<[^}]*\}")
_DEFINE_TUPLES = ("cuda/std/detail/libcxx/include/tuple", "cuda/std/__tuple_dir/tuple_leaf.h")  # by the version
_TUPLE_ELEMENTS = re.compile(r"public __tuple_leaf<_Indx, _Tp>\.\.\.")
_REVERSED = "sizeof...(_Tp) - 1 - _Indx"
_HAVE_OWN_INTEGERS = (
    *("cuda/std/cstdint", "cuda/std/__cuda/cstdint_prelude.h"),
    *("cuda_pipeline_helpers.h", "cuda_awbarrier_helpers.h"),
)


def include(standard_header: str) -> str:
    """The directive that takes the place of a standard header's, which for most is nothing."""
    header = _STANDARD.get(standard_header.removesuffix(".h"))
    return f"#include <{FOLDER}{header}>" if header else ""


def brought_by(header: str, tested: set[str]) -> list[str]:
    """Lines that define those of the tested macros that the header would, under nvcc with GCC 12."""
    parts = (_lines(part) for part, headers in _BRINGERS.items() if tested and headers.fullmatch(header))
    return [lines[name] for lines in parts for name in sorted(tested & lines.keys())]


def late_macros(used: set[str], renamed: set[str]) -> dict[str, str]:
    """By name, the definitions that the program must see and the toolkit's headers must not."""
    found = {name: f"#define {name} {value}" for name, value in SYSTEM_MACROS.items() if name in used}
    return found | {name: f"#define {name}(...) {PREFIX}{name}(__VA_ARGS__)" for name in sorted(renamed)}


def definitions(used: set[str], declared: set[str], withheld: set[str], renamed: set[str]) -> list[str]:
    """Lines that define the used names that the program does not declare. The `withheld` ones need their #include."""
    wanted = sorted(used - declared)
    lines = [_IMPLICIT[name] for name in wanted if name in _IMPLICIT]
    lines += [_BY_INCLUSION[name] for name in wanted if name in _BY_INCLUSION and name not in withheld]
    theirs = {"INFINITY", "NAN", "NULL", "offsetof"} | (withheld & _BY_INCLUSION.keys())  # NVRTC's or libcu++'s own
    lines[:0] = [f"#undef {name}" for name in wanted if name in theirs]
    if functions := sorted(used & _MATH.keys()):
        lines.append(f"#include <{FOLDER}promotion.h>")
        lines += [f"__LAUNCHBAY_{_MATH[name]}({name})" for name in functions]
    lines += [f"__LAUNCHBAY_AMBIGUOUS_{_MATH[name]}({name})" for name in sorted(used & RENAMED_CALLS - renamed)]
    return lines


def torch_names(foreign: set[str]) -> tuple[list[str], list[str]]:
    """The toolkit's headers and then the lines that give the words their meaning under PyTorch's headers."""
    lines = [_TORCH_MACROS[name] for name in sorted(foreign & _TORCH_MACROS.keys())]
    if foreign.isdisjoint(_TORCH_TYPES):
        return [], lines
    lines.append(f"#include <{FOLDER}torch.h>")
    # PyTorch's overloads of these would round to bfloat16, and a conversion to float would not.
    functions = sorted(name for name in foreign if _MATH.get(name) == "PROMOTE_1")
    lines += [f"namespace std {{ __device__ void {name}(c10::BFloat16) = delete; }}" for name in functions]
    return ["cuda_fp16.h", "cuda_bf16.h"], lines


def std_names(qualified: set[str], unqualified: set[str]) -> tuple[list[str], list[str]]:
    """The libcu++ headers and then the lines that put these names into namespace std."""
    headers, lines = [], ["namespace std {}"]
    names = qualified | {name for name in unqualified if name in _STD_HEADERS}
    # Traits must agree with each other: libcu++'s is_integral<int> derives from its own true_type.
    more_traits = any(map(_LIBCUDACXX["type_traits"].fullmatch, names - _STD_HEADERS.keys()))
    for name in sorted(names):
        if more_traits and _STD_HEADERS.get(name) == "type_traits.h":
            lines.append(f"namespace std {{ using ::cuda::std::{name}; }}")
        elif name in _STD_HEADERS:
            lines.append(f"#include <{FOLDER}{_STD_HEADERS[name]}>")
        elif (trait := _CHECKED_TRAIT.fullmatch(name)) and ("underlying" in name or not PAIRS.isdisjoint(names)):
            macro = "__LAUNCHBAY_ENUM_TRAIT" if "underlying" in name else "__LAUNCHBAY_PAIR_TRAIT"
            headers.append("cuda/std/type_traits")
            lines.append(f"#include <{FOLDER}checked_traits.h>")
            lines += [f"namespace std {{ {macro}{suffix}({trait[1]}) }}" for suffix in ("", trait[2] or "")]
        elif name in _C_LIBRARY:
            exact = f" __LAUNCHBAY_EXACT({name})" if name in RENAMED_CALLS else f" using ::{name};"
            lines.append(f"namespace std {{{exact} }}")
        elif (line := _IMPLICIT.get(name) or _BY_INCLUSION.get(name, "")).startswith("typedef"):
            lines.append(f"namespace std {{ {line} }}")
        elif header := next((header for header, known in _LIBCUDACXX.items() if known.fullmatch(name)), None):
            headers.append(f"cuda/std/{header}")
            lines.append(f"namespace std {{ using ::cuda::std::{name}; }}")
    if "swap" in names and "cuda/std/tuple" in headers:  # moves alone do not swap what a tuple refers to
        both = "::cuda::std::tuple<_T...>& __a, ::cuda::std::tuple<_T...>& __b"
        lines.append(f"namespace std {{ template <class... _T> __device__ void swap({both}) {{ __a.swap(__b); }} }}")
    return headers, list(dict.fromkeys(lines))


@cache
def headers(*, for_toolkit: bool, own_integers: bool) -> dict[str, str]:
    """The headers to hand to NVRTC. Some take the place of the toolkit's own."""
    found = {FOLDER + name: text for name, text in _FILES.items()}
    found[f"{FOLDER}stdint.h"] = "#pragma once\n" + _FILES["stdint.h"]
    if for_toolkit:
        found |= {name: include(name) for name in _FOR_TOOLKIT}
        found |= _amended(["cuda.h"], _DRIVER_FUNCTION_OR_COMMENT, "")  # for its types: NVRTC refuses host functions
        for name, text in _amended(_CUB_WITH_HOST_CODE, _HOST_CODE_IN_CUB, "").items():
            found[name] = re.sub(r"(?<![\w:])std::", " ::cuda::std::", text)
    if for_toolkit and not own_integers:
        # Under NVRTC these make int64_t a long long. It is a long under nvcc, and overloads tell the two apart.
        found |= _amended(_HAVE_OWN_INTEGERS, _OWN_INTEGER, include("stdint.h"))
    return found


@cache
def standard_tuples() -> dict[str, str]:
    """Headers with which libcu++'s tuple has its last element first, as libstdc++'s has."""
    element = f"typename tuple_element<{_REVERSED}, __tuple_types<_Tp...>>::type"
    return _amended(_DEFINE_TUPLES, _TUPLE_ELEMENTS, f"public __tuple_leaf<{_REVERSED}, {element}>...")


def _amended(names: Sequence[str], pattern: re.Pattern[str], replacement: str) -> dict[str, str]:
    paths = [(name, folder / name) for folder in reversed(toolkit.include_dirs()) for name in names]
    return {name: pattern.sub(replacement, path.read_text("utf-8")) for name, path in paths if path.exists()}
