"""A request's source and headers, read into directives and declarations."""

import posixpath
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from launchbay.compiler.source.headers import libraries, standins
from launchbay.compiler.source.parsing.declarations import Declaration, DeclarationReader, Role
from launchbay.compiler.source.parsing.macros import PASTES, Macros, may_be_pasted
from launchbay.compiler.source.parsing.text import Text, normalise, words
from launchbay.protocol.code import SOURCE_FILE

_HEADER_NAME = r'\s*+(?:"([^"\n]{0,4096}+)"|<([^>\n]{0,4096}+)>)'
_INCLUDE = re.compile(_HEADER_NAME)
_HAS_INCLUDE = re.compile(rf"__has_include\s*+\({_HEADER_NAME}\s*+\)")
_DEFINED = re.compile(r"\bdefined\b[\s(]*+\w++")
_COMPUTED_TEST = re.compile(r"__has_include\s*+\(\s*+\w")


class Include(NamedTuple):
    """An #include, or a __has_include. `start` and `end` enclose the directive or the test."""

    file: Text
    start: int
    end: int
    name: str
    sent: str | None  # the entry of `headers` that it means
    test: bool
    always: bool  # no #if stands between it and the main file


class ParsedSource:
    """Only headers that may be included are read."""

    def __init__(self, source: str, headers: Mapping[str, str], defines: Mapping[str, str]) -> None:
        self.defines = defines
        self.main = Text(SOURCE_FILE, normalise(SOURCE_FILE, source))
        self.headers: dict[str, Text] = {}
        self.includes: list[Include] = []
        self.computes_includes = False  # a macro names a header
        self.computes_tests = False  # it does so in a __has_include
        self._sent = {_clean(name): text for name, text in headers.items()}
        self._by_base: dict[str, list[str]] = defaultdict(list)
        for name in self._sent:
            self._by_base[posixpath.basename(name)].append(name)
        self._load()
        self.files = [self.main, *self.headers.values()]
        self.unsent = {include.name for include in self.includes if include.sent is None and not include.test}
        self.macros = Macros(self.files, defines)
        self.declarations: list[Declaration] = []
        self.by_file: dict[str, list[Declaration]] = {}
        self.enclosing: dict[Include, Declaration] = {}  # for each #include in the middle of a declaration
        self.fragments: set[Text] = set()  # the headers that those name
        self._read_declarations()
        kernels = [found for found in self.declarations if found.role is Role.KERNEL]
        self.kernel_names = {name for kernel in kernels for name in kernel.names}
        self._variables = {name for one in self.declarations if one.role is Role.DEVICE_VARIABLE for name in one.names}
        self._opaque = any(found.role is Role.OPAQUE for found in self.declarations)
        external = self.macros.leading_to(["extern"])
        self.c_names = {
            name for one in kernels if one.span.c_linkage or one.specifiers & external for name in one.names
        }
        tests = [test for file in self.files for test, _ in file.conditionals]
        self.tested = {word for test in tests for word in words(test.rest)}
        evaluated = (_DEFINED.sub("", test.rest) for test in tests if test.keyword in ("if", "elif"))
        self.tested |= self.macros.reached_from(words(" ".join(evaluated)))
        if PASTES in self.tested:
            self.tested |= {name for name in standins.SUPPLIED if may_be_pasted(name, self.tested)}

    def declares(self, name: str) -> bool:
        """Whether it has a kernel or a device variable of this name."""
        return name in self.kernel_names or name in self._variables

    def may_declare_variable(self, name: str) -> bool:
        """Whether a variable of the built module may be one that the program put in device or constant memory."""
        return name in self._variables or self._opaque

    def _load(self) -> None:
        pending = [(self.main, True)]
        for file, always in pending:
            for include in self._includes(file, always):
                self.includes.append(include)
                if include.sent is not None and include.sent not in self.headers:
                    pending.append((self._open(include.sent), include.always))
            if self.computes_includes and len(self.headers) < len(self._sent):
                pending += [(self._open(name), False) for name in self._sent if name not in self.headers]

    def _open(self, name: str) -> Text:
        shown = f"./{name}" if name == SOURCE_FILE else name
        self.headers[name] = Text(shown, normalise(shown, self._sent[name]))
        return self.headers[name]

    def _includes(self, file: Text, always: bool) -> Iterator[Include]:
        for directive in file.directives:
            if directive.keyword == "include" and not directive.dead:
                if named := _INCLUDE.match(file.raw, directive.end - len(directive.rest.lstrip()), directive.end):
                    sure = always and not directive.conditional
                    yield Include(file, *directive[:2], *self._resolve(file, named), test=False, always=sure)
                else:
                    self.computes_includes = True
            elif "__has_include" in directive.rest:
                self.computes_tests |= bool(_COMPUTED_TEST.search(directive.rest))
                self.computes_includes |= self.computes_tests
                for test in _HAS_INCLUDE.finditer(file.raw, directive.start, directive.end):
                    if file.masked.startswith("__has_include", test.start()):
                        yield Include(file, *test.span(), *self._resolve(file, test), test=True, always=False)

    def _resolve(self, file: Text, named: re.Match[str]) -> tuple[str, str | None]:
        """Beside the including file, then from the top, then the one header whose path ends the same way."""
        name = _clean(named[1] or named[2] or "")
        own_version = name.startswith(libraries.CUTLASS) and posixpath.basename(name) in self._by_base
        known = libraries.is_standard(name) or (name in libraries.toolkit_headers() and not own_version)
        paths = [_clean(posixpath.join(posixpath.dirname(file.name), name))] if named[1] else []
        if named[1] or not known:
            paths.append(name)
        if exact := next((path for path in paths if path in self._sent), None):
            return name, exact
        if known:
            return name, None
        tail = "/" + re.sub(r"^(\.\./)++", "", name).lstrip("/")
        alike = self._by_base.get(posixpath.basename(name), [])
        matches = [sent for sent in alike if f"/{sent}".endswith(tail)]
        if not matches and not own_version and libraries.host_macros(name) is None:
            matches = [sent for sent in alike if tail.endswith(f"/{sent}")]
        return name, matches[0] if len(matches) == 1 and matches[0] != file.name else None

    def _read_declarations(self) -> None:
        reader = DeclarationReader(self.macros)
        by_file: dict[Text, list[Include]] = defaultdict(list)
        for include in self.includes:
            by_file[include.file].append(include)
        for file in self.files:
            found = [] if file in self.fragments else reader.read(file)
            self.declarations += found
            self.by_file[file.name] = found
            starts = [declaration.span.start for declaration in found]
            for include in by_file[file]:
                index = bisect_right(starts, include.start) - 1
                inside = index >= 0 and include.start < found[index].span.end
                if inside and not include.test:
                    self.enclosing[include] = found[index]
                if include.sent is not None and not include.test and (inside or file in self.fragments):
                    self.fragments.add(self.headers[include.sent])


def _clean(path: str) -> str:
    return posixpath.normpath(path.replace("\\", "/"))
