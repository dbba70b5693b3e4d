"""Makes errors of the constructs that NVRTC takes differently from nvcc. An error counts only where it is compiled."""

import re
from collections.abc import Iterator

from launchbay.compiler.source.headers.standins import PAIRS, PREFIX, REFUSED
from launchbay.compiler.source.parsing.declarations import Declaration
from launchbay.compiler.source.parsing.macros import Macros
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import Edit, Text, words
from launchbay.compiler.source.rewriting.attributes import BRACKETED
from launchbay.compiler.source.rewriting.pruning import Selection

_ERROR = f"({REFUSED}attribute)"
# A word that the file must have, a pattern, and what takes its place. `attributes` mends a plain [[gnu::packed]].
_REPLACEMENTS = (
    ("no_unique_address", r"__has_cpp_attribute\s*+\(\s*+_*no_unique_address_*\s*+\)", "1"),
    ("no_unique_address", r"\b_*no_unique_address_*\b", f"]] alignas{_ERROR} [["),
    ("gnu", rf"(?!{BRACKETED.pattern})\[\[(?=[^]]{{0,200}}?(?:packed|aligned|vector_size))", f"alignas{_ERROR} [["),
    ("vector_size", r"__attribute_*\s*+\(\s*+\((?=[^;]{0,200}?vector_size)", f"__attribute__((aligned{_ERROR},"),
    ("__underlying_type", r"\b__underlying_type\s*+\(", f"decltype({REFUSED}enum) __underlying_type("),
    ("pop_macro", r'_Pragma\s*+\(\s*+"\s*+pop_macro(?:\\.|[^"])*+"\s*+\)', f'static_assert(0, "{REFUSED}pop_macro");'),
)
_BUILT_IN_TRAIT = re.compile(r"\b__is_trivially_(?:copyable|assignable)\b")
_UNICODE = re.compile(r"(?:u8|[uUL])R?[\"'].*[^\0-\x7f]|[^\\]*+(?:\\[^uU][^\\]*+)*+\\[uU]", re.DOTALL)
_BIT_FIELD = re.compile(r"(?<!:):\s*+(?:\(|\w++\s*+(?:[-+*;,]|__attribute))")
_ALIGNMENTS = ("__align__", "__builtin_align__", "alignas", "aligned", "__aligned__")


def refusals(parsed: ParsedSource, pruning: Selection, used: set[str]) -> Iterator[tuple[Text, Edit]]:
    for file in parsed.files:
        yield from ((file, edit) for edit in (*_in_code(file), *_in_directives(file, parsed, used)))
        for trait in () if PAIRS.isdisjoint(used) else _BUILT_IN_TRAIT.finditer(file.masked):
            yield file, Edit(*trait.span(), f"{REFUSED}pair + {trait[0]}")
    if any(_packs(file, 0, len(file.raw), parsed.macros) for file in parsed.files):
        for found in filter(pruning.is_compiled, parsed.declarations):
            yield from ((found.file, edit) for edit in _under_packing(found, parsed.macros))


def _in_code(file: Text) -> Iterator[Edit]:
    for word, pattern, replacement in _REPLACEMENTS:
        for found in re.finditer(pattern, file.raw) if word in file.raw else ():
            if not file.masked[found.start() : found.end()].isspace():
                yield Edit(*found.span(), replacement)
    for start, end in file.literals() if "\\u" in file.raw.lower() or not file.raw.isascii() else ():
        if _UNICODE.match(file.raw, start, end):
            yield Edit(start, end, f" {REFUSED}unicode ")


def _in_directives(file: Text, parsed: ParsedSource, used: set[str]) -> Iterator[Edit]:
    # NDEBUG counts from the next <assert.h> on, and a library's header may include that.
    libraries = any("/" in name for name in parsed.unsent)
    in_doubt = "assert" in used and libraries and parsed.unsent.isdisjoint(("assert.h", "cassert"))
    for directive in file.directives:
        if directive.keyword == "line" or directive.keyword.isdigit():
            if not used.isdisjoint(("__LINE__", "__FILE__", "__builtin_LINE")):
                yield Edit(directive.start, directive.end, f"#error {REFUSED}line")
        elif in_doubt and directive.keyword == "define" and directive.rest.split()[:1] == ["NDEBUG"]:
            yield Edit(directive.start, directive.end, f"#error {REFUSED}ndebug")


def _packs(file: Text, start: int, end: int, macros: Macros) -> bool:
    pragmas = (line.rest.lstrip() for line in file.directives_within(start, end) if line.keyword == "pragma")
    return macros.packs(file, start, end) or any(pragma.startswith("pack") for pragma in pragmas)


def _under_packing(found: Declaration, macros: Macros) -> Iterator[Edit]:
    """NVRTC lays out aligned members and bit fields otherwise under #pragma pack. The check fails where that holds."""
    file, (start, end, *_) = found.file, found.span
    body = file.code[found.span.body or end : end]
    if _BIT_FIELD.search(body) or not macros.reached_from(words(body)).isdisjoint(_ALIGNMENTS):
        probe = f"{PREFIX}packing_{len(file.raw)}_{start}"
        unpacked = "false" if _packs(file, start, end, macros) else f"sizeof({probe}) == 128"
        check = f'struct {probe} {{ __align__(128) char c; }}; static_assert({unpacked}, "{REFUSED}pack");'
        yield Edit(start, start, check)
