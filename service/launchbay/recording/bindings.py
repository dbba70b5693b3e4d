"""What pybind11 does between a Python call and an extension's C++ function: names, defaults and conversions."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from launchbay.recording.cpp_text import listed, without_comments
from launchbay.recording.recorder import unsupported

_DEF = re.compile(r'\.def\((?=\s*"(\w+)")')
_TARGET = re.compile(r"(?:torch::wrap_pybind_function\(\s*)?&?\s*([\w:]+(?:<[^<>]*>)?)\s*\)?")
_KEYWORD = re.compile(r'(?:\w+::arg\(\s*"(\w+)"\s*\)|"(\w+)"_a)[^=]*(?:=\s*(.*))?', re.DOTALL)
_WORDS = {"true": True, "false": False, "nullopt": None, "none()": None, "nullptr": None}
_NUMBER = re.compile(r"([-+]?(?:0|[1-9]\d*))[lL]*|([-+]?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][-+]?\d+)?)([fF]?)")
_PARAMETER = re.compile(r"(?:const\s+)?(.*?)(?:\s+const)?[\s&]*\b\w+\s*(?:=.*)?", re.DOTALL)
_WRAPPER = re.compile(r"(?:\w+::)?(optional|vector|ArrayRef)\s*<\s*(.*?)\s*>", re.DOTALL)
_INTEGER = re.compile(r"(?:std::)?(?:u?int\d+_t|size_t)|(?:(?:unsigned|long|short|int)\b\s*)+")
_ALIASES = {"IntArrayRef": "vector<long>", "TensorList": "vector<Tensor>"}


@dataclass
class Binding:
    entry: str | None  # None if it is not one named function
    keywords: dict[str, str | None] = field(default_factory=dict)  # with their defaults, as they are written
    types: list[str] = field(default_factory=list)  # of the parameters, if the definition can be read

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """In order. Raises TypeError where pybind11 does."""
        if self.entry is None:
            raise unsupported("a lambda or an overloaded binding cannot be recorded. Bind one named function.")
        values, left = list(args), dict(kwargs)
        for name, default in list(self.keywords.items())[len(args) :]:
            if name not in left and default is None:
                raise TypeError(f'{self.entry}() lacks the argument "{name}".')
            values.append(left.pop(name) if name in left else _default(name, default or ""))
        if left:
            raise TypeError(f'{self.entry}() does not take the keyword "{min(left)}". py::arg gives it keywords.')
        if len(values) != len(self.types):
            return values
        return [self._converted(value, kind) for value, kind in zip(values, self.types, strict=True)]

    def _converted(self, value: Any, kind: str) -> Any:
        """The server's own rules are wider: it takes 2.0 for an int, and null or a list for a tensor."""
        plain = kind.rpartition("::")[2]
        if wrapper := _WRAPPER.fullmatch(_ALIASES.get(plain, kind)):
            if wrapper[1] == "optional":
                return None if value is None else self._converted(value, wrapper[2])
            return [self._converted(each, wrapper[2]) for each in value] if isinstance(value, list | tuple) else value
        is_integer, is_tensor = _INTEGER.fullmatch(kind), isinstance(value, torch.Tensor)
        if (plain == "Tensor" and not is_tensor) or (is_integer and isinstance(value, float)):
            raise TypeError(f"{self.entry}(): incompatible function arguments. {kind} takes no {type(value).__name__}.")
        if kind in ("at::Scalar", "c10::Scalar", "torch::Scalar"):
            raise TypeError(f"{self.entry}(): PyTorch's bindings cannot pass a {kind} from Python. Take a double.")
        if kind == "bool" and (is_tensor or value is None):
            return bool(value)
        if is_tensor and (is_integer or kind in ("float", "double")):
            return int(value.item()) if is_integer else value.item()
        return value


def read_bindings(source: str, functions: Iterable[str]) -> dict[str, Binding]:
    """By their names in Python: `functions`, and those that the source binds itself."""
    code = without_comments(source)
    written: dict[str, Binding] = {}
    for found in _DEF.finditer(code):
        binding = _binding(listed(code, found.end())[0][1:])
        written[found[1]] = binding if written.get(found[1], binding) == binding else Binding(None)
    bindings = {name: Binding(name) for name in functions} | written
    for binding in bindings.values():
        binding.types = _parameter_types(code, binding.entry) if binding.entry else []
    return bindings


def _binding(items: list[str]) -> Binding:
    target = _TARGET.fullmatch(items[0]) if items else None
    keywords = filter(None, map(_KEYWORD.fullmatch, items[1:]))
    return Binding(target[1] if target else None, {each[1] or each[2]: each[3] for each in keywords})


def _parameter_types(code: str, entry: str) -> list[str]:
    name = re.escape(entry.partition("<")[0].rpartition("::")[2])
    lists = (listed(code, found.end()) for found in re.finditer(rf"\b{name}\s*\(", code))
    defined = [items for items, end in lists if code[end:].lstrip().startswith("{")]
    if len(defined) != 1:
        return []
    return [found[1] if (found := _PARAMETER.fullmatch(item)) else "" for item in defined[0]]


def _default(name: str, text: str) -> Any:
    if (word := text.rpartition("::")[2]) in _WORDS:
        return _WORDS[word]
    if not (number := _NUMBER.fullmatch(text)):
        raise unsupported(f'the default of "{name}" is not a plain number, so it cannot be recorded. Pass a value.')
    return int(number[1]) if number[1] else float(np.float32(number[2]) if number[3] else number[2])
