"""Tells device code from host code, declaration by declaration."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from launchbay.compiler.source.parsing import syntax
from launchbay.compiler.source.parsing.macros import (
    ATTRIBUTES,
    FUNCTION_SPACES,
    KERNEL_SPACES,
    LAUNCHES,
    MEMORY_SPACES,
    SPECIALISATION,
    SPECIALISES,
    STRUCTURAL,
    Macros,
)
from launchbay.compiler.source.parsing.spans import Span, SpanFinder
from launchbay.compiler.source.parsing.syntax import Declarator, Syntax
from launchbay.compiler.source.parsing.text import Text, words

_MAX_CLASS_DEPTH = 8
_HOST_LIBRARIES = ("torch", "c10", "pybind11", "PYBIND11_MODULE", "TORCH_LIBRARY", "cudaMalloc", "cudaMemcpy", LAUNCHES)
_TYPE_MAKERS = ("struct", "class", "union", "enum", "typedef", "using", "namespace")
_LAST_NAME = re.compile(r"(?<![\w~])(~?\w++)\s*+(?:<[^()]{0,200}>\s*+)?\(")
_LEADING = re.compile(r'(?:\s*+(?:extern\s*+"\s*+"|\[\[[^\]]*+\]\]))*+')
_INSTANTIATION = re.compile(r"\s*+(?:extern\s++)?template\b(?!\s*<)")
_EXTERN_CALL = re.compile(r"extern\s++(\w++)\s*+\(")
_ENUMERATOR = re.compile(r"[{,]\s*+([A-Za-z_]\w*+)")
_PROTOTYPE = re.compile(r"(?!\s*+(?:typedef|using)\b)[\w\s:*&<>,\"]++\(\)\s*+")
_SPECIAL_MEMBER = re.compile(r"=\s*+(?:default|delete)\b")


class Role(Enum):
    KERNEL = auto()
    DEVICE_FUNCTION = auto()
    DEVICE_VARIABLE = auto()
    HOST_FUNCTION = auto()
    HOST_VARIABLE = auto()
    HOST_ONLY = auto()  # device code cannot refer to it: a main, a binding, an explicit instantiation
    SHARED = auto()  # a type, alias or constant, which both sides may use
    MACRO = auto()  # the use of a macro that declares no device code, but may declare what that needs
    OPAQUE = auto()  # may hold device code, or cannot be read: it is never touched


@dataclass(eq=False)
class Declaration:
    file: Text
    span: Span
    role: Role
    names: frozenset[str] = frozenset()
    declarator: Declarator | None = None  # of a function
    variables: tuple[str, ...] = ()
    specifiers: set[str] = field(default_factory=set)  # the words of its head
    members: list["Declaration"] = field(default_factory=list)
    member: bool = False
    constructor: bool = False
    constexpr: bool = False
    specialisation: bool = False  # leaving it out would quietly select other code
    signature_end: int = 0
    instances_from: int | None = None  # where host variables follow a class's definition

    @property
    def template(self) -> bool:
        return self.span.subject > self.span.start and not self.specialisation

    @property
    def runs_unnamed(self) -> bool:
        """Whether code can call this function without mentioning it."""
        return self.constructor or not self.specifiers.isdisjoint(("operator", "virtual", "override", "final"))

    @property
    def specifiers_start(self) -> int:
        """Where an execution space can be put."""
        leading = _LEADING.match(self.file.view, self.span.subject, self.span.end)
        return leading.end() if leading else self.span.subject

    @property
    def code(self) -> str:
        return self.file.code[self.span.start : self.span.end]

    @property
    def lines(self) -> range:
        return range(self.file.line_of(self.span.start), self.file.line_of(self.span.end - 1) + 1)

    def other_heads(self) -> list[str]:
        """The text of each hidden branch of an #if that begins before the body does."""
        branches = self.file.hidden_within(self.span.start, self.span.end)
        return [
            self.file.code[start:end] for start, end, group in branches if group <= (self.span.body or self.span.end)
        ]

    def member_names(self) -> frozenset[str]:
        """The names of a class's member. Those of plain data are read only here, as they are seldom needed."""
        parsed = None if self.names or self.span.broken else syntax.parse(_skeleton(self.file, self.span), member=True)
        return frozenset(one.name for one in parsed.declarators + parsed.types) if parsed else self.names

    def qualified(self, name: str) -> str:
        return "::".join(filter(None, (*self.span.scope, name)))


