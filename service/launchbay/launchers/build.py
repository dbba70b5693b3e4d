"""Compiles a source's host functions as device code, giving PTX for the interpreter.

Arithmetic is precise and never fused, whatever the request's options say of its kernels. A function that does not
compile is given a body that reports why, so it matters only if it is called.
"""

import ctypes
import re
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from launchbay.compiler import diagnostics, mangling, naming, nvrtc, options, toolkit
from launchbay.compiler.source.headers import libraries, precompiled
from launchbay.compiler.source.headers.standins import FOLDER, PREFIX
from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import words
from launchbay.compiler.source.rewriting.translation import Translation
from launchbay.launchers import standins
from launchbay.launchers.effects import ArgumentOrder
from launchbay.launchers.initializers import NEEDS_INITIALIZER, Initializer, initializer
from launchbay.launchers.messages import BuiltLauncher, Refusal
from launchbay.launchers.selection import HostSelection, find_launchers, host_functions, host_rewrites, name_of
from launchbay.launchers.signatures import read_signature
from launchbay.protocol.code import Code
from launchbay.protocol.errors import LaunchbayError, UnknownKernel, Unsupported
from launchbay.protocol.results import Diagnostic
from launchbay.protocol.signatures import EntrySignature
from launchbay.protocol.wording import brief, suggest

_MAX_RUNS = 8
_MAX_DESCRIBED = 256
_ENTRIES = f"{FOLDER}entries.h"
_FLAGS = ["--no-cache", "--device-int128", "--relocatable-device-code=true", "--device-as-default-execution-space"]
_FLAGS += ["--fmad=false", "--generate-line-info", "--disable-warnings"]
_KERNEL = re.compile(r"\.entry ([\w$]+)")
_UNDEFINED = re.compile(r'identifier "(\w+)" is undefined')
_NO_MEMBER = re.compile(r'(?:class|namespace) "([^"]+)" has no member "(\w+)"')
_QUALIFIED = re.compile(r"\b(?:thrust|cub|cutlass|cute|std::chrono|py|pybind11)(?:::\w+)+")
_LIBRARY_NAME = re.compile(r"(?i:cu|nv|npp|nccl|omp_|mpi_|thrust|torch|at_|c10|py)\w*|_\w+|[A-Z_]+|\w+_t|std|at|stdin")
_LIBRARY_TYPE = re.compile(r"\b(?:std|at|c10|torch|cub|thrust)::|\bcuda[A-Z]|launchbay")
_CERTAIN = re.compile(
    r'^expected an? "|too (?:few|many) arguments|is incompatible with parameter|already been declared'
)
_C_LIBRARY = ctypes.CDLL(None)


def _parse(code: Code) -> ParsedSource:
    return ParsedSource(code.source or "", code.headers, options.translate(code).macros)


def build_launcher(code: Code, arch: str, entry: str | None, scratch: Path | None) -> BuiltLauncher | None:
    """With no `entry`, the source's only outermost launcher, or None if it has none."""
    parsed = _parse(code)
    if entry is None and not find_launchers(parsed)[0]:
        return None
    name, definition = _find_entry(parsed, entry)
    build = _Build(code, parsed, arch, {name: definition}, scratch, bodies=True)
    ptx = build.run()
    if not build.entries:
        raise build.entry_error or _no_entry(parsed, name)
    (signature,) = build.signatures(ptx)
    kernels = [symbol for symbol in dict.fromkeys(_KERNEL.findall(ptx)) if not symbol.startswith("_ZN11__launchbay")]
    place = (definition.file.name, definition.lines[0]) if definition else (None, None)
    return BuiltLauncher(signature, ptx, _instances(parsed, kernels), tuple(kernels), tuple(build.refusals), *place)


def describe_launchers(code: Code, arch: str, scratch: Path | None) -> list[EntrySignature]:
    """Those whose signatures compile."""
    parsed = _parse(code)
    launchers, outermost = find_launchers(parsed)
    entries: dict[str, Declaration | None] = {name_of(one): one for one in launchers[:_MAX_DESCRIBED]}
    if not entries:
        return []
    build = _Build(code, parsed, arch, entries, scratch, bodies=False)
    try:
        found = build.signatures(build.run())
    except LaunchbayError:
        return []
    return [replace(each, default={each.function.name} == set(map(name_of, outermost))) for each in found]


