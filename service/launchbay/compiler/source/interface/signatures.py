"""Gives a built module's kernels and variables their declared names and exact types.

Types come from symbols, and names from the parsed declarations. What those leave open takes a second, debugging build.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from launchbay.compiler import diagnostics, mangling, naming, ptx
from launchbay.compiler.nvrtc import CompilerOutput
from launchbay.compiler.source.headers import standins
from launchbay.compiler.source.interface import dwarf
from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.macros import Macros
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import Edit, Text, words
from launchbay.compiler.source.rewriting.translation import TYPE_PROBE
from launchbay.protocol.signatures import (
    Artifact,
    KernelSignature,
    Param,
    Pointer,
    Repeated,
    Scalar,
    Type,
    Untyped,
    VariableSignature,
)

_LIBRARY = re.compile(r"(cub|thrust|cuda|cooperative_groups|cute|cutlass)::|precalc_xorwow|mrg32k3a|__cr_")
_ENTRY_OR_LINE = re.compile(r"\.entry ([\w$]+)\(|\.loc\s+(\d+) (\d+)")
_PROBED_VARIABLE = re.compile(rf"void {TYPE_PROBE}<(.*?) ?((?:\[\d+\])*) ?>\(\)")


class Probe(NamedTuple):
    """Two name expressions: one for a kernel's or variable's symbol, and one for its type."""

    symbol: str
    type: str


class _Place(NamedTuple):
    path: str
    line: int


_NOWHERE = _Place("", 0)


def probe(name: str) -> Probe:
    return Probe(f"&{name}", f"{TYPE_PROBE}<decltype({name})>")


def instance_probe(parsed: ParsedSource, instance: str) -> Probe:
    """A template in a namespace can be named without it, and a parameter list picks among overloads."""
    name, parameters = mangling.split_parameters(instance)
    plain, bracket, arguments = name.partition("<")
    matches = [template for template in templates(parsed) if naming.ends_with(template, plain.strip())]
    if len(matches) == 1:
        name = matches[0] + bracket + arguments
    if parameters is None:
        return probe(name)
    return Probe(f"(void (*)({parameters})){name}", f"{TYPE_PROBE}<void({parameters})>")


def probes(parsed: ParsedSource) -> list[Probe]:
    """For what has no type in its symbol. One that fails, as in a branch of an #if that is not taken, is left out."""
    names: list[str] = []
    for found in parsed.declarations:
        if found.template or found.specialisation:
            continue
        if found.role is Role.DEVICE_VARIABLE and "__shared__" not in found.specifiers:
            names += map(found.qualified, sorted(found.variables))
        elif found.role is Role.KERNEL and found.span.function and found.names & parsed.c_names:
            names += map(found.qualified, found.names)
    return [probe(name) for name in dict.fromkeys(names)]


def templates(parsed: ParsedSource) -> list[str]:
    kernels = (found for found in parsed.declarations if found.role is Role.KERNEL and found.template)
    return list(dict.fromkeys(found.qualified(name) for found in kernels for name in found.names if name))


def without_kernel_bodies(parsed: ParsedSource) -> dict[Text, list[Edit]]:
    edits: dict[Text, list[Edit]] = defaultdict(list)
    for found in parsed.declarations:
        file, span = found.file, found.span
        plain = span.function and not file.hidden_within(span.start, span.end)
        if found.role is Role.KERNEL and span.body and plain:
            edits[file] += file.erase(span.body + 1, span.end - 1)
    return edits


