"""One file's text, with views of it that keep every offset, and edits that keep every line number."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from launchbay.compiler import diagnostics

WORD = re.compile(r"\w+")
_COMMENT_OR_LITERAL = re.compile(
    r"""(?=[/"'R\d])(?:
        (?P<comment> //(?:\\\n|[^\n])*+ | /\*.*?(?:\*/|\Z) )
      | (?:(?<!\w)|(?<=[LuU8])) R"(?P<fence>[^\s()\\]{0,16})\( .*? (?:\)(?P=fence)"|\Z)
      | "(?:\\.|[^"\\\n])*+"?
      | (?<![\w.]) \d[\w.]*+ (?:'\w[\w.]*+)++
      | '(?:\\.|[^'\\\n])*+'? )""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(r"^[^\S\n]*+(?:#|%:)[^\S\n]*+(\w*)((?:\\\n|[^\n])*+)", re.MULTILINE)
_NAMESPACE = re.compile(r"\bnamespace\b[\w\s:]{0,256}+\{")
_WORD_OR_CALL = re.compile(r"\s*+(\w++)\s*+(\()?")
_BRACKET = re.compile(r"[(){}\[\]]")
_OPENING = {")": "(", "]": "[", "}": "{"}
_OPENERS, _ALTERNATIVES = ("if", "ifdef", "ifndef"), ("elif", "elifdef", "elifndef", "else")
_STATEMENT_PRAGMA = re.compile(r"\s*(unroll|nounroll|omp|acc|ivdep|simd|GCC (unroll|ivdep)|nv_exec_check_disable)\b")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Directive(NamedTuple):
    start: int
    end: int
    keyword: str
    rest: str  # masked, up to `end`
    conditional: bool  # within an #if other than the file's include guard
    dead: bool  # within #if 0


class Conditional(NamedTuple):
    """From an #if or #elif to its #endif."""

    test: Directive
    end: int


class Hidden(NamedTuple):
    """A branch that is left out of the view, because it opens or closes the same brackets as the first one."""

    start: int
    end: int
    group_start: int


@dataclass
class _Branch:
    start: int
    dead: bool
    end: int = 0
    braces: int = 0
    parentheses: int = 0


@dataclass
class _Group:
    branches: list[_Branch]
    tests: list[Directive] = field(default_factory=list)