def _find_entry(parsed: ParsedSource, entry: str | None) -> tuple[str, Declaration | None]:
    if entry is None:
        outermost = {name_of(one): one for one in find_launchers(parsed)[1]}
        if len(outermost) == 1:
            return outermost.popitem()
        detail = f'the source has {len(outermost)} launchers: {", ".join(list(outermost)[:8])}. Set "entry" to one.'
        raise UnknownKernel(detail, kernels=[], entries=list(outermost), fields=["entry"])
    plain, bracket, arguments = entry.strip().partition("<")
    if plain == "main":
        raise Unsupported("main is not run. Name a function that takes its arrays as parameters, or a kernel.")
    if not re.fullmatch(r"[\w:]+", plain, re.ASCII) or not re.fullmatch(r"[\w:<>,*()\s+-]*", arguments, re.ASCII):
        raise _no_entry(parsed, entry)
    matches = [one for one in host_functions(parsed) if f"::{name_of(one)}".endswith(f"::{plain}")]
    matches = [one for one in matches if name_of(one) == plain] or matches
    if len({name_of(one) for one in matches}) == 1:
        return " ".join((name_of(matches[0]) + bracket + arguments).split()), matches[0] if len(matches) == 1 else None
    if matches or plain.rpartition("::")[2] in parsed.kernel_names:
        raise _no_entry(parsed, entry)
    return plain, None  # a macro may define it


def _no_entry(parsed: ParsedSource, name: str) -> UnknownKernel:
    known = list(dict.fromkeys(map(name_of, host_functions(parsed))))
    mend = 'That is a kernel: give it as "kernel".' if name in parsed.kernel_names else suggest(name, known)
    mend = "It is overloaded: give the one to call a name of its own." if name in known else mend
    detail = f'"entry" is {brief(name)}, which is not the name of one host function. {mend}'
    return UnknownKernel(detail, kernels=[], entries=known[:_MAX_DESCRIBED], fields=["entry", "kernel"])


def _instances(parsed: ParsedSource, symbols: list[str]) -> dict[str, str]:
    """As the kernels' build is to be asked for them. One whose argument is a lambda or a local class has no name."""
    templates = [one for one in parsed.declarations if one.role is Role.KERNEL and one.template and one.span.function]
    overloads = Counter(map(name_of, templates))
    found = {}
    for symbol in symbols:
        name = mangling.name_of(symbol)
        if naming.is_instance(name) and "{" not in name and ")::" not in name:
            overloaded = overloads[name.partition("<")[0]] > 1
            found[symbol] = f"{name}({', '.join(mangling.parameter_types(symbol) or ())})" if overloaded else name
    return found


def _refuse_constructor_functions(parsed: ParsedSource) -> None:
    for one in parsed.declarations:
        if one.role is Role.HOST_FUNCTION and {"__attribute__", "constructor"} <= one.specifiers:
            raise Refusal("__attribute__((constructor)) cannot be recorded", one.file.name, one.lines[0]).error()


