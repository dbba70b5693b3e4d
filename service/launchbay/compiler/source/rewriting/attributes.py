"""Makes a struct's layout attributes mean what they do to nvcc. NVRTC ignores those after the closing brace."""

import re
from collections.abc import Iterator

from launchbay.compiler.source.headers.standins import PREFIX
from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.macros import Macros
from launchbay.compiler.source.parsing.text import WORD, Edit, Text, words

MEND = "NVRTC would ignore the attribute here. Write it right after the word struct"
_BUILT_IN = ("__attribute__", "__attribute", "__align__", "__builtin_align__")
LAYOUT = ("packed", "__packed__", "aligned", "__aligned__", "__align__", "__builtin_align__")
_PACKED = ("packed", "__packed__")
_MAX_HEAD = 512
_CLASS_HEAD = re.compile(r"\b(?:struct|class|union)\b")
_NO_ALIGNAS = re.compile(r"aligned_*\s*\)|\)\s*,|,\s*_*aligned")
_NO_FIELDS = {"typedef", "using", "friend", "struct", "class", "union", "enum", "mutable", "static", "template"}
_MEMBER_END = re.compile(r"[;{]|(?<!:):(?!:)")
_FIELD = re.compile(r"\s*+((?:[\w\s]|::|<[^;()]*>)+?)\s\w++\s*+(?:\[[^;]*\]\s*+)?(?:,[\w\s,]++)?;")
_AFTER_BODY = re.compile(r"\}\s*+(\w++)")
_PIECE = re.compile(r"\S++")
_CLASS_KEY = re.compile(
    r""".*\b(?:struct|class|union|enum)\b
        (?= \s*+ (?:\w++\s*+\([^;{}]*\)|\[\[[^;{}]*\]\])? (?:[\w\s]|::)*+ (?:<[^;{}]*>[\w\s]*+)? (?::[^;{}]*+)? \Z)""",
    re.DOTALL | re.VERBOSE,
)
BRACKETED = re.compile(r"\[\[\s*+(?:gnu::_*+(?:packed|aligned)_*+(?:\([^\[\]]*+)?[\s,]*+)++\]\]")
_WRAPPER = re.compile(r"\s*+\w++\(\s*+(\w++|\.\.\.)[^()]*+\)\s*+(?:\1|__VA_ARGS__)\s++(\w++)")


class Attributes:
    def __init__(self, macros: Macros) -> None:
        self._names = macros.leading_to(_BUILT_IN) & {*_BUILT_IN, *macros.decorations}
        self._layout = macros.leading_to(LAYOUT)
        self._packed = macros.leading_to(_PACKED)

    def edits(self, file: Text) -> Iterator[Edit]:
        for found in BRACKETED.finditer(file.masked):
            yield Edit(*found.span(), f"__attribute__(({' '.join(found[0][2:-2].replace('gnu::', '').split())}))")
        yield from self._moved(file, file.view, 0)
        yield from self._in_heads(file, file.view, 0)
        for directive in file.directives:
            if directive.keyword == "define" and "{" in directive.rest:
                body = Text("", directive.rest.replace("#", "_"))
                yield from self._in_heads(body, directive.rest, directive.end - len(directive.rest))
                yield from self._moved(body, directive.rest, directive.end - len(directive.rest))
        for start, end, _ in file.hidden:
            for found in _AFTER_BODY.finditer(file.code, start, end):
                if found[1] in self._names and self._layout & words(file.masked_line(file.line_of(found.end()))):
                    yield _refusal(file, found.start(1))

    def in_members(self, owner: Declaration) -> Iterator[Edit]:
        """See layout.h."""
        if not owner.members or self._layout.isdisjoint(words(owner.code)):
            return
        for member in owner.members:
            file, (start, end, *_) = member.file, member.span
            if member.role is not Role.OPAQUE or member.span.body or member.specifiers & _NO_FIELDS:
                yield from self.in_members(member)
            elif "," not in member.span.head and self._packed.isdisjoint(member.specifiers | owner.specifiers):
                starts = (word.start() for word in WORD.finditer(file.view, start, end))
                for first, last in sorted({one for at in starts for one in file.decorations_after(at, self._names)}):
                    if not self._layout.isdisjoint(words(file.view[first:last])):
                        yield from (Edit(start, start, self._spelt(file.view[first:last])), Edit(first, last, " "))

    def _in_heads(self, file: Text, text: str, offset: int) -> Iterator[Edit]:
        for key in _CLASS_HEAD.finditer(file.view):
            for first, last in file.decorations_after(key.end(), self._names):
                if "\n" not in text[first:last] and not self._layout.isdisjoint(words(file.view[first:last])):
                    yield Edit(offset + first, offset + last, self._spelt(text[first:last]))
            start = file.view.find("{", key.end(), key.end() + _MAX_HEAD)
            if (end := file.closing.get(start)) and ";" not in (head := file.view[key.end() : start]):
                after = max((last for _, last in file.decorations_after(end, self._names)), default=end)
                in_attribute = self._names & words(around := head + file.view[end:after]) or "[[" in head
                is_parameter = ">" in head.partition("<")[0]
                if in_attribute and not is_parameter and self._packed & words(around):
                    yield from self._in_packed(file, start, end, offset)

    def _in_packed(self, file: Text, position: int, end: int, offset: int) -> Iterator[Edit]:
        """Gives each data member of a packed struct the alignment that nvcc does. See layout.h."""
        while mark := _MEMBER_END.search(file.view, position + 1, end):
            field = _FIELD.fullmatch(file.view, max(position + 1, mark.end() - _MAX_HEAD), mark.end())
            if field and words(field[0]).isdisjoint(_NO_FIELDS | self._layout):
                at = offset + field.start(1)
                yield Edit(at, at, f"alignas({PREFIX}packed<{' '.join(field[1].split())}>::value) ")
            position = file.closing.get(mark.start(), mark.end()) - 1

    def _spelt(self, attribute: str) -> str:
        """On one line, and as alignas where that says the same."""
        text = " ".join(attribute.split())
        return f" {text} " if self._packed & words(text) or _NO_ALIGNAS.search(text) else f" {PREFIX}alignas({text}) "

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
                    yield Edit(offset + key.end(), offset + key.end(), self._spelt(text[first:last]))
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