class SignatureReader:
    def __init__(self, parsed: ParsedSource, used: set[str], output: CompilerOutput, probed: list[Probe]) -> None:
        self._parsed = parsed
        self._used = used
        known = [one for one in probed if one.symbol in output.symbols and one.type in output.symbols]
        self._types = {output.symbols[one.symbol]: output.symbols[one.type] for one in known}
        self._definitions: dict[str, list[Declaration]] = defaultdict(list)
        for found in parsed.declarations:
            if found.role is Role.KERNEL and found.span.function and found.declarator:
                self._definitions[found.declarator.name].append(found)
        self._places = _places(output.ptx)
        self._open: set[str] = set()  # the symbols about which there is more to learn

    def describe(
        self, plain: Artifact, debug_build: Callable[..., bytes], pointees: bool
    ) -> tuple[list[KernelSignature], list[VariableSignature]]:
        blank = ptx.blank_constants(plain.ptx or "")
        kernels = [
            replace(self._kernel(one), blank_constants=tuple(blank.get(one.symbol, ())))
            for one in plain.kernels
            if self._is_own(one.symbol)
        ]
        kernels.sort(key=lambda kernel: self._places.get(kernel.symbol, _NOWHERE).line)
        variables = list(filter(None, (self._variable(one) for one in plain.variables if self._is_own(one.symbol))))
        if pointees:
            self._open |= {one.symbol for one in kernels if any(_hides_struct(each.type) for each in one.params)}
            self._open |= {one.symbol for one in variables if _hides_struct(one.type)}
        # A variable, or a class template that is only pointed to, may exist only because a kernel's body uses it.
        bodies = pointees or any(one.symbol in self._open for one in variables)
        if self._open and (image := debug_build(bodies=bodies)):
            declared = dwarf.read(image, self._open, pointees)
            kernels = [_with_parameters(kernel, declared.parameters.get(kernel.symbol)) for kernel in kernels]
            settable = [one for one in variables if one.symbol not in self._open or one.symbol in declared.variables]
            variables = [_with_type(one, declared.variables.get(one.symbol)) for one in settable]
        return kernels, variables

    def _is_own(self, symbol: str) -> bool:
        name = mangling.name_of(symbol)
        if name.startswith(standins.PREFIX):
            return False
        return not _LIBRARY.match(name) or self._parsed.declares(naming.base_name(name))

    def _kernel(self, kernel: KernelSignature) -> KernelSignature:
        name = mangling.name_of(kernel.symbol)
        probed = self._types.get(kernel.symbol)
        texts = mangling.parameter_types(probed.removesuffix("vv") if probed else kernel.symbol)
        types = [param.type for param in kernel.params]
        if texts is not None and len(texts) == len(types):
            types = [mangling.parse_type(text, old.size) for text, old in zip(texts, types, strict=True)]
        names = self._parameter_names(kernel, name)
        # A template's own symbol does not resolve a type such as `typename Traits<T>::value`.
        dependent = not probed and "<" in name and any(isinstance(one, Pointer) and not one.dtype for one in types)
        if names is None or dependent or any(map(self._is_open, types)):
            self._open.add(kernel.symbol)
        params = _parameters(names or [""] * len(types), types)
        return replace(kernel, name=name, params=params)

    def _is_open(self, found: Type) -> bool:
        """A texture's handle is a typedef of an integer."""
        may_be_handle = isinstance(found, Scalar) and found.dtype == "uint64"
        return isinstance(found, Untyped) or (may_be_handle and not dwarf.HANDLES.isdisjoint(self._used))

    def _parameter_names(self, kernel: KernelSignature, name: str) -> tuple[str, ...] | None:
        """The names in the definition that the kernel was compiled from, unless the preprocessor may change them."""
        if not kernel.params:
            return ()
        path, line = self._places.get(kernel.symbol, _NOWHERE)
        found = [one for one in self._definitions.get(naming.base_name(name), ()) if line in one.lines]
        found = [one for one in found if _absolute(one.file.name) == path]
        names = _plain_names(found[0], self._parsed.macros) if len(found) == 1 else None
        return names if names is not None and len(names) == len(kernel.params) else None

    def _variable(self, variable: VariableSignature) -> VariableSignature | None:
        """None for a constant: the compiler folds its value into the code, so setting it would do nothing."""
        probed = _PROBED_VARIABLE.fullmatch(mangling.demangle(self._types.get(variable.symbol, "")))
        if probed is None:
            if not self._parsed.may_declare_variable(naming.base_name(variable.name)):
                return None
            self._open.add(variable.symbol)
            return variable
        if re.search(r" const( volatile)?$", probed[1]):
            return None
        counts = [int(count) for count in re.findall(r"\d+", probed[2])]
        found = mangling.parse_type(probed[1], variable.type.size // (prod(counts) or 1))
        if self._is_open(found):
            self._open.add(variable.symbol)
        return _with_type(variable, dwarf.array_of(found, counts))


def _hides_struct(found: Type) -> bool:
    if isinstance(found, Repeated):
        return _hides_struct(found.element)
    if not isinstance(found, Pointer) or found.dtype is not None:
        return False
    return _hides_struct(found.target) if found.target else not found.spelling.endswith("void*")


def _plain_names(definition: Declaration, macros: Macros) -> tuple[str, ...] | None:
    span = definition.span
    names = definition.declarator and definition.declarator.parameters
    if not names or "..." in span.head:
        return None
    if definition.file.directives_within(span.subject, definition.signature_end) or definition.other_heads():
        return None
    used = words(span.head)
    suspects = names if all(names) else used  # what seems to be an unnamed parameter's type may expand to more
    return names if macros.function_like.isdisjoint(used) and not any(name in macros for name in suspects) else None


def _absolute(path: str) -> str:
    return posixpath.normpath("/" + path.lstrip("/"))


def _places(text: str) -> Mapping[str, _Place]:
    """Where each kernel is defined."""
    paths = dict(diagnostics.PTX_SOURCE.findall(text))
    places = {}
    position = 0
    while (position := text.find(".entry ", position) + 1) > 0:
        entry = _ENTRY_OR_LINE.match(text, position - 1)
        following = entry and _ENTRY_OR_LINE.search(text, entry.end())
        if entry and following and following[2]:
            places[entry[1]] = _Place(_absolute(paths.get(following[2], "")), int(following[3]))
    return places


def _parameters(names: tuple[str, ...] | list[str], types: list[Type]) -> tuple[Param, ...]:
    """The members of a parameter pack share one name, so they go by position like unnamed parameters."""
    uses = Counter(names)
    params = []
    for index, (name, found) in enumerate(zip(names, types, strict=True)):
        if not name or uses[name] > 1:
            name = f"arg{index}"
            while name in uses:
                name += "_"
        params.append(Param(name, found))
    return tuple(params)


def _with_parameters(kernel: KernelSignature, declared: list[tuple[str, Type]] | None) -> KernelSignature:
    if declared is None or [found.size for _, found in declared] != [param.type.size for param in kernel.params]:
        return kernel
    return replace(kernel, params=_parameters([name for name, _ in declared], [found for _, found in declared]))


def _with_type(variable: VariableSignature, found: Type | None) -> VariableSignature:
    return replace(variable, type=found) if found and found.size == variable.type.size else variable
