"""Writes out what NVRTC is given for a program: its device code, on the same lines, after a prelude."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from launchbay.compiler.source import libraries, standins
from launchbay.compiler.source.macros import LAUNCHES
from launchbay.compiler.source.outline import Outliner
from launchbay.compiler.source.program import Include, Program
from launchbay.compiler.source.pruning import Pruning
from launchbay.compiler.source.text import Directive, Edit, Text, words

TYPE_PROBE = f"{standins.PREFIX}type"  # the symbol of an instance of this template spells out a type
DOUBT = f"{standins.PREFIX}doubt_"
PRELUDE = "launchbay/prelude.h"
_SENT = "launchbay/sent/"
_STD_NAME = re.compile(r"(?<!cuda::)\bstd\s*+::\s*+(\w++)")
_USING_STD = re.compile(r"\busing\s++namespace\s++std\b")
_DEFINED_NAME = re.compile(r"\w+")
_NEEDS_RUNTIME = re.compile(r"(?!__CUDA_ARCH__|__CUDACC__).*?(?i:cuda)|tex|surf|CU")
_SYSTEM_MACRO = re.compile(rf"\b(?:{'|'.join(standins.SYSTEM_MACROS)})\b")
_CALL = re.compile(rf"(?<!cuda::std::)(?<!thrust::)\b(?:{'|'.join(sorted(standins.RENAMED_CALLS))})(?=\s*+\()")


class Unit(NamedTuple):
    leading: list[str]  # toolkit headers that come before everything else, and so can be precompiled
    source: str
    headers: dict[str, str]
    flags: list[str]


class Translation:
    """Starts lean, with only the headers and built-ins that the device code seems to use."""

    def __init__(self, program: Program, pruning: Pruning) -> None:
        self._program = program
        self._pruning = pruning
        self._lean = True
        self._missed: set[str] = set()
        self._used = pruning.words | program.tested
        self._own_macros = set(program.macros.words)
        self._external = [include for include in program.includes if include.sent is None and not include.test]
        named = program.tested | (self._own_macros - program.defines.keys())
        self._movable = not program.computes_includes and not any(map(libraries.CONFIGURATION.fullmatch, named))

    def widen(self, undefined: set[str]) -> bool:
        """Supplies more after a failed compile. False if there is nothing more that could help."""
        before = self._supplies()
        self._missed |= {name for name in undefined if standins.has(name) or _NEEDS_RUNTIME.match(name)}
        self._used |= self._missed
        self._lean = False
        return self._supplies() != before

    def _supplies(self) -> object:
        leading: list[str] = []
        replacements = [self._replacement(include, leading) for include in self._external]
        return replacements, self._prelude(leading), leading, any(map(_NEEDS_RUNTIME.match, self._used))

    def unit(self) -> Unit:
        program = self._program
        edits: dict[Text, list[Edit]] = {file: list(self._file_edits(file)) for file in program.files}
        for declaration in program.declarations:
            edits[declaration.file] += self._pruning.edits(declaration)
        leading: list[str] = []
        for include in program.includes:
            if (text := self._replacement(include, leading)) is not None:
                edits[include.file].append(Edit(include.start, include.end, text))
        for file, edit in self._doubts():
            edits[file].append(edit)
        texts = {file: f'#line 1 "{file.name}"\n{file.edited(edits[file])}' for file in program.files}

        prelude, flags = self._prelude(leading)
        uses_toolkit = bool(leading) or program.computes_includes or any(map(self._is_wanted, self._external))
        own_integers = bool({"int64_t", "uint64_t"} & self._pruning.declared)
        headers = dict(standins.headers(for_toolkit=uses_toolkit, own_integers=own_integers))
        headers |= {PRELUDE: prelude} | {_SENT + name: texts[file] for name, file in program.headers.items()}
        if program.computes_includes:
            headers |= {name: f'#include "{_SENT}{name}"\n' for name in program.headers}
        if not uses_toolkit and not any(map(_NEEDS_RUNTIME.match, self._used)):
            flags.append("--minimal")
        source = f"#include <{PRELUDE}>\n{texts[program.main]}"
        return Unit(list(dict.fromkeys(leading)), source, headers, flags)

    def _prelude(self, leading: list[str]) -> tuple[str, list[str]]:
        """Also adds to `leading`."""
        program, declared = self._program, self._pruning.declared
        used = self._used
        foreign = used - declared - self._own_macros
        included = {include.name for include in self._external if self._is_wanted(include)}
        for header, pattern in libraries.IMPLIED.items():
            if header not in included and self._implies(header, pattern, foreign):
                leading.append(header)

        lines = standins.definitions(used, declared - self._missed, self._own_macros - self._missed)
        if "std" in used:
            qualified = {name for file in program.files for name in _STD_NAME.findall(file.masked)} & used
            opened = any(_USING_STD.search(file.masked) for file in program.files)
            headers, std_lines = standins.std_names(qualified, foreign if opened else set())
            leading += headers
            lines += std_lines
        lines.append(f"template <class> __global__ void {TYPE_PROBE}();")

        # A macro that is not an option leaves the precompiled headers fit for other values.
        flags = []
        for name, value in program.defines.items():
            if libraries.CONFIGURATION.fullmatch(name):
                flags.append(f"-D{name}={value}")
            else:
                lines.append(f"#define {name} {value}")
        return "\n".join(lines) + "\n", flags

    def _implies(self, header: str, pattern: re.Pattern[str], foreign: set[str]) -> bool:
        found = set(filter(pattern.fullmatch, foreign))
        # A plain "half" is as often a variable, so that alone waits for a compile to miss it.
        if self._lean and found == {"half"} and not any(libraries.host_macros(i.name) for i in self._external):
            return False
        return bool(found - self._program.tested if header != "cuda_runtime.h" else found)

    def _is_wanted(self, include: Include) -> bool:
        """Whether it is a header of the toolkit's that is to be compiled."""
        name = include.name
        if name not in libraries.toolkit_headers() or libraries.RUNTIME.fullmatch(name):
            return False
        return libraries.host_macros(name) is None and (not self._lean or libraries.is_used(name, self._used))

    def _replacement(self, include: Include, leading: list[str]) -> str | None:
        """None leaves a header for NVRTC to find, or to report as missing. Also adds to `leading`."""
        name = include.name
        if include.test:
            return "1" if include.sent is not None or libraries.is_standard(name) else None
        if include.sent is not None:
            enclosing = self._program.enclosing.get(include)
            only_code = not self._program.headers[include.sent].directives
            dropped = enclosing is not None and only_code and not self._pruning.is_compiled(enclosing)
            return "" if dropped else f'#include "{_SENT}{include.sent}"'
        if libraries.is_standard(name):
            return standins.include(name)
        if self._is_wanted(include):
            parts = libraries.cub_headers(self._used if self._lean else None) if name == "cub/cub.cuh" else [name]
            if include.always and self._movable and include not in self._program.enclosing:
                leading += parts
                return ""
            return "".join(f"#include <{part}>\n" for part in parts) + _resume(include.file, include.end)
        if name.startswith(("torch/", "ATen/", "c10/")):
            return (
                f"{standins.include('float.h')}\n{standins.include('stdint.h')}\n{_resume(include.file, include.end)}"
            )
        known = libraries.host_macros(name) is not None or name in libraries.toolkit_headers()
        return "" if known else None

    def _file_edits(self, file: Text) -> Iterator[Edit]:
        for directive in file.directives:
            if directive.keyword == "line" or directive.keyword.isdigit():
                yield Edit(directive.start, directive.end, "")
            elif directive.keyword == "define" and LAUNCHES in directive.rest and "__global__" in directive.rest:
                yield from self._launchers_in_macro(file, directive)
        for pattern, names in ((_SYSTEM_MACRO, standins.SYSTEM_MACROS), (_CALL, standins.RENAMED_CALLS)):
            if renamed := self._used.intersection(names) - self._own_macros - self._program.kernel_names:
                matches = (match for match in pattern.finditer(file.masked) if match[0] in renamed)
                yield from (Edit(*match.span(), standins.PREFIX + match[0]) for match in matches)

    def _launchers_in_macro(self, file: Text, directive: Directive) -> Iterator[Edit]:
        """Removes the host functions from a macro that makes both kernels and the functions that launch them."""
        head = re.match(r"\s*+\w++(?:\([^()]*+\))?", directive.rest)
        body = Text("", directive.rest.replace("#", "_"))
        offset = directive.end - len(directive.rest)
        for span in Outliner(body, self._program.macros).spans(head.end() if head else 0, len(body.view)):
            text = body.view[span.start : span.end]
            if span.function and LAUNCHES in text and "__global__" not in text and "__device__" not in span.head:
                start, end = offset + span.start, offset + span.end
                yield Edit(start, end, " \\\n" * file.raw.count("\n", start, end) + " ")

    def _doubts(self) -> Iterator[tuple[Text, Edit]]:
        """Makes an error of each #if that chooses device code by a macro from a header that was left out."""
        patterns = {libraries.host_macros(include.name) for include in self._external}
        theirs = re.compile("|".join(filter(None, (libraries.STANDARD_MACROS, *patterns))))
        doubtful = {word for word in self._program.tested | self._program.macros.mentioned if theirs.fullmatch(word)}
        doubtful = self._program.macros.leading_to(doubtful - self._own_macros) & self._program.tested
        if not doubtful:
            return
        marks: dict[Text, list[int]] = defaultdict(list)
        for declaration in filter(self._pruning.is_compiled, self._program.declarations):
            marks[declaration.file] += (declaration.span.start, declaration.span.end)
        for file in self._program.files:
            for test, end in file.conditionals:
                if (names := words(test.rest) & doubtful) and self._matters(file, test.start, end, marks[file]):
                    keyword = "if" if test.keyword.startswith("if") else "elif"
                    yield file, Edit(test.start, test.end, f"#{keyword} {DOUBT}{min(names)}()")

    def _matters(self, file: Text, start: int, end: int, marks: list[int]) -> bool:
        """Whether the range overlaps compiled code, whose starts and ends are `marks`, or has directives that count."""
        before = bisect_right(marks, start)
        if before % 2 or before != bisect_right(marks, end):
            return True
        for directive in file.directives_within(start, end):
            named = _DEFINED_NAME.search(directive.rest)
            if directive.keyword in ("define", "undef") and named and named[0] in self._used:
                return True
            if directive.keyword == "include" and '"' in directive.rest:
                return True
        return False


def _resume(file: Text, offset: int) -> str:
    """Puts the line numbers right after a directive that became several."""
    return f"#line {file.line_of(offset) + 1}"
