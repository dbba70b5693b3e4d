"""Names and parameter types from C++ symbols."""

import ctypes
import platform
import re

from msgspec.structs import replace

from launchbay.protocol.dtypes import SIZES
from launchbay.protocol.signatures import (
    KernelSignature,
    Param,
    Pointer,
    Repeated,
    Scalar,
    TensorMapType,
    Type,
    Untyped,
)

_demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
_demangle.argtypes = (ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
_demangle.restype = ctypes.c_void_p
_free = ctypes.CDLL(None).free
_free.argtypes = (ctypes.c_void_p,)

PREFIX = "__launchbay_"  # of the names that the service adds to a source

_SCALARS = {
    "bool": "bool",
    "char": "uint8" if platform.machine() == "aarch64" else "int8",
    "signed char": "int8",
    "unsigned char": "uint8",
    "std::byte": "uint8",
    "char8_t": "uint8",
    "short": "int16",
    "unsigned short": "uint16",
    "char16_t": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "char32_t": "uint32",
    "long": "int64",
    "unsigned long": "uint64",
    "long long": "int64",
    "unsigned long long": "uint64",
    "float": "float32",
    "double": "float64",
    "_Float16": "float16",
    "__half": "float16",
    "c10::Half": "float16",
    "cutlass::half_t": "float16",
    "__nv_bfloat16": "bfloat16",
    "c10::BFloat16": "bfloat16",
    "cutlass::bfloat16_t": "bfloat16",
    "__nv_fp8_e4m3": "float8_e4m3fn",
    "__nv_fp8_e5m2": "float8_e5m2",
}
_VECTOR_ELEMENTS = {
    "char": "signed char",
    "uchar": "unsigned char",
    "short": "short",
    "ushort": "unsigned short",
    "int": "int",
    "uint": "unsigned int",
    "long": "long",
    "ulong": "unsigned long",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
    "float": "float",
    "double": "double",
}
_VECTORS = {f"{name}{count}": (element, count) for name, element in _VECTOR_ELEMENTS.items() for count in (1, 2, 3, 4)}
_VECTORS |= {f"{name}4_{align}a": (element, 4) for name, element in _VECTOR_ELEMENTS.items() for align in (16, 32)}
_VECTORS |= {f"__nv_fp8x{n}_{kind}": (f"__nv_fp8_{kind}", n) for n in (2, 4) for kind in ("e4m3", "e5m2")}
_VECTORS |= {"dim3": ("unsigned int", 3), "__half2": ("__half", 2), "__nv_bfloat162": ("__nv_bfloat16", 2)}
_COMPLEX = re.compile(r"(?:std|cuda::std|thrust|c10)(?:::\w+)?::complex<(float|double)>")
_TENSOR_MAP_BYTES, _POINTER_BYTES = 128, 8
_MAX_POINTER_DEPTH = 8

_QUALIFIERS = re.compile(r"(?: (?:const|volatile|restrict|__restrict__))+$")
_POINTER_TO_ARRAY = re.compile(r"(.*) \([*&]\) (?:\[\d*\])+")
_UNWRITTEN = re.compile(r"\(anonymous namespace\)::|\b_INTERNAL_\w+::|\[abi:\w+\]")
_STATIC_PREFIX = re.compile(r"__nv_static_\d+_\w*?_(?=_Z)")
# The first alternative takes whole the operators that the demangler writes as in "(a)<<(b)".
_PUNCTUATION = re.compile(r"(?<=\))(?:<<|>>|<=|>=)(?=\()|[<>()\[\]{}, ]")


def demangle(symbol: str) -> str:
    """The symbol as C++ writes it, such as "void total<int>(int const*)", or itself if it is not mangled."""
    if not symbol.startswith("_Z") or not (address := _demangle(symbol.encode(), None, None, None)):
        return symbol
    try:
        return ctypes.string_at(address).decode(errors="replace")
    finally:
        _free(address)


def name_of(symbol: str) -> str:
    """A kernel's or variable's qualified name, with template arguments but no return or parameter types."""
    text = _UNWRITTEN.sub("", demangle(_STATIC_PREFIX.sub("", symbol)))
    return _split(split_parameters(text)[0], " ")[-1] or symbol


def parameter_types(symbol: str) -> list[str] | None:
    """The types of a function's parameters, for `parse_type`, or None if its symbol does not hold them.

    The symbol may also be a template's whose last argument is a function type, such as `sig<decltype(kernel)>`.
    """
    _, listed = split_parameters(demangle(_STATIC_PREFIX.sub("", symbol)).rstrip("> "))
    # An empty parameter pack leaves a gap.
    return None if listed is None else [part.strip() for part in _split(listed, ",") if part.strip()]


def split_parameters(name: str) -> tuple[str, str | None]:
    """("k<int>", "int*, int") for "k<int>(int*, int)". The second is None where there is no list."""
    name = name.strip().removeprefix("void ").lstrip()
    depth = 0
    for position in reversed(range(len(name) if name.endswith(")") else 0)):
        depth += (name[position] == ")") - (name[position] == "(")
        if not depth:
            return name[:position].rstrip(), name[position + 1 : -1]
    return name, None


def parse_type(text: str, size: int) -> Type:
    """The type that the demangler wrote as `text`. It is Untyped unless it is a known one of that size."""
    known = _known_type(text)
    return known if known and known.size == size else Untyped(_spell(text), size)


def with_signature(kernel: KernelSignature) -> KernelSignature:
    """The kernel with its C++ name and with whatever its symbol says of its parameters' types."""
    params = kernel.params
    texts = parameter_types(kernel.symbol)
    if texts is not None and len(texts) == len(params):
        params = tuple(map(_refined, params, texts))
    return replace(kernel, name=name_of(kernel.symbol), params=params)


def _refined(param: Param, text: str) -> Param:
    """Of an enum, say, the symbol has only the name, while PTX has told that it is an integer."""
    parsed = parse_type(text, param.type.size)
    return Param(param.name, replace(param.type, spelling=parsed.spelling) if isinstance(parsed, Untyped) else parsed)


def _known_type(text: str) -> Type | None:
    bare, spelling = _QUALIFIERS.sub("", text), _spell(text)
    if array := _POINTER_TO_ARRAY.fullmatch(bare):
        return _pointer(spelling, array[1])
    if bare.endswith(("*", "&")):
        return _pointer(spelling, bare[:-1])
    if bare in _VECTORS:
        name, count = _VECTORS[bare]
        element = Scalar(name, SIZES[_SCALARS[name]], _SCALARS[name])
        return Repeated(spelling, element.size * count, element, count)
    if dtype := _dtype(bare):
        return Scalar(spelling, SIZES[dtype], dtype)
    return TensorMapType("CUtensorMap", _TENSOR_MAP_BYTES) if bare == "CUtensorMap_st" else None


def _pointer(spelling: str, pointee: str) -> Pointer:
    bare = _QUALIFIERS.sub("", pointee)
    dtype = _dtype(_VECTORS[bare][0] if bare in _VECTORS else bare)
    target = _known_type(pointee) if bare.endswith("*") and bare.count("*") <= _MAX_POINTER_DEPTH else None
    return Pointer(spelling, _POINTER_BYTES, dtype, "const" in pointee[len(bare) :], target)


def _dtype(name: str) -> str | None:
    if match := _COMPLEX.fullmatch(name):
        return "complex64" if match[1] == "float" else "complex128"
    return _SCALARS.get(name)


def _spell(text: str) -> str:
    """As people write it: "const float*" for "float const*"."""
    text = _UNWRITTEN.sub("", text)
    return re.sub(r"^([^*&(]+) const(?=[*&]| \(|$)", r"const \1", text)


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is outside all brackets."""
    parts = []
    start = parentheses = angles = 0
    for match in _PUNCTUATION.finditer(text):
        mark = match[0]
        if mark == "<" and text[match.start() - 1] == ")":
            continue
        parentheses += (mark in "([{") - (mark in ")]}")
        if not parentheses:
            angles += (mark == "<") - (mark == ">")
        if mark == separator and not parentheses and not angles:
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]
