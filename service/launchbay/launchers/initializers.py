"""Device code has no dynamic initialization, so a host variable that needs it is rewritten to be made by a function.

Its name becomes a reference to what was made. A declaration with `=` becomes that function's first statement. Any other
becomes a typedef, and its constructor runs in zeroed memory where the variable stays, as it does on a host.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from launchbay.compiler.mangling import PREFIX
from launchbay.compiler.source.parsing import syntax
from launchbay.compiler.source.parsing.declarations import Declaration
from launchbay.compiler.source.parsing.text import Edit, Text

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
    if declaration.member or (declaration.declarator and declaration.declarator.qualified):
        return None
    if len(declaration.variables) != 1 or declaration.instances_from is not None or "[" in span.head.partition("=")[0]:
        return None
    (name,) = declaration.variables
    make, made, room, start = (f"{PREFIX}{part}_{name}" for part in ("make", "made", "room", "start"))
    before_value = span.start + len(re.split("[=({]", span.head)[0])
    edits = [Edit(*word.span(), "") for word in _LINKAGE.finditer(file.view, span.start, before_value)]
    kind = f"{PREFIX}type_{name}"
    place = f"::__launchbay::Room<{kind}> {room}; {kind}& {name} = {room}.value; bool {made}; "
    place += f"void {start}() {{ if (!{made}) {made} = new ((void*)&{name})"  # unless an earlier step has
    if named := _name_before_arguments(file, name, span.start, before_value):
        edits += [Edit(span.start, span.start, "typedef "), Edit(*named.span(), f"{kind}; {place} {kind}")]
        edits.append(Edit(span.end - 1, span.end, "; }"))
    else:
        after = f"; return {name}; }} typedef decltype({make}()) {kind}; {place} auto({make}()); }}"
        edits += [Edit(span.start, span.start, f"auto {make}() {{ "), Edit(span.end - 1, span.end, after)]
    return Initializer(edits, f"::{declaration.qualified(start)}();")


def _name_before_arguments(file: Text, name: str, start: int, end: int) -> re.Match[str] | None:
    """The variable's name, unless an `=` follows it at `end`."""
    return None if file.view[end] == "=" else re.compile(rf"\b{name}(?=\s*+$)").search(file.view, start, end)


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
    if named := _name_before_arguments(function.file, name, start, start + len(head)):
        kind = f"{PREFIX}type_{name}"
        before = f"{kind}; static {kind}* {made}; if (!{made}) {made} = new (::__launchbay::zeroed(sizeof({kind})))"
        edits = [Edit(start, start + len("static"), "typedef"), Edit(*named.span(), f"{before} {kind}")]
        return [*edits, Edit(end, end + 1, f"; auto& {name} = *{made};")]
    after = (
        f"; return {name}; }}; static decltype({make}())* {made}; if (!{made}) {made} = new auto({make}()); "
        f"auto& {name} = *{made};"
    )
    return [Edit(start, start + len("static"), f"auto {make} = [&] {{"), Edit(end, end + 1, after)]
