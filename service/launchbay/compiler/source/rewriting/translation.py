"""Writes out what NVRTC is given for a program: its device code, on the same lines, after a prelude."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from launchbay.compiler.source.headers import libraries, standins
from launchbay.compiler.source.parsing.declarations import Declaration
from launchbay.compiler.source.parsing.parsed_source import Include, ParsedSource
from launchbay.compiler.source.parsing.text import Edit, Text
from launchbay.compiler.source.rewriting.attributes import LAYOUT
from launchbay.compiler.source.rewriting.pruning import Selection
from launchbay.compiler.source.rewriting.rewrites import doubtful_macros, renamed_calls, rewrites

TYPE_PROBE = f"{standins.PREFIX}type"  # the symbol of an instance of this template spells out a type
_PRELUDE, _CUB, _TORCH, _SENT = (standins.FOLDER + name for name in ("prelude.h", "cub.h", "torch_base.h", "sent/"))
_WRAPPER = f"{standins.FOLDER}include/"
_ALL_OF_CUB = "cub/cub.cuh"
_STD_NAME = re.compile(r"\b(?:(cuda::std|thrust)|std)\s*+::\s*+(\w++)")
_USING_STD = re.compile(r"\busing\s++namespace\s++std\b")
_NEEDS_RUNTIME = re.compile(r"(?!__CUDA_ARCH__|__CUDACC__).*?(?i:cuda)|tex|surf|CU")


class TranslatedSource(NamedTuple):
    leading: list[str]  # toolkit headers that come before everything else, and so can be precompiled
    source: str
    headers: dict[str, str]
    flags: list[str]


class Translation:
    """Starts lean, with only the headers and built-ins that the device code seems to use."""

    def __init__(
        self,
        parsed: ParsedSource,
        pruning: Selection,
        more_headers: Sequence[str] = (),
        more_lines: Sequence[str] = (),
        standard: int = 17,
    ) -> None:
        """The prelude is to have these further headers of the toolkit's, and to end with these lines."""
        self._more_headers, self._more_lines = more_headers, more_lines
        self._parsed = parsed
        self._pruning = pruning
        self._used = pruning.words | parsed.tested
        self._missed: set[str] = set()  # names that a compile found undefined
        self._own_macros = set(parsed.macros.words)
        self._doubtful = doubtful_macros(parsed, standard)
        self._device_headers = set(filter(libraries.is_for_device, parsed.unsent))
        self._skipped = libraries.unused(self._device_headers, self._used)
        self._cub = libraries.cub_headers(self._used) if _ALL_OF_CUB in parsed.unsent else []
        named = parsed.tested | (self._own_macros - parsed.defines.keys())
        self._movable = not parsed.computes_includes and not any(map(libraries.CONFIGURATION.fullmatch, named))

    def widen(self, undefined: set[str]) -> bool:
        """Supplies more, after a compile has missed these names. False if there is nothing more that could help."""
        before = self.unit()
        self._missed |= undefined
        self._used |= undefined
        self._skipped = set()
        if self._cub and "cub" in undefined:
            self._cub = libraries.cub_headers(None)
        return self.unit() != before

    def unit(self, more_edits: Mapping[Text, list[Edit]] | None = None) -> TranslatedSource:
        parsed = self._parsed
        edits = rewrites(parsed, self._pruning, self._used, self._doubtful)
        for file, more in (more_edits or {}).items():
            edits[file] += more
        for declaration in parsed.declarations:
            edits[declaration.file] += self._pruning.edits(declaration)
        renamed = renamed_calls(parsed, self._pruning, self._used)
        late = standins.late_macros(self._used - self._own_macros, renamed)
        wrappers: dict[str, str] = {}
        for include in parsed.includes:
            text = self._replacement(include)
            if include.sent is None and not include.test and (around := self._wrapped(include, text, late)):
                wrapper = f"{_WRAPPER}{len(wrappers)}.h"
                text, wrappers[wrapper] = f"#include <{wrapper}>", around
            if text is not None:
                edits[include.file].append(Edit(include.start, include.end, text))
        texts = {file: f'#line 1 "{file.name}"\n{file.edited(edits[file])}' for file in parsed.files}

        moved = dict.fromkeys(include.name for include in parsed.includes if self._is_moved(include))
        leading = [part for name in moved for part in (self._cub if name == _ALL_OF_CUB else [name])]
        implied, lines = self._prelude(renamed)
        lines += late.values()
        if not self._used.isdisjoint(LAYOUT):
            lines.append(f"#include <{standins.FOLDER}layout.h>")
        leading = list(dict.fromkeys(leading + implied))

        # A macro that is not an option leaves the precompiled headers fit for its other values.
        options = set(filter(libraries.CONFIGURATION.fullmatch, parsed.defines))
        flags = [f"-D{name}={parsed.defines[name]}" for name in sorted(options)]
        lines += [f"#define {name} {value}" for name, value in parsed.defines.items() if name not in options]

        uses_toolkit = bool(leading or self._device_headers - self._skipped or parsed.computes_includes)
        if "__int128" in self._used:
            flags += ["-D__linux__", "-D__SIZEOF_INT128__=16"]  # or libcu++'s traits do not take it for an integer
        if not uses_toolkit and not any(map(_NEEDS_RUNTIME.match, self._used)):
            flags.append("--minimal")
        own_integers = any(map(_defines_integer, parsed.declarations))
        headers = standins.headers(for_toolkit=uses_toolkit, own_integers=own_integers) | {
            _PRELUDE: "".join(f"{line}\n" for line in lines),
            _CUB: "".join(f"#include <{part}>\n" for part in self._cub),
        }
        headers |= wrappers | (standins.standard_tuples() if self._has_standard_tuples() else {})
        headers |= {_SENT + name: texts[file] for name, file in parsed.headers.items()}
        if parsed.computes_includes:
            headers |= {name: f'#include "{_SENT}{name}"\n' for name in parsed.headers}
        return TranslatedSource(leading, f"#include <{_PRELUDE}>\n{texts[parsed.main]}", headers, flags)

    def _has_standard_tuples(self) -> bool:
        """Whether the program's tuples are std's. It is the same for the builds of its kernels and its launchers."""
        if standins.TUPLES.isdisjoint(self._used):
            return False
        texts = [file.masked for file in self._parsed.files]
        owners = {library for text in texts for library, name in _STD_NAME.findall(text) if name in standins.TUPLES}
        return owners == {""} or (not owners and any(map(_USING_STD.search, texts)))

    def _prelude(self, renamed: set[str]) -> tuple[list[str], list[str]]:
        """The toolkit's headers and the lines that supply the names which the program uses without declaring."""
        parsed, declared = self._parsed, self._pruning.declared
        foreign = self._used - declared - self._own_macros
        included = self._device_headers - self._skipped
        # A plain "half" is as often a variable, so that alone waits for a compile to miss it.
        hints = foreign - parsed.tested - ({"half"} - self._missed)
        if any(map(libraries.host_macros, parsed.unsent)):
            hints |= foreign & {"half"}
        headers = [header for header in libraries.implied(hints, parsed.tested) if header not in included]
        headers += libraries.version_headers(parsed.unsent, foreign)
        withheld = (self._own_macros | parsed.tested) - self._missed
        lines = standins.definitions(self._used, declared - self._missed, withheld, renamed)

        additions = []
        if "std" in self._used:
            found = {named for file in parsed.files for named in _STD_NAME.findall(file.masked)}
            # A class of libcu++'s can stand in for the standard's only where the program cannot tell them apart.
            both = {name for library, name in found if library} & standins.CLASSES
            qualified = {name for library, name in found if not library} & self._used - both
            opened = any(_USING_STD.search(file.masked) for file in parsed.files)
            additions.append(standins.std_names(qualified, foreign if opened else set()))
        if any(name.startswith(libraries.TORCH) for name in parsed.unsent):
            additions.append(standins.torch_names(foreign - {"CUDA_VERSION"} if "cuda.h" in included else foreign))
        for more_headers, more_lines in additions:
            headers += more_headers
            lines += more_lines
        return [*headers, *self._more_headers], [
            *lines,
            f"template <class> __global__ void {TYPE_PROBE}();",
            *self._more_lines,
        ]

    def _wrapped(self, include: Include, replacement: str | None, late: dict[str, str]) -> str:
        """The text of a header to include in its place, where one line is not enough."""
        before, after = [], standins.brought_by(include.name, self._parsed.tested)
        if self._is_compiled(include) and not self._is_moved(include):
            hidden = sorted(late.keys() - self._own_macros)
            before, after = [f"#undef {name}" for name in hidden], after + [late[name] for name in hidden]
        return "\n".join([*before, replacement, *after, ""]) if after and replacement is not None else ""

    def _is_compiled(self, include: Include) -> bool:
        """Whether it includes a header of the toolkit's that is in use."""
        wanted = include.name in self._device_headers and include.name not in self._skipped
        return wanted and include.sent is None and not include.test

    def _is_moved(self, include: Include) -> bool:
        free = self._movable and include.always and include not in self._parsed.enclosing
        return free and self._is_compiled(include)

    def _replacement(self, include: Include) -> str | None:
        """None leaves a header for NVRTC to find, or to report as missing."""
        name = include.name
        if include.test:
            return "1" if include.sent is not None or libraries.is_standard(name) else None
        if include.sent is not None:
            enclosing = self._parsed.enclosing.get(include)
            only_code = not self._parsed.headers[include.sent].directives
            dropped = enclosing is not None and only_code and not self._pruning.is_compiled(enclosing)
            return "" if dropped else f'#include "{_SENT}{include.sent}"'
        if libraries.is_standard(name):
            return standins.include(name)
        if name.startswith(libraries.TORCH):
            return f"#include <{_TORCH}>"
        if self._is_compiled(include) and not self._is_moved(include):
            return f"#include <{_CUB if name == _ALL_OF_CUB else name}>"
        return "" if libraries.host_macros(name) is not None or name in libraries.toolkit_headers() else None


def _defines_integer(declaration: Declaration) -> bool:
    """Whether it gives int64_t a meaning of its own, in the place where the standard headers do."""
    named = not declaration.names.isdisjoint(("int64_t", "uint64_t"))
    return named and not declaration.span.scope and "std" not in declaration.specifiers
