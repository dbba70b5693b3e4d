"""Device code has no dynamic initialization, so a host variable that needs it is rewritten to be made by a function.

The declaration itself becomes that function's first statement, and its name a reference to what was made.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from launchbay.compiler.mangling import PREFIX
from launchbay.compiler.source.parsing import syntax
from launchbay.compiler.source.parsing.declarations import Declaration
from launchbay.compiler.source.parsing.text import Edit

NEEDS_INITIALIZER = "dynamic initialization is not supported"
_STATIC = re.compile(r"\bstatic\b")
_LINKAGE = re.compile(r"\b(?:static|inline|extern)\b")
_END_OR_BRACKET = re.compile(r"[;({\[]")


class Initializer(NamedTuple):
    edits: list[Edit]
    call: str = ""  # to be made before the entry's


def initializer(declaration: Declaration, line: int) -> Initializer | None:
    """For the variable on this line, which is the declaration or a static one within it. None if it is not plain."""
    file, span = declaration.file, declaration.span
    if declaration.span.function:
        found = [each for each in _statics(declaration) if file.line_of(each[0]) <= line <= file.line_of(each[1])]
        edits = [edit for start, end in found for edit in _local(declaration, start, end)]
        return Initializer(edits) if edits else None
    if len(declaration.variables) != 1 or declaration.instances_from is not None or "[" in span.head.partition("=")[0]:
        return None
    (name,) = declaration.variables
    make, room, start = (f"{PREFIX}{part}_{name}" for part in ("make", "room", "start"))
    before_value = span.start + len(re.split("[=({]", span.head)[0])
    edits = [Edit(*word.span(), "") for word in _LINKAGE.finditer(file.view, span.start, before_value)]
    after = (
        f" return {name}; }} ::__launchbay::Room<decltype({make}())> {room}; "
        f"decltype({make}())& {name} = {room}.value; void {start}() {{ new (&{name}) auto({make}()); }}"
    )
    edits += [Edit(span.start, span.start, f"auto {make}() {{ "), Edit(span.end - 1, span.end, f";{after}")]
    return Initializer(edits, f"::{declaration.qualified(start)}();")


def _statics(function: Declaration) -> Iterator[tuple[int, int]]:
    """Where each statement that starts with `static` begins, and where its semicolon is."""
    file = function.file
    for word in _STATIC.finditer(file.view, function.span.body or 0, function.span.end):
        position = word.end()
        while (mark := _END_OR_BRACKET.search(file.view, position, function.span.end)) and mark[0] != ";":
            position = file.closing.get(mark.start(), mark.end())
        if mark:
            yield word.start(), mark.start()


def _local(function: Declaration, start: int, end: int) -> list[Edit]:
    text = function.file.view[start : end + 1]
    head = re.split("[=({;]", text)[0]
    parsed = syntax.parse(text)
    if parsed is None or len(parsed.declarators) != 1 or re.search(r"[\[&]|\bconstexpr\b", head):
        return []
    name = parsed.declarators[0].name
    make, made = f"{PREFIX}make_{name}", f"{PREFIX}made_{name}"
    after = (
        f"; return {name}; }}; static decltype({make}())* {made}; if (!{made}) {made} = new auto({make}()); "
        f"auto& {name} = *{made};"
    )
    return [Edit(start, start + len("static"), f"auto {make} = [&] {{"), Edit(end, end + 1, after)]