class DeclarationReader:
    """Finds the declarations in the files of one program."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._kernels = macros.leading_to(KERNEL_SPACES)
        self._device = macros.leading_to([*FUNCTION_SPACES, *MEMORY_SPACES])
        self._constexpr = macros.leading_to(["constexpr", "consteval"])
        self._const = macros.leading_to(["const", "constexpr"])
        self._structural = macros.leading_to([STRUCTURAL])
        self._specialising = macros.leading_to([SPECIALISES])
        self._host = macros.leading_to(_HOST_LIBRARIES)
        self._attributes = ATTRIBUTES | macros.words.keys()
        self._type_makers = macros.leading_to(_TYPE_MAKERS)

    def read(self, file: Text) -> list[Declaration]:
        finder = SpanFinder(file, self._macros)
        return [self._classify(file, finder, span, 0) for span in finder.spans(0, len(file.view))]

    def _classify(self, file: Text, finder: SpanFinder, span: Span, depth: int, owner: str = "") -> Declaration:
        head_end = span.end if span.body is None else span.body
        found = Declaration(file, span, Role.OPAQUE, member=depth > 0, signature_end=span.end)
        found.specifiers = words(file.code[span.start : head_end])
        found.constexpr = not self._constexpr.isdisjoint(found.specifiers)
        found.specialisation = bool(SPECIALISATION.match(file.view, span.start, head_end))
        if span.broken or self._macros.packs(file, span.start, span.end):
            return found
        if span.macro:
            return found if found.member else self._macro_use(found)
        if span.function:
            found.signature_end = finder.signature_end(span)
            signature = span.head[span.subject - span.start : found.signature_end - span.start]
            parsed = syntax.parse(signature + "{}", member=found.member)
            declarator = parsed.declarators[0] if parsed and parsed.declarators else _guess(finder.flatten(span))
            return self._function(found, declarator, owner)
        if _INSTANTIATION.match(span.head) or self._announces_instance(span):
            found.role = Role.HOST_ONLY if self._device.isdisjoint(found.specifiers) else Role.OPAQUE
            return found
        if found.member and not (span.body or "(" in span.head or "static" in found.specifiers):
            return found
        parsed = syntax.parse(_skeleton(file, span), member=found.member)
        if parsed is None:
            return self._unreadable(found, finder, depth)
        if len(parsed.declarators) == 1 and parsed.declarators[0].parameters is not None and span.body is None:
            return self._function(found, parsed.declarators[0], owner)
        self._read_members(found, finder, parsed.types[0].name if parsed.types else "", depth)
        return self._data(found, parsed)

    def _announces_instance(self, span: Span) -> bool:
        """Whether it is an `extern template` whose second word comes from a macro."""
        use = _EXTERN_CALL.match(span.head)
        return use is not None and span.body is None and self._macros.starts_with(use[1], _INSTANTIATION)

    def _function(self, found: Declaration, declarator: Declarator, owner: str) -> Declaration:
        span = found.span
        found.declarator, found.names = declarator, frozenset([declarator.name])
        found.specialisation |= declarator.specialised
        if not self._kernels.isdisjoint(found.specifiers):
            found.role = Role.KERNEL
        elif not self._device.isdisjoint(found.specifiers):
            found.role = Role.DEVICE_FUNCTION
        elif self._structural & found.specifiers - found.names or _hides(found) or "__global__" in found.code:
            found.role = Role.OPAQUE
        elif not found.member:
            found.role = Role.HOST_FUNCTION if declarator.name else Role.HOST_ONLY
        elif not _SPECIAL_MEMBER.search(span.head) and _is_method(found, declarator, owner, self._macros):
            found.role = Role.HOST_FUNCTION
        return found

    def _data(self, found: Declaration, parsed: Syntax) -> Declaration:
        """Classifies all but functions."""
        span, view = found.span, found.file.view
        declared = parsed.declarators + parsed.types
        found.names = frozenset(declarator.name for declarator in declared)
        found.specialisation |= any(declarator.specialised for declarator in declared)
        tail = found.file.closing[span.body] if span.body else span.end
        outside = found.specifiers | words(view[tail : span.end])
        if span.body and "enum" in found.specifiers:
            found.names |= set(_ENUMERATOR.findall(view, span.body, tail))
        if parsed.declarators:
            found.declarator = parsed.declarators[0]
            found.variables = tuple(declarator.name for declarator in parsed.declarators)
        constant = not self._const.isdisjoint(outside)
        if not self._kernels.isdisjoint(outside) or _hides(found):
            found.role = Role.OPAQUE
        elif parsed.declarators and not self._device.isdisjoint(outside):
            found.role = Role.OPAQUE if found.member else Role.DEVICE_VARIABLE
        elif found.member and ("static" not in found.specifiers or parsed.types):
            found.role = Role.OPAQUE
        elif not parsed.declarators or constant:
            found.role = Role.SHARED
        elif parsed.types or (span.body and "enum" in found.specifiers):
            # Attributes that follow a class's body belong to the class, and any macro may stand for them.
            ends = [end for _, end in found.file.decorations_after(tail, self._attributes)]
            found.role, found.instances_from = Role.SHARED, max(ends, default=tail)
        else:
            found.role = Role.HOST_VARIABLE
        return found

    def _unreadable(self, found: Declaration, finder: SpanFinder, depth: int) -> Declaration:
        """Unknown macros and extensions defeat the parser. What then looks like host code is left out if it fails."""
        span = found.span
        flat = finder.flatten(span)
        plain = not found.member and span.body is None and self._macros.function_like.isdisjoint(words(flat))
        if plain and _PROTOTYPE.fullmatch(flat):
            return self._function(found, _guess(flat), "")
        self._read_members(found, finder, "", depth)
        everything = words(found.code)
        plausible = "(" in span.head or "=" in span.head or span.body is not None or "extern" in found.specifiers
        if plausible and not found.member and self._kernels.isdisjoint(everything):
            return self._macro_use(found)
        return found

    def _macro_use(self, found: Declaration) -> Declaration:
        span = found.span
        used = words(found.code)
        if not self._device.isdisjoint(found.specifiers) or not self._kernels.isdisjoint(used):
            return found
        if not self._specialising.isdisjoint(used) or SPECIALISATION.search(found.code) or _hides(found):
            return found
        declares = found.constexpr or not self._type_makers.isdisjoint(found.specifiers)
        if not declares and (span.function or not self._host.isdisjoint(used)):
            found.role = Role.HOST_ONLY
        elif not found.constexpr:
            found.role = Role.MACRO
        return found

    def _read_members(self, found: Declaration, finder: SpanFinder, name: str, depth: int) -> None:
        span = found.span
        is_class = {"struct", "class", "union"} & words(span.head[span.subject - span.start :])
        if span.body and is_class and "enum" not in found.specifiers and "=" not in finder.flatten(span):
            spans = finder.spans(span.body + 1, found.file.closing[span.body] - 1, members=True)
            if depth < _MAX_CLASS_DEPTH:
                found.members = [self._classify(found.file, finder, inner, depth + 1, name) for inner in spans]
            for member in found.members:
                member.constructor = name in member.names


def _skeleton(file: Text, span: Span) -> str:
    """The declaration without its template parameters, and with nothing between its first pair of braces."""
    text = span.head[span.subject - span.start :]
    if span.body is None:
        return text + ";"
    tail = file.view[file.closing[span.body] : span.end]
    return text + "{}" + re.sub(r"__attribute__\s*+\(\((?:[^()]|\([^()]*+\))*+\)\)|__align__\(\w*+\)", " ", tail)


def _guess(flat: str) -> Declarator:
    """The name of a function whose signature the parser cannot read."""
    if "operator" in words(flat):
        return Declarator(syntax.OPERATOR)
    found = _LAST_NAME.search(flat)
    name = found[1] if found else ""
    return Declarator(syntax.DESTRUCTOR if name.startswith("~") else name, qualified=f"::{name}" in flat)


def _is_method(found: Declaration, declarator: Declarator, owner: str, macros: Macros) -> bool:
    """A macro's use in a class looks like a function's declaration, and may declare data."""
    if found.span.function or declarator.name in (owner, syntax.OPERATOR, syntax.DESTRUCTOR):
        return True
    has_type = not found.span.head.lstrip().startswith(declarator.name + "(")
    return has_type and macros.function_like.isdisjoint(found.specifiers)


def _hides(found: Declaration) -> bool:
    """Whether a branch of an #if that gives the declaration another head has whole declarations too."""
    return any("}" in head or ";" in head.partition("{")[0] for head in found.other_heads())
