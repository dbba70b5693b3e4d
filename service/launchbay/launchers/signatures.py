"""Reads a launcher's parameters and result from the symbol of the kernel that calls it."""

import re
from collections.abc import Sequence

from launchbay.compiler import mangling
from launchbay.protocol import signatures as types
from launchbay.protocol.results import Returns

_SIZES = re.compile(r"Sizes<([^<>]*)>")
_WRAPPED = re.compile(r"__launchbay::(ListOf|OptionalOf)<(.*?) ?>")
_TENSOR = "at::Tensor"
_RESULTS: dict[str, Returns] = {"void": "nothing", _TENSOR: "tensor", "__launchbay::Tensors": "tensors"}


def read_signature(name: str, symbol: str, names: Sequence[str]) -> types.EntrySignature:
    """`names` are the parameters', where they are known."""
    result, *texts = mangling.parameter_types(symbol.removesuffix("vv")) or ["void*"]
    listed = _SIZES.search(mangling.demangle(symbol))
    sizes = [int(size) for size in re.findall(r"\d+", listed[1] if listed else "")]
    names = names if len(names) == len(texts) else [""] * len(texts)
    params = tuple(
        types.Param(given or f"arg{index}", _type(text, size))
        for index, (given, text, size) in enumerate(zip(names, texts, sizes, strict=True))
    )
    result = result.removesuffix("*")
    function = types.KernelSignature(name, symbol, params, 0, 0, 0)
    if isinstance(number := _type(result, None), types.Scalar):
        return types.EntrySignature(function, "number", number.dtype)
    return types.EntrySignature(function, _RESULTS[result])


def _type(text: str, size: int | None) -> types.Type:
    if text == _TENSOR:
        return types.TensorType("torch::Tensor", 8)
    if wrapped := _WRAPPED.fullmatch(text):
        inner = _type(wrapped[2], None)
        if wrapped[1] == "ListOf":
            return types.ListType(f"std::vector<{inner.spelling}>", size or 0, inner)
        return types.OptionalType(f"std::optional<{inner.spelling}>", size or 0, inner)
    # An element's size is not in the symbol, and a c10::Scalar is passed as a double.
    candidates = [mangling.parse_type(text, each) for each in (size or 8, 8, 4, 2, 1)]
    known = next((one for one in candidates if not isinstance(one, types.Untyped)), None)
    if known is None and (size is None or text.startswith(("std::", "cuda::std::", "c10::", "at::"))):
        return types.Handle(text, size or 0)
    return known or candidates[0]
