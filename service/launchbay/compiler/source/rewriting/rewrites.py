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
from launchbay.compiler.source.rewriting.introspection import Introspection
from launchbay.compiler.source.rewriting.pruning import Selection
from launchbay.compiler.source.rewriting.refusals import refusals

DOUBT = f"{standins.PREFIX}doubt_"
_CALLS = "|".join(sorted(standins.RENAMED_CALLS))
_LIBRARY_CALL = re.compile(rf"(?:::)?\b(?:cuda::std|thrust|cute|cutlass(?:::\w++)*?)::(?:{_CALLS})(?=\s*+\()")
_NOT_A_CALL = re.compile(rf"(?<!using std::)\b(?:{_CALLS})\b(?!\s*+\()")
_SAVED = re.compile(r'\b(push|pop)_macro\s*+\(\s*+"(\w++)"')
_MACRO_HEAD = re.compile(r"\s*+\w++(?:\([^()]*+\))?")


def rewrites(parsed: ParsedSource, pruning: Selection, used: set[str], doubtful: set[str]) -> dict[Text, list[Edit]]:
    edits: dict[Text, list[Edit]] = defaultdict(list)
    for file, edit in refusals(parsed, pruning, used):  # of two edits in one place, the first counts
        edits[file].append(edit)
    attributes = Attributes(parsed.macros)
    for file in parsed.files:
        for directive in file.directives:
            if directive.keyword == "line" or directive.keyword.isdigit():
                edits[file].append(Edit(directive.start, directive.end, ""))
            elif not pruning.keeps_launchers and directive.keyword == "define" and _makes_both(directive):
                edits[file] += _without_launchers(file, directive, parsed.macros)
        edits[file] += attributes.edits(file)
        for found in filter(pruning.is_compiled, parsed.by_file[file.name]):
            edits[file] += attributes.in_members(found)
        edits[file] += _restored_macros(file, parsed.macros, used)
        if not used.isdisjoint(standins.RENAMED_CALLS):  # in parentheses, the name is safe from the macro
            edits[file] += (Edit(*call.span(), f"({call[0]})") for call in _LIBRARY_CALL.finditer(file.masked))
    if doubtful:
        for file in parsed.files:
            compiled = [found.span for found in parsed.by_file[file.name] if pruning.is_compiled(found)]
            bounds = [offset for span in compiled for offset in (span.start, span.end)]
            edits[file] += _doubts(file, doubtful, bounds, used)
    return edits


def _makes_both(macro: Directive) -> bool:
    return LAUNCHES in macro.rest and "__global__" in macro.rest


def renamed_calls(parsed: ParsedSource, pruning: Selection, used: set[str]) -> set[str]:
    """The functions that a macro can safely send to their stand-ins: those that device code only ever calls."""
    names = used & standins.RENAMED_CALLS - parsed.kernel_names - parsed.tested
    if not names:
        return set()
    code = Introspection([one.code for one in parsed.declarations if pruning.is_compiled(one)], parsed.macros, used)
    return names - set(_NOT_A_CALL.findall(code.text)) - code.quoted_after_expansion()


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
                yield Edit(directive.start, directive.end, f"#error {standins.REFUSED}pop_macro")


def doubtful_macros(parsed: ParsedSource, standard: int) -> set[str]:
    """The tested macros whose values come, or may come, from a header that is not read."""
    exact = re.compile(libraries.standard_macros(parsed.unsent, standard))
    # A host library's are known only by how they begin, as a program's own macros often do.
    likely = re.compile("|".join(filter(None, map(libraries.host_macros, parsed.unsent))))
    candidates = (parsed.tested | parsed.macros.mentioned) - parsed.defines.keys() - standins.SUPPLIED
    unknown = [*filter(exact.fullmatch, candidates), *filter(likely.fullmatch, candidates - parsed.macros.words.keys())]
    asked = (include.name for include in parsed.includes if include.test and include.sent is None)
    if parsed.computes_tests or any(name.startswith(libraries.SYSTEM_FOLDERS) for name in asked):
        unknown.append("__has_include")
    return parsed.macros.leading_to(unknown) & parsed.tested


def _doubts(file: Text, doubtful: set[str], bounds: list[int], used: set[str]) -> Iterator[Edit]:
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