def normalise(name: str, text: str) -> str:
    """The text with what editors and operating systems add taken away."""
    text = text.lstrip("\ufeff").rstrip("\0\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if (position := text.find("\0")) >= 0:
        cause = "looks like UTF-16 or UTF-32" if text.count("\0") * 4 > len(text) else "has a NUL character"
        message = f"the text {cause}. Save the file as UTF-8 text and send it again."
        raise diagnostics.failure([diagnostics.error(message, name, text.count("\n", 0, position) + 1)])
    return re.sub(r"\\[ \t]++\n", "\\\\\n", text)


def words(text: str) -> set[str]:
    return set(WORD.findall(text))


class Text:
    """`masked` is `raw` without comments and literals, and `code` is that without directives and #if 0 blocks.

    `view` is `code` with brackets that match. It has all the branches of each #if, except for the `hidden` ones.
    """

    def __init__(self, name: str, raw: str) -> None:
        self.name = name
        self.raw = raw
        self.masked = _COMMENT_OR_LITERAL.sub(_mask, raw)
        self.directives: list[Directive] = []
        self.conditionals: list[Conditional] = []
        self.hidden: list[Hidden] = []
        self._dead: list[tuple[int, int]] = []
        self._read_directives()
        self.hidden = _outermost(self.hidden)
        self._directive_starts = [directive.start for directive in self.directives]
        spans = [(directive.start, directive.end) for directive in self.directives]
        self.code = _without(self.masked, spans + self._dead).replace("\\\n", " \n")
        self._make_view([])
        if early_ends := self._reveal_namespace_ends():
            self._make_view(early_ends)

    def _make_view(self, blanks: list[tuple[int, int]]) -> None:
        self.view = _without(self.code, [(branch.start, branch.end) for branch in self.hidden] + blanks)
        self.closing = _match_brackets(self.view)

    def _reveal_namespace_ends(self) -> list[tuple[int, int]]:
        """Where an #if and its #else both close a namespace, shows both. Returns the braces of the first."""
        if not self.hidden:
            return []
        ends = sorted(self.closing.get(found.end() - 1, 0) for found in _NAMESPACE.finditer(self.view))
        alternatives = Counter(branch.group_start for branch in self.hidden)
        braces, hidden = [], []
        for branch in self.hidden:
            start, end, first = branch
            closed = ends[bisect_right(ends, first) : bisect_right(ends, start)] if alternatives[first] == 1 else []
            if closed and self._surplus("}{", first, start) == self._surplus("}{", start, end) == len(closed):
                braces += [(after - 1, after) for after in closed]
            else:
                hidden.append(branch)
        self.hidden = hidden
        return braces

    @cached_property
    def _newlines(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.raw)]

    def line_of(self, offset: int) -> int:
        return bisect_left(self._newlines, offset) + 1

    def masked_line(self, number: int) -> str:
        ends = self._newlines
        if not 1 <= number <= len(ends) + 1:
            return ""
        return self.masked[
            ends[number - 2] + 1 if number > 1 else 0 : ends[number - 1] if number <= len(ends) else None
        ]

    def directives_within(self, start: int, end: int) -> list[Directive]:
        return self.directives[bisect_left(self._directive_starts, start) : bisect_left(self._directive_starts, end)]

    def hidden_within(self, start: int, end: int) -> list[Hidden]:
        return self.hidden[bisect_left(self.hidden, (start,)) : bisect_left(self.hidden, (end,))]

    def decorations_after(self, position: int, names: Container[str]) -> Iterator[tuple[int, int]]:
        """The start and end of each of the names that stand in a row from here, with its arguments."""
        while (word := _WORD_OR_CALL.match(self.view, position)) and word[1] in names:
            position = self.closing.get(word.start(2), word.end(1))
            yield word.start(1), position

    def literals(self) -> Iterator[tuple[int, int]]:
        """The start and end of each string or character literal, with its prefix."""
        for found in _COMMENT_OR_LITERAL.finditer(self.raw):
            if not found["comment"]:
                before = self.raw[max(0, found.start() - 2) : found.start()]
                yield found.start() - (2 if before == "u8" else before.endswith(("u", "U", "L"))), found.end()

    def erase(self, start: int, end: int) -> Iterator[Edit]:
        """Edits that remove code but spare its directives, which have an effect on what follows."""
        for directive in self.directives_within(start, end):
            if directive.keyword != "pragma" or not _STATEMENT_PRAGMA.match(directive.rest):
                yield Edit(start, directive.start, " ")
                start = directive.end
        yield Edit(start, end, " ")

    def edited(self, edits: Iterable[Edit]) -> str:
        """An edit within another has no effect. One of a single line keeps the line breaks that it replaces."""
        pieces = []
        position = 0
        for start, end, text in sorted(edits, key=lambda edit: (edit.start, edit.start != edit.end, -edit.end)):
            if start >= position:
                breaks = 0 if "\n" in text else self.raw.count("\n", start, end)
                pieces += [self.raw[position:start], text, "\n" * breaks]
                position = end
        return "".join(pieces) + self.raw[position:] + "\n"

    def _read_directives(self) -> None:
        matches = list(_DIRECTIVE.finditer(self.masked))
        outside = 2 if _starts_with_guard(matches) else 1
        stack = [_Group([_Branch(0, dead=False)])]
        position = 0
        for match in matches:
            start, end = match.span()
            keyword, rest = match[1], match[2].replace("\\\n", "  ")
            branch = stack[-1].branches[-1]
            branch.braces += self._surplus("{}", position, start)
            branch.parentheses += self._surplus("()", position, start)
            position = end
            directive = Directive(start, end, keyword, rest, len(stack) > outside, branch.dead)
            self.directives.append(directive)
            never = keyword in ("if", "elif") and rest.strip() in ("0", "false")
            if keyword in _OPENERS:
                stack.append(_Group([_Branch(end, branch.dead or never)], [directive]))
            elif len(stack) > 1 and keyword in (*_ALTERNATIVES, "endif"):
                branch.end = start
                if len(stack) == 2:
                    outside = 1
                if keyword == "endif":
                    self._close(stack.pop(), stack[-1].branches[-1])
                else:
                    stack[-1].branches.append(_Branch(end, stack[-2].branches[-1].dead or never))
                    stack[-1].tests.append(directive)

    def _surplus(self, pair: str, start: int, end: int) -> int:
        return self.masked.count(pair[0], start, end) - self.masked.count(pair[1], start, end)

    def _close(self, group: _Group, outer: _Branch) -> None:
        self._dead += [(branch.start, branch.end) for branch in group.branches if branch.dead]
        live = [branch for branch in group.branches if not branch.dead]
        if live:
            self.conditionals += [Conditional(test, group.branches[-1].end) for test in group.tests]
        if any(branch.braces or branch.parentheses for branch in live):
            outer.braces += live[0].braces
            outer.parentheses += live[0].parentheses
            self.hidden += [Hidden(branch.start, branch.end, live[0].start) for branch in live[1:]]


def _mask(match: re.Match[str]) -> str:
    length = match.end() - match.start()
    return " " * length if match["comment"] else '"' + " " * (length - 2) + '"' * (length > 1)


def _starts_with_guard(directives: list[re.Match[str]]) -> bool:
    if len(directives) < 3 or (directives[0][1], directives[1][1]) != ("ifndef", "define"):
        return False
    return directives[0][2].split() == directives[1][2].split()[:1]


def _outermost(branches: list[Hidden]) -> list[Hidden]:
    found: list[Hidden] = []
    for branch in sorted(branches):
        if not found or branch.start >= found[-1].end:
            found.append(branch)
    return found


def _without(text: str, spans: list[tuple[int, int]]) -> str:
    pieces = []
    position = 0
    for start, end in sorted(spans):
        if end > position:
            start = max(start, position)
            pieces += [text[position:start], " " * (end - start)]
            position = end
    return "".join(pieces) + text[position:]


def _match_brackets(view: str) -> dict[int, int]:
    """The offset just past the partner of each opening bracket that has one. Braces outrank the other kinds."""
    closing = {}
    stack: list[int] = []
    for match in _BRACKET.finditer(view):
        mark = match[0]
        if mark not in _OPENING:
            stack.append(match.start())
            continue
        while mark == "}" and stack and view[stack[-1]] != "{":
            stack.pop()
        if stack and view[stack[-1]] == _OPENING[mark]:
            closing[stack.pop()] = match.end()
    return closing
