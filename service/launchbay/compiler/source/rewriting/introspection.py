"""Finds where device code asks about its own text or types. A missing function is no error there, but a "no"."""

import re
from collections.abc import Container, Iterator
from functools import cached_property

from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.macros import QUOTES, Macros
from launchbay.compiler.source.parsing.text import Text, words

_TRAIT = re.compile(r"_*(is|has)_\w*(struct|convert|assign|abstract|invoc|trivial|pod)\w*|declval|void_t|requires")
_CALLED = re.compile(r"\b(\w++)\s*+(?:<[^<>;]{0,200}+>\s*+)?(?=[({])")
_OPERATOR = re.compile(r"\boperator\s*+([^\w\s])")
_TYPE_PARAMETER = re.compile(r"\b(?:class|typename)\s++(\w++)\s*+[,>=]")


class Introspection:
    def __init__(self, declarations: list[str], macros: Macros, used: set[str]) -> None:
        self.text = "\n".join([*declarations, *macros.bodies(used)])
        self._macros = macros
        self._used = used

    def may_ask_about(self, found: Declaration) -> bool:
        """Whether the answer to a decltype, sizeof or trait may depend on a host function or a static member."""
        if found.role is not Role.HOST_FUNCTION:
            return found.member and not found.names.isdisjoint(words(" ".join(self._operands({"decltype"}))))
        if found.member and found.runs_unnamed and "friend" not in found.specifiers and self._asks_about_classes:
            return True
        if (symbol := _OPERATOR.search(found.span.head)) and "stream" not in found.span.head:
            return any(symbol[1] in operand for operand in self._operands({"decltype", "requires"}))
        return not found.names.isdisjoint(self._calls)

    def quoted_after_expansion(self) -> set[str]:
        """The words that a macro may expand, and then pass to another that makes a string of them."""
        quoting = self._macros.leading_to([QUOTES]) & self._used - {QUOTES}
        passing = {name for name in quoting if self._macros.words[name] & quoting}
        return self._macros.reached_from(words(" ".join(self._operands(passing)))) if passing else set()

    @cached_property
    def _calls(self) -> set[str]:
        """The names that may be called without being evaluated."""
        if "requires" in self._used:
            return words(self.text)
        by_macros = self._operands(self._macros.leading_to(["decltype"]) - {"decltype"})
        direct = self._operands({"decltype", "sizeof", "noexcept"})
        return words(" ".join(by_macros)) | set(_CALLED.findall(" ".join(direct)))

    @cached_property
    def _asks_about_classes(self) -> bool:
        return any(map(_TRAIT.fullmatch, self._used)) or not self._calls.isdisjoint(_TYPE_PARAMETER.findall(self.text))

    @cached_property
    def _code(self) -> Text:
        return Text("", self.text.replace("#", " "))

    def _operands(self, names: Container[str]) -> Iterator[str]:
        end = 0
        for use in _CALLED.finditer(self._code.view):
            if use[1] in names and use.end() >= end:
                end = self._code.closing.get(use.end(), use.end())
                yield self._code.view[use.end() : end]
