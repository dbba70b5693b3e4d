"""Reads the geometry of a source's `<<<>>>` as far as constants and the kernel's own arguments give it.

It serves warnings and suggestions. What is not plain is left unknown: to run a launcher as it is, there is `entry`.
"""

import re

from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import words
from launchbay.protocol.signatures import LaunchSite

_MAX_SITES, _MAX_LOOKUPS, _MAX_TEXT, _MAX_DEPTH, _MAX_FUNCTION = 64, 64, 400, 8, 1 << 16
_LAUNCH = re.compile(r"([\w:]{1,200}+)\s*+(?:<[^<>;]{0,200}+>\s*+)?<<<([^;]{1,400}?)>>>\s*+\(")
# An integer's or a dim3's type, and perhaps an earlier declarator.
_DECLARATION = r"\b(?:unsigned|int|long|size_t|auto|dim3|u?int\d\d_t)\s++(?:[^;(){}]{0,200}?(?:\([^;()]*+\))?,\s*+)?"
_NAME = re.compile(r"\b([A-Za-z_]\w*+)(?:\s*+\.\s*+([xyz])\b)?")
_DIM3 = re.compile(r"\s*+(?:dim3\s*+\((.*)\)|(?:dim3\s*+)?\{(.*)\})\s*+", re.DOTALL)
_SIZES = {"char": 1, "half": 2, "short": 2, "int": 4, "float": 4, "double": 8}
_SIZEOF = re.compile(rf"\bsizeof\s*+\(\s*+({'|'.join(_SIZES)})\s*+\)")
_SUFFIX = re.compile(r"\b(\d++)[uUlL]++\b")
_ASSIGNS = r"(?:(?:[-+*/%&|^]|<<|>>)?=(?!=)|\+\+|--)"
_EXPOSES = r"(?:\+\+|--|&|&\s*+\w++\s*+=|\bswap\s*+\((?:\w++\s*+,)?)"  # before a variable that may then change
_ONE_OPERAND = re.compile(r"\w++|(?:dim3\s*+)?\((?:[^()]|\([^()]*+\))*+\)")
_UNKNOWN = ("", "", "")


def find_sites(parsed: ParsedSource) -> tuple[LaunchSite, ...]:
    sites: list[LaunchSite] = []
    for function in parsed.declarations:
        file, span = function.file, function.span
        if function.role is not Role.HOST_FUNCTION or span.end - span.start > _MAX_FUNCTION:
            continue
        if file.code.find("<<<", span.start, span.end) < 0:
            continue
        definitions = _Definitions(parsed, function)
        for found in _LAUNCH.finditer(file.code, span.start, span.end):
            if len(sites) == _MAX_SITES:
                return tuple(sites)
            arguments = _split(file.code[found.end() : file.closing.get(found.end() - 1, found.end() + 1) - 1])
            reader = _Reader(definitions, [argument.strip() for argument in arguments], function.names == {"main"})
            grid, block, shared = [*_split(found[2]), "0", "0"][:3]
            geometry = reader.dim3(grid, 0), reader.dim3(block, 0), reader.integer(shared, 0)
            sites.append(LaunchSite(found[1], min(function.names), file.line_of(found.start()), *geometry))
    return tuple(sites)


def _split(text: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r"[(){}\[\],]", text):
        depth += (mark[0] in "({[") - (mark[0] in ")}]")
        if mark[0] == "," and not depth:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]]


class _Reader:
    """In main, which is given no arguments, only constants count."""

    def __init__(self, definitions: "_Definitions", arguments: list[str], in_main: bool) -> None:
        self._definitions = definitions
        self._arguments = [] if in_main else arguments
        self._lookups_left = _MAX_LOOKUPS

    def _definition(self, name: str) -> str | None:
        self._lookups_left -= 1
        return self._definitions[name] if self._lookups_left >= 0 else None

    def dim3(self, text: str, depth: int) -> tuple[str, str, str]:
        if depth > _MAX_DEPTH:
            return _UNKNOWN
        text = text.strip()
        if text.isidentifier() and text not in self._arguments and (definition := self._definition(text)):
            return self.dim3(definition, depth + 1)
        listed = _DIM3.fullmatch(text)
        x, y, z = [*(_split(listed[1] or listed[2] or "1") if listed else [text]), "1", "1"][:3]
        return self.integer(x, depth + 1), self.integer(y, depth + 1), self.integer(z, depth + 1)

    def integer(self, text: str, depth: int) -> str:
        def expand(name: re.Match[str]) -> str:
            if name[0] in ("min", "max"):
                return name[0]
            if name[2]:
                return f"({self.dim3(name[1], depth + 1)['xyz'.index(name[2])]})"
            # A constant that is also an argument stands for the request's value of that argument.
            if name[1] in self._arguments:
                return f"_{self._arguments.index(name[1])}"
            return f"({self.integer(self._definition(name[1]) or '', depth + 1)})"

        if depth > _MAX_DEPTH or len(text) > _MAX_TEXT:
            return ""
        text = _SUFFIX.sub(r"\1", _SIZEOF.sub(lambda size: str(_SIZES[size[1]]), text.replace("std::", "")))
        expanded = " ".join(_NAME.sub(expand, text).split())
        return expanded if len(expanded) <= _MAX_TEXT and "()" not in expanded else ""


class _Definitions(dict[str, str | None]):
    """What each macro, constant or integer variable that is never assigned to stands for in a function."""

    def __init__(self, parsed: ParsedSource, function: Declaration) -> None:
        self._parsed = parsed
        self._function = function
        self._code = function.file.code[function.span.start : function.span.end]

    def __missing__(self, name: str) -> str | None:
        return self.setdefault(name, self._read(name) if len(self) < _MAX_LOOKUPS else None)

    def _read(self, name: str) -> str | None:
        if name in self._parsed.macros:
            body = self._parsed.macros.body_of(name) or ""  # any other would bind to the operators around it
            return body if _ONE_OPERAND.fullmatch(body) else None
        code = self._code
        pattern = rf"{_DECLARATION}{name}\s*+(?:=\s*+|(?=[({{]))"
        declared = list(re.finditer(pattern, code))
        if not declared and name not in words(self._function.span.head):
            outer = [one for one in self._parsed.declarations if name in one.names]
            if len(outer) == 1 and outer[0].role is Role.SHARED:
                code = outer[0].file.code[outer[0].span.start : outer[0].span.end]
                declared = list(re.finditer(pattern, code))
        changes = re.findall(rf"\b{name}(?:\.[xyz])?\s*+{_ASSIGNS}|{_EXPOSES}\s*+\b{name}\b", code)
        if len(declared) != 1 or len(changes) != ("=" in declared[0][0].rpartition(name)[2]):
            return None
        value = _split(code[declared[0].end() :].partition(";")[0])[0]
        return "dim3" + value if "dim3" in declared[0][0] and not changes else value