class _Build:
    def __init__(
        self,
        code: Code,
        parsed: ParsedSource,
        arch: str,
        entries: dict[str, Declaration | None],
        scratch: Path | None,
        *,
        bodies: bool,
    ) -> None:
        self._parsed = parsed
        self._scratch = None if parsed.computes_includes else scratch
        self.entries = dict(enumerate(entries.items(), start=1))  # by their lines in the generated file
        self.entry_error: LaunchbayError | None = None
        self.refusals: list[Refusal] = []
        self._missing: dict[str, int] = {}  # the names of what was left out, and the number of the reason
        self._selection = selection = HostSelection(parsed, words(" ".join(entries)), bodies=bodies)
        self._prelude = standins.prelude(parsed, selection.mentioned)
        selection.words = selection.mentioned - self._prelude.supplied | self._prelude.wanted
        self._initializers: dict[tuple[Declaration, int], Initializer] = {}
        foreign = selection.mentioned - selection.declared - parsed.macros.words.keys()
        self._rewrites = {file: list(host_rewrites(file, foreign)) for file in parsed.files}
        self._translation = Translation(parsed, selection, self._prelude.headers, self._prelude.lines)
        dialect = [flag for flag in options.translate(code).flags if flag in ("--std=c++20",)]
        self._flags = [f"--gpu-architecture={arch.replace('sm', 'compute')}", *_FLAGS, *dialect]
        self._flags += [f"--include-path={folder}" for folder in toolkit.include_dirs()]
        self._refuse_managed_variables()
        if bodies:
            _refuse_constructor_functions(parsed)
            self._refuse_unordered_arguments()

    def run(self) -> str:
        files = {_ENTRIES, *(file.name for file in self._parsed.files)}
        for _ in range(_MAX_RUNS):
            output = self._compile()
            if output.ptx:
                return output.ptx
            log = diagnostics.tidied(output.log, files, lambda file, line: False)
            errors = [one for one in diagnostics.parse(log, files) if one.severity == "error"]
            if not errors:
                raise diagnostics.failure([], log)
            if not self._repair(errors, log):
                break
        raise self._reason(errors[0]).error()

    def signatures(self, ptx: str) -> list[EntrySignature]:
        found = []
        for number, (name, definition) in self.entries.items():
            symbol = re.search(rf"\.entry (_ZN11__launchbay5startILi{number}E\w+)", ptx)
            assert symbol is not None
            names = definition.declarator.parameters if definition and definition.declarator else None
            found.append(read_signature(name, symbol[1], names or ()))
        return found

    def _compile(self) -> nvrtc.CompilerOutput:
        edits = {file: list(rewrites) for file, rewrites in self._rewrites.items()}
        for (declaration, _), made in self._initializers.items():
            edits[declaration.file] += made.edits
        unit = self._translation.unit(edits)
        calls = {declaration: made.call for (declaration, _), made in self._initializers.items()}
        files = [*self._parsed.headers.values(), self._parsed.main]
        starts = "".join(calls.get(one, "") for file in files for one in self._parsed.by_file[file.name])
        lines = [
            f'#line {number} "{_ENTRIES}"\n'
            f"template <> struct __launchbay::Entry<{number}> "
            f"{{ static void call() {{ {starts} __launchbay::call(&::{name}); }} }};"
            f"void* {PREFIX}entry_{number}() {{ return __launchbay::instantiate<{number}>(&::{name}); }}\n"
            for number, (name, _) in self.entries.items()
        ]
        minimal = ["-D__LAUNCHBAY_MINIMAL"] if "--minimal" in unit.flags else []
        flags = [*self._flags, *unit.flags, *minimal]
        job = nvrtc.NvrtcInput(unit.source + "".join(lines), unit.headers | standins.HEADERS, flags)
        return precompiled.run(job, unit.leading, self._scratch)

    def _repair(self, errors: list[Diagnostic], log: str) -> bool:
        """Leaves out what did not compile. False if nothing is left to try."""
        missed = {found[1] for error in errors if (found := _UNDEFINED.search(error.message))}
        if "half" in missed and self._translation.widen({"half"}):
            return True
        if self._initialize([error for error in errors if NEEDS_INITIALIZER in error.message]):
            return True
        selection = self._selection
        first: dict[Declaration, Diagnostic] = {}
        for error in errors:
            for declaration in selection.at(error.file, error.line):
                first.setdefault(declaration, error)
        for declaration, error in first.items():
            if len(first) == 1 and declaration.span.function and self._is_certain(error):
                raise diagnostics.failure(errors, log)
            self._leave_out(declaration, self._reason(error))
        if first:
            return True
        failed = {error.line: error for error in reversed(errors) if error.file == _ENTRIES}
        for line, error in failed.items():
            if line in self.entries:
                self.entry_error = self._entry_error(*self.entries.pop(line), error)
        return bool(failed)

    def _initialize(self, errors: list[Diagnostic]) -> bool:
        """True if a variable has been given a function that makes it."""
        count = len(self._initializers)
        for error in errors:
            for declaration in self._selection.at(error.file, error.line):
                key = declaration, error.line or 0
                if key not in self._initializers and (made := initializer(*key)):
                    self._initializers[key] = made
        if len(self._initializers) > count:
            return True
        for error in errors:
            declarations = (one for one in self._parsed.by_file.get(error.file or "", ()) if error.line in one.lines)
            if any(map(self._selection.runs_source_code, declarations)):
                raise self._reason(error).error()  # to leave it out would leave out what its constructor does
        return False

    def _leave_out(self, declaration: Declaration, reason: Refusal) -> None:
        selection = self._selection
        self.refusals.append(reason)
        number = len(self.refusals) - 1
        has_body = declaration.span.function and declaration.declarator and declaration.role is not Role.KERNEL
        if has_body and declaration not in selection.refused:
            selection.refused[declaration] = number
            return
        if (declaration.variables or declaration.members) and selection.start_effects.changes_others(declaration):
            raise reason.error()
        selection.dropped.add(declaration)
        self._initializers = {key: made for key, made in self._initializers.items() if key[0] is not declaration}
        for name in declaration.names:
            self._missing.setdefault(name, selection.refused.get(declaration, number))
        if declaration.role in (Role.HOST_VARIABLE, Role.SHARED):  # its name must not come to mean something else
            self._refuse_users(declaration, number)

    def _refuse_users(self, used: Declaration, number: int) -> None:
        for declaration, mentioned in self._selection.kept.items():
            is_user = not used.names.isdisjoint(self._parsed.macros.reached_from(mentioned))
            if is_user and declaration.role is Role.HOST_FUNCTION and declaration.span.function:
                self._selection.refused.setdefault(declaration, number)

    def _refuse_managed_variables(self) -> None:
        for one in self._selection.kept:
            if "__managed__" in one.specifiers:
                detail = f"the __managed__ variable {min(one.names, default='')} cannot be recorded"
                self.refusals.append(Refusal(detail, one.file.name, one.lines[0]))
                self._refuse_users(one, len(self.refusals) - 1)

    def _refuse_unordered_arguments(self) -> None:
        for function, line, variable in ArgumentOrder(self._selection.kept, self._parsed).doubts():
            detail = f'one argument of this call changes "{variable}" and another uses it, in an order that C++ leaves'
            self._selection.refused.setdefault(function, len(self.refusals))
            self.refusals.append(Refusal(f"{detail} open. Compute them before the call", function.file.name, line))

    def _entry_error(self, name: str, definition: Declaration | None, error: Diagnostic) -> LaunchbayError | None:
        if (number := self._missing.get(name.partition("<")[0].rpartition("::")[2])) is not None:
            return self.refusals[number].error()
        if definition is None:
            return self.refusals[0].error() if self.refusals else None
        if definition.template and "<" not in name:
            detail = f'{name} is a template. Set "entry" to an instance: "{name}<...>".'
            return UnknownKernel(detail, kernels=[], fields=["entry"])
        detail = f"{name} cannot be called with a request's arguments: {error.message.removeprefix('launchbay: ')}"
        return Refusal(detail, definition.file.name, definition.lines[0]).error()

    def _is_certain(self, error: Diagnostic) -> bool:
        """Whether a host compiler would refuse this too."""
        unread = [name for name in self._parsed.unsent if libraries.host_macros(name) is not None]
        if self._missing or any(not name.startswith(libraries.TORCH) for name in unread):
            return False
        if found := _UNDEFINED.fullmatch(error.message):
            opened = any("using namespace" in file.code for file in self._parsed.files)
            return not (opened or _LIBRARY_NAME.fullmatch(found[1]) or hasattr(_C_LIBRARY, found[1]))
        line = self._line(error)
        return bool(_CERTAIN.search(error.message)) and not _LIBRARY_TYPE.search(error.message + line)

    def _line(self, error: Diagnostic) -> str:
        file = next((file for file in self._parsed.files if file.name == error.file), None)
        return file.masked_line(error.line or 0) if file else ""

    def _reason(self, error: Diagnostic) -> Refusal:
        undefined, member = _UNDEFINED.search(error.message), _NO_MEMBER.search(error.message)
        if undefined and undefined[1] in self._missing:
            return self.refusals[self._missing[undefined[1]]]
        if NEEDS_INITIALIZER in error.message:
            detail = "the making of this variable cannot be recorded. Make it a plain variable, declared by itself"
        elif library := _QUALIFIED.search(self._line(error)):
            detail = f"{library[0]} cannot be recorded"
        elif undefined:
            detail = f"{undefined[1]} cannot be recorded"
        elif member:
            detail = f"{member[1]}::{member[2]} cannot be recorded"
        else:
            detail = f"this host code cannot be recorded: {error.message}"
        return Refusal(detail, error.file, error.line)
