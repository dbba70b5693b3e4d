"""The edits to a program's text that are not about whole declarations or #include lines."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator

from launchbay.compiler.source.headers import libraries, standins
from launchbay.compiler.source.parsing.macros import LAUNCHES, Macros
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.spans import SpanFinder
from launchbay.compiler.source.parsing.text import WORD, Directive, Edit, Text, words
from launchbay.compiler.source.rewriting.attributes import Attributes
from launchbay.compiler.source.rewriting.pruning import Selection

DOUBT = f"{standins.PREFIX}doubt_"
_SYSTEM_MACRO = re.compile(rf"\b(?:{'|'.join(standins.SYSTEM_MACROS)})\b")
_CALL = re.compile(rf"(?<!cuda::std::)(?<!thrust::)\b(?:{'|'.join(sorted(standins.RENAMED_CALLS))})(?=\s*+\()")
_SAVED = re.compile(r'\b(push|pop)_macro\s*+\(\s*+"(\w++)"')
_MACRO_HEAD = re.compile(r"\s*+\w++(?:\([^()]*+\))?")


def rewrites(parsed: ParsedSource, pruning: Selection, used: set[str]) -> dict[Text, list[Edit]]:
    edits: dict[Text, list[Edit]] = defaultdict(list)
    attributes = Attributes(parsed.macros)
    renamed = used - parsed.macros.words.keys() - parsed.kernel_names
    for file in parsed.files:
        for directive in file.directives:
            if directive.keyword == "line" or directive.keyword.isdigit():
                edits[file].append(Edit(directive.start, directive.end, ""))
            elif not pruning.keeps_launchers and directive.keyword == "define" and _makes_both(directive):
                edits[file] += _without_launchers(file, directive, parsed.macros)
        edits[file] += attributes.edits(file)
        edits[file] += _restored_macros(file, parsed.macros, used)
        for pattern, names in ((_SYSTEM_MACRO, standins.SYSTEM_MACROS), (_CALL, standins.RENAMED_CALLS)):
            if not renamed.isdisjoint(names):
                matches = (match for match in pattern.finditer(file.masked) if match[0] in renamed)
                edits[file] += (Edit(*match.span(), standins.PREFIX + match[0]) for match in matches)
    if doubtful := _doubtful_macros(parsed):
        for file in parsed.files:
            compiled = [found.span for found in parsed.by_file[file.name] if pruning.is_compiled(found)]
            bounds = [offset for span in compiled for offset in (span.start, span.end)]
            edits[file] += _refusals(file, doubtful, bounds, used)
    return edits


def _makes_both(macro: Directive) -> bool:
    return LAUNCHES in macro.rest and "__global__" in macro.rest


def _without_launchers(file: Text, directive: Directive, macros: Macros) -> Iterator[Edit]:
    """Removes the host functions from a macro that makes both kernels and the functions that launch them."""
    head = _MACRO_HEAD.match(directive.rest)
    body = Text("", directive.rest.replace("#", "_"))
    offset = directive.end - len(directive.rest)
    for span in SpanFinder(body, macros).spans(head.end() if head else 0, len(body.view)):
        text = body.view[span.start : span.end]
        if span.function and LAUNCHES in text and "__global__" not in text:
            start, end = offset + span.start, offset + span.end
            yield Edit(start, end, " \\\n" * file.raw.count("\n", start, end) + " ")


def _restored_macros(file: Text, macros: Macros, used: set[str]) -> Iterator[Edit]:
    """NVRTC ignores pop_macro. Where a macro's only definition follows its push_macro, #undef does the same."""
    pushed: set[str] = set()
    local: set[str] = set()
    for directive in file.directives:
        if directive.keyword == "define":
            local |= pushed & set(WORD.findall(directive.rest)[:1])
        elif directive.keyword == "pragma" and (found := _SAVED.search(file.raw, directive.start, directive.end)):
            name = found[2]
            if found[1] == "push":
                pushed.add(name)
            elif name in local and macros.is_defined_once(name):
                yield Edit(directive.start, directive.end, f"#undef {name}")
            elif name in macros and name in used:
                message = f"NVRTC ignores pop_macro. Use #undef {name} and define it again."
                yield Edit(directive.start, directive.end, f"#error {message}")


def _doubtful_macros(parsed: ParsedSource) -> set[str]:
    """The tested macros whose values come, or may come, from a header that is not read."""
    patterns = {libraries.host_macros(name) for name in parsed.unsent}
    theirs = re.compile("|".join(filter(None, (libraries.STANDARD_MACROS, *patterns))))
    candidates = (parsed.tested | parsed.macros.mentioned) - parsed.macros.words.keys()
    unknown = [word for word in candidates if theirs.fullmatch(word) and not standins.is_torch_macro(word)]
    return parsed.macros.leading_to(unknown) & parsed.tested


def _refusals(file: Text, doubtful: set[str], bounds: list[int], used: set[str]) -> Iterator[Edit]:
    """Makes an error of each #if that tests a doubtful macro and bears on device code.

    `bounds` has the start and end of each compiled declaration, in order.
    """
    directives = [directive.start for directive in file.directives if _bears_on_code(directive, used)]
    for test, end in file.conditionals:
        if names := words(test.rest) & doubtful:
            before = bisect_right(bounds, test.start)
            has_code = before % 2 or before != bisect_right(bounds, end)
            if has_code or bisect_right(directives, test.start) != bisect_right(directives, end):
                keyword = "if" if test.keyword.startswith("if") else "elif"
                yield Edit(test.start, test.end, f"#{keyword} {DOUBT}{min(names)}()")


def _bears_on_code(directive: Directive, used: set[str]) -> bool:
    if directive.keyword in ("define", "undef"):
        name = WORD.search(directive.rest)
        return name is not None and name[0] in used
    return (directive.keyword == "include" and '"' in directive.rest) or "pack" in directive.rest
