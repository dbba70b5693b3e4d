"""Puts a struct's layout attributes where NVRTC heeds them. Unlike nvcc, it ignores those after the closing brace."""

import re
from collections.abc import Iterator

from launchbay.compiler.source.parsing.macros import Macros
from launchbay.compiler.source.parsing.text import Edit, Text, words

MEND = "NVRTC would ignore the attribute here. Write it right after the word struct"
_BUILT_IN = ("__attribute__", "__attribute", "__align__", "__builtin_align__")
_LAYOUT = ("packed", "__packed__", "aligned", "__aligned__", "__align__", "__builtin_align__")
_MAX_HEAD = 512
_AFTER_BODY = re.compile(r"\}\s*+(\w++)")
_PIECE = re.compile(r"\S++")
_CLASS_KEY = re.compile(
    r""".*\b(?:struct|class|union|enum)\b
        (?= \s*+ (?:\w++\s*+\([^;{}]*\)|\[\[[^;{}]*\]\])? (?:[\w\s]|::)*+ (?:<[^;{}]*>[\w\s]*+)? (?::[^;{}]*+)? \Z)""",
    re.DOTALL | re.VERBOSE,
)
_BRACKETED = re.compile(r"\[\[\s*+(?:gnu::_*+(?:packed|aligned)_*+(?:\([^\[\]]*+)?[\s,]*+)++\]\]")
_WRAPPER = re.compile(r"\s*+\w++\(\s*+(\w++|\.\.\.)[^()]*+\)\s*+(?:\1|__VA_ARGS__)\s++(\w++)")


class Attributes:
    def __init__(self, macros: Macros) -> None:
        self._names = macros.leading_to(_BUILT_IN) & {*_BUILT_IN, *macros.decorations}
        self._layout = macros.leading_to(_LAYOUT)

    def edits(self, file: Text) -> Iterator[Edit]:
        for found in _BRACKETED.finditer(file.masked):
            yield Edit(*found.span(), f"__attribute__(({' '.join(found[0][2:-2].replace('gnu::', '').split())}))")
        yield from self._moved(file, file.view, 0)
        for directive in file.directives:
            if directive.keyword == "define" and "}" in directive.rest:
                body = Text("", directive.rest.replace("#", "_"))
                yield from self._moved(body, directive.rest, directive.end - len(directive.rest))
        for start, end, _ in file.hidden:
            for found in _AFTER_BODY.finditer(file.code, start, end):
                if found[1] in self._names and self._layout & words(file.masked_line(file.line_of(found.end()))):
                    yield _refusal(file, found.start(1))

    def are_appended_by_a_macro(self, file: Text) -> bool:
        """Whether a macro puts one after its argument, from where it cannot be moved."""
        definitions = (line.rest for line in file.directives if line.keyword == "define")
        wrappers = filter(None, map(_WRAPPER.match, definitions))
        return any(found[2] in self._names and self._layout & words(found.string) for found in wrappers)

    def _moved(self, file: Text, text: str, offset: int) -> Iterator[Edit]:
        ends = {found.start() + 1 for found in _AFTER_BODY.finditer(file.view) if found[1] in self._names}
        for start, end in file.closing.items() if ends else ():
            if end in ends and (key := _CLASS_KEY.match(file.view, max(0, start - _MAX_HEAD), start)):
                for first, last in file.decorations_after(end, self._names):
                    if self._layout.isdisjoint(words(file.view[first:last])):
                        continue
                    if not _in_one_branch(file, key.end(), last):
                        yield _refusal(file, first)
                        continue
                    yield Edit(offset + key.end(), offset + key.end(), f" {' '.join(text[first:last].split())} ")
                    for piece in _PIECE.finditer(file.view, first, last):
                        yield Edit(offset + piece.start(), offset + piece.end(), " ")


def _in_one_branch(file: Text, start: int, end: int) -> bool:
    """Whether no #if can take the one place without the other."""
    depth = 0
    for directive in file.directives_within(start, end):
        depth += directive.keyword.startswith("if") - (directive.keyword == "endif")
        if depth < 0 or (not depth and directive.keyword.startswith("el")):
            return False
    return not depth


def _refusal(file: Text, position: int) -> Edit:
    line = f"\n#line {file.line_of(position)}\n"
    return Edit(position, position, f"{line}#error {MEND}.{line}")
