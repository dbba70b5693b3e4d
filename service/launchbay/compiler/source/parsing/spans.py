"""Cuts a file into its declarations by their brackets alone, so that one the parser cannot read harms no other."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from launchbay.compiler.source.parsing.macros import ATTRIBUTES, SPECIFIERS, Macros
from launchbay.compiler.source.parsing.text import WORD, Text

_MAX_SCOPES = 64
_SOMETHING = re.compile(r"\S")
_MARK = re.compile(r"[(\[{;}]")
_SCOPE = re.compile(r'(?:inline\s++)?namespace\b\s*+([\w:]*+)\s*+\{|(extern)\s*+"\s*+"\s*+\{')
_ACCESS = re.compile(r"(?:public|private|protected)\s*+:(?!:)")
_CALL = re.compile(r"(\w++)\s*+(\()?")
_NOT_MACROS = ATTRIBUTES | SPECIFIERS | {"decltype", "typeof", "__typeof__", "static_assert", "void", "int", "float"}
_NEXT_LINE_WORD = re.compile(r"[^\S\n]*+\n\s*+\w|\s*+(?:\}|\Z)")
_WORD_OR_ATTRIBUTE = re.compile(r"(\w++)\s*+(\()?|\[\[")
_TEMPLATE = re.compile(r"\s*+template\s*+<")
_ANGLE = re.compile(r"<<|<=|>=|->|[<>]|[({]")
_ASSIGNMENT = re.compile(r"(?<![=!<>])=(?!=)")
_CLASS_KEY = re.compile(r"\b(?:struct|class|union|enum)\b")
_RETURNS_CLASS = re.compile(r"\b(?:struct|class|union|enum)\s++[\w:]++[\s*&]++[\w:]++\s*+\(\)")
_INITIALISERS = re.compile(r"\)[\w\s&]*+(:)(?!:)")


class Span(NamedTuple):
    """`head` is the view from `start` up to the first brace or the end, with attributes and specifiers blanked."""

    start: int
    end: int
    scope: tuple[str, ...]  # named namespaces, and "" for each unnamed one
    head: str = ""
    subject: int = 0  # where the declaration proper starts, after any template parameters
    body: int | None = None  # the first brace
    function: bool = False  # is a function's definition
    macro: bool = False  # starts by using a macro that may declare anything
    broken: bool = False
    c_linkage: bool = False  # is within extern "C" { }


class SpanFinder:
    def __init__(self, file: Text, macros: Macros) -> None:
        self._file = file
        self._view = file.view
        self._close = file.closing.get
        self._macros = macros

    def spans(self, start: int, end: int, *, members: bool = False) -> Iterator[Span]:
        scopes: list[tuple[tuple[str, ...], bool]] = [((), False)]
        while found := _SOMETHING.search(self._view, start, end):
            start = found.start()
            if found[0] in ";}":
                if found[0] == "}" and len(scopes) > 1:
                    scopes.pop()
                start += 1
            elif members and (label := _ACCESS.match(self._view, start, end)):
                start = label.end()
            elif len(scopes) < _MAX_SCOPES and (scope := _SCOPE.match(self._view, start, end)):
                names, c_linkage = scopes[-1]
                scopes.append((names, True) if scope[2] else ((*names, scope[1]), c_linkage))
                start = scope.end()
            else:
                span = self._span(start, end, scopes[-1][0], members)
                yield span._replace(c_linkage=scopes[-1][1])
                start = span.end

    def signature_end(self, span: Span) -> int:
        """Where a function's member initialisers or its body begin."""
        assert span.body is not None
        found = _INITIALISERS.search(self.flatten(span, keep_offsets=True))
        return span.subject + found.start(1) if found else span.body

    def flatten(self, span: Span, *, keep_offsets: bool = False) -> str:
        """The head from its subject on, without what is in brackets."""
        pieces = []
        position, end = span.subject - span.start, len(span.head)
        while (mark := _MARK.search(span.head, position)) and (close := self._close(span.start + mark.start())):
            close = min(close - span.start, end)
            pieces += [span.head[position : mark.end()], " " * (close - mark.end() - 1) * keep_offsets]
            pieces.append(span.head[close - 1])
            position = close
        return "".join(pieces) + span.head[position:]

    def _span(self, start: int, limit: int, scope: tuple[str, ...], members: bool) -> Span:
        macro = False
        if call := _CALL.match(self._view, start, limit):
            name = call[1]
            after = self._close(call.start(2)) if call[2] else call.end(1)
            known = name in self._macros and name not in self._macros.decorations
            foreign = bool(call[2]) and name not in self._macros and name not in _NOT_MACROS and not members
            macro = foreign or (known and bool(call[2]))
            if after and foreign and _NEXT_LINE_WORD.match(self._view, after, limit):
                return Span(start, after, scope, macro=True)
            if after and self._macros.is_pragma(name) and self._macros.packs(self._file, start, after):
                return Span(start, after, scope, macro=True)
            if after and known and name in self._macros.complete:
                return Span(start, after, scope, macro=True)
        return self._declaration(Span(start, limit, scope, macro=macro))

    def _declaration(self, span: Span) -> Span:
        position = span.start
        while mark := _MARK.search(self._view, position, span.end):
            if mark[0] == ";":
                return self._with_head(span, mark.start())._replace(end=mark.end())
            if mark[0] == "}":
                return span._replace(end=mark.start(), broken=True)
            if (close := self._close(mark.start())) is None:
                break
            position = close
            if mark[0] == "{":
                if span.body is None:
                    span = self._with_head(span, mark.start())._replace(body=mark.start())
                    span = span._replace(function=_defines_function(self.flatten(span)))
                following = _SOMETHING.search(self._view, position, span.end)
                if span.function and not (following and following[0] in ",{"):  # else it was a member's initialiser
                    return span._replace(end=position)
        return span._replace(broken=True)

    def _with_head(self, span: Span, end: int) -> Span:
        if span.body is not None:
            return span
        return span._replace(head=self._undecorated(span.start, end), subject=self._skip_templates(span.start, end))

    def _undecorated(self, start: int, end: int) -> str:
        pieces = []
        position = start
        decorations = self._macros.decorations
        for found in _WORD_OR_ATTRIBUTE.finditer(self._view, start, end):
            name, stop = found[1], None
            if found.start() < position:
                continue
            if name is None:
                stop = self._close(found.start())
            elif found[2] and (name in ATTRIBUTES or (name in decorations and name in self._macros.function_like)):
                stop = self._close(found.start(2))
            elif name in SPECIFIERS or name in decorations:
                stop = found.end(1)
            if stop:
                pieces += [self._view[position : found.start()], " " * (stop - found.start())]
                position = stop
        return "".join(pieces) + self._view[position:end]

    def _skip_templates(self, start: int, end: int) -> int:
        while prefix := _TEMPLATE.match(self._view, start, end):
            position, depth = prefix.end(), 1
            while depth and (mark := _ANGLE.search(self._view, position, end)):
                depth += (mark[0] == "<") - (mark[0] == ">")
                position = self._close(mark.start()) or mark.end()
            if depth:
                break
            start = position
        return start


def _defines_function(flat: str) -> bool:
    """Whether the brace after this head opens a function's body, and not a class or an initialiser."""
    flat = flat.replace("decltype()", "decltype")
    if _ASSIGNMENT.search(flat.partition("operator")[0]):
        return False
    if _CLASS_KEY.search(flat):
        return bool(_RETURNS_CLASS.search(flat))
    return "()" in flat or bool(WORD.fullmatch(flat.strip()))
