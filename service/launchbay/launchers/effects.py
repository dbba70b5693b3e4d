"""Finds, from the text of host code, the side effects that a recording would lose or put in another order."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from launchbay.compiler.graphs import reachable
from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.macros import LAUNCHES
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import WORD, Text, words

_SETS_DEVICE = frozenset((LAUNCHES, "cudaMemcpyToSymbol", "cudaMemcpyToSymbolAsync", "cudaGetSymbolAddress"))
_LAMBDA = re.compile(r"\[[&=]?\]")
_CALLS_LAMBDA = re.compile(r"\}[\s)]*+\(")
# Only updates count, as `n++`, `n += 2` and `n = n * 3` are. To fill a cache twice does no harm.
_UPDATE = re.compile(
    r"\b(\w++)(?:\s*+\[[^][]*+\])*+[\s)]*+"
    r"(?:(?:\+\+|--)(?!\s*+[\w(]|\*\w)|(?:[-+*/%&|^]|<<|>>)=|=(?!=)[^;,]{0,200}?(?<![.>])\b\1\b)"
    r"|(?:\+\+|--)[\s*(]*+(?:\w++(?:\.|->|::))*+(\w++)"
)
_STATIC = re.compile(r"\bstatic\s[\w\s:<>*]*?(\w++)\s*+[=;({\[]")
_NAMED_LAMBDA = re.compile(r"\b(\w++)\s*+=\s*+\[[^][]*+\][^{};]{0,200}+(\{)")
_CALL = re.compile(r"(?:\b(\w++)\s*+(?:\.|->)\s*+)?(\b\w++|>)\s*+(\()")
_CALLED = re.compile(r"\b(\w++)\s*+[(<]")
_MARK = re.compile(r"[,({\[]")
_NO_CALLS = frozenset(("if", "constexpr", "for", "while", "switch", "return", "else", "sizeof", "decltype"))


def with_members(declarations: Iterable[Declaration]) -> Iterator[Declaration]:
    for declaration in declarations:
        yield declaration
        yield from with_members(declaration.members)


def _statics(function: Declaration) -> set[str]:
    return set(_STATIC.findall(function.file.view, function.span.body or 0, function.span.end))


class StartEffects:
    """What the making of a variable does before the launcher starts."""

    def __init__(self, parsed: ParsedSource) -> None:
        self._parsed = parsed
        self._classes = {name for one in parsed.declarations if one.members for name in one.names}

    def changes_others(self, variable: Declaration) -> bool:
        """Whether it runs code of the source's that may change another variable. It may be a class's member."""
        if variable.span.function or variable.constexpr or variable.role in (Role.DEVICE_VARIABLE, Role.HOST_FUNCTION):
            return False
        if variable.members and variable.instances_from is None:
            return any(self.changes_others(one) for one in variable.members if {"static", "inline"} <= one.specifiers)
        macros, code = self._parsed.macros, variable.code
        if not variable.variables and not any(word in macros for word in WORD.findall(code)[:1]):
            return False
        links, state = self._code
        run = macros.reached_from(words(code)) - set(variable.variables)
        if not _CALLS_LAMBDA.search(code):  # a table of functions or of lambdas runs none of them
            code = ";".join(_LAMBDA.split(each)[0] for each in (code, *macros.bodies(run)))
            run = links.keys() & {*_CALLED.findall(code), *run & self._classes}
        return not (state - variable.names).isdisjoint(reachable(run, links))

    @cached_property
    def _code(self) -> tuple[dict[str, set[str]], set[str]]:
        """The words of each function, by its name, and the words that are signs of a lasting change."""
        links: dict[str, set[str]] = defaultdict(set)
        state = set(_SETS_DEVICE)
        for one in with_members(self._parsed.declarations):
            if one.role is Role.HOST_VARIABLE:
                state |= one.names
            elif one.role is Role.HOST_FUNCTION and one.span.function:
                used = self._parsed.macros.reached_from(words(one.code))
                links[min(one.names)] |= used | ({LAUNCHES} if LAUNCHES in one.code else set())
                state |= _statics(one)
        return links, state


class ArgumentOrder:
    """GCC evaluates a call's arguments from right to left, and NVRTC from left to right."""

    def __init__(self, kept: Iterable[Declaration], parsed: ParsedSource) -> None:
        everything = list(with_members(kept))
        self._macros = parsed.macros
        self._functions = [one for one in everything if one.role is Role.HOST_FUNCTION and one.span.function]
        self._words: dict[str, set[str]] = defaultdict(set)  # by the name of a function or a lambda
        self._updates: dict[str, set[str]] = defaultdict(set)  # of variables that outlast its call
        self._references: dict[str, set[int]] = defaultdict(set)  # the parameters that it updates for its caller
        self._lasting = {name for one in everything if one.role is Role.HOST_VARIABLE for name in one.names}
        self._members: set[str] = set()  # those that methods update
        self._methods = {min(one.names) for one in self._functions if one.member and not one.constructor}
        for function in self._functions:
            self._read(function, next((one for one in everything if function in one.members), None))

    def _read(self, function: Declaration, owner: Declaration | None) -> None:
        file, span, name = function.file, function.span, min(function.names)
        body = file.view[span.body : span.end]
        updated = _updated(body + ";".join(self._macros.bodies(words(body))))
        if owner and updated and not function.constructor:
            self._members |= updated & {name for one in owner.members for name in one.member_names()}
        lasting = _statics(function) | _outer(updated & (self._lasting | self._members), function.code)
        self._lasting |= lasting
        self._words[name] |= words(body)
        self._updates[name] |= updated & lasting
        for position, parameter in enumerate((function.declarator and function.declarator.parameters) or ()):
            by_pointer = rf"\*\s*+{parameter}\s*+(?:\)\s*+(?:\+\+|--)|[-+*/%&|^]?=(?!=))"
            if parameter in updated and (re.search(rf"&\s*+{parameter}\b", span.head) or re.search(by_pointer, body)):
                self._references[name].add(position)
        for found in _NAMED_LAMBDA.finditer(file.view, span.body or 0, span.end) if "[&" in body else ():
            text = file.view[found.end(1) : file.closing.get(found.start(2), found.end())]
            captured = _outer(_updated(text), text) & words(file.view[span.start : found.start()])
            self._lasting |= captured
            self._words[found[1]] |= words(text)
            self._updates[found[1]] |= captured

    def doubts(self) -> Iterator[tuple[Declaration, int, str]]:
        """Each function in which one argument updates a variable that another uses, with the line and the variable."""
        changing = {name for found in (self._updates, self._references) for name, some in found.items() if some}
        for function in self._functions:
            file, span = function.file, function.span
            for call in _CALL.finditer(file.view, span.body or 0, span.end):
                text = file.view[call.end() : file.closing.get(call.start(3), 0)]
                is_call = call[2] not in _NO_CALLS and call[2] not in self._macros and not call[2].isupper()
                may_conflict = is_call and "," in text and (changing or _UPDATE.search(text))
                if may_conflict and (variable := self._conflict(_arguments(file, call.start(3)))):
                    yield function, file.line_of(call.start(3)), variable
                    break

    def _conflict(self, arguments: list[str]) -> str | None:
        effects = list(map(self._effects, arguments))
        for updated, used in effects:
            for _, others in effects if updated else ():
                if others is not used and (both := updated & others):
                    return min(both)
        return None

    def _effects(self, argument: str) -> tuple[set[str], set[str]]:
        """The variables that it updates, and those that it uses. An object stands for its members."""
        text = Text("", argument)
        updated, used = _updated(argument), words(argument)
        for call in _CALL.finditer(argument):
            reached = reachable([call[2]], self._words)
            inner = {name for function in reached for name in self._updates.get(function, ())}
            hidden = self._members if call[1] or call[2] not in self._methods else set()
            updated |= inner - hidden | ({call[1]} if call[1] and inner & hidden else set())
            used |= reached & self._lasting - hidden
            for position, passed in enumerate(_arguments(text, call.start(3))):
                updated |= words(passed) if position in self._references.get(call[2], ()) else set()
        return updated, used


def _updated(code: str) -> set[str]:
    return {after or before for after, before in _UPDATE.findall(code)}


def _outer(names: set[str], code: str) -> set[str]:
    """Those of the names that the code does not declare."""
    return {name for name in names if not re.search(rf"\b(?!return|else)\w++[\s&*>]++{name}\s*+[=;,:)]", code)}


def _arguments(file: Text, opening: int) -> list[str]:
    """Without what is in braces, where the order is fixed and a lambda's body is not yet run."""
    position, end = opening + 1, file.closing.get(opening, 0) - 1
    found = [""]
    while mark := _MARK.search(file.view, position, end):
        after = file.closing.get(mark.start(), mark.end())
        found[-1] += file.view[position : mark.start() if mark[0] in ",{" else after]
        found += [""] * (mark[0] == ",")
        position = after
    found[-1] += file.view[position:end]
    return found
