"""Rewords the errors that leaving out host code, or a damaged file, would make hard to understand."""

import re
import unicodedata
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from launchbay.compiler import diagnostics, mangling, naming
from launchbay.compiler.source.headers import libraries
from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import words
from launchbay.compiler.source.rewriting import attributes
from launchbay.compiler.source.rewriting.pruning import walk
from launchbay.compiler.source.rewriting.rewrites import DOUBT
from launchbay.protocol.errors import CompileError
from launchbay.protocol.results import Diagnostic

UNDEFINED_FUNCTION = re.compile(
    r"Unresolved extern function '(.+)'|function \"(.+?)\".* was referenced but not defined"
)
ONLY_DECLARED = "is treated as a static definition"
UNANNOTATED = "A function without execution space annotations"
_NVCC = '"compiler": "nvcc"'
_CONSTRUCTS = {
    "introspection": "device code uses decltype or a trait that may ask about this host function, which has to be left "
    "out. Move the function out of the device code's way",
    "line": "a #line directive is not followed, and device code uses __LINE__ or __FILE__. Remove the directive",
    "macro": "this macro makes host code, which has to be left out, and may declare a name that device code uses. "
    "Split the macro",
    "attribute": "NVRTC ignores no_unique_address and vector_size, and this spelling of packed and aligned. "
    "That changes a layout. Do without the attribute",
    "ndebug": "whether this NDEBUG switches assert off depends on a library's header. Include <assert.h> after it",
    "pack": "NVRTC lays out aligned members and bit fields differently under #pragma pack. Do without the pragma",
    "pair": "this trait may be asked of a std::pair or std::tuple, or of what holds one. Under nvcc those are not "
    "trivially copyable. Use a plain struct",
    "enum": "NVRTC gives an enum that states no underlying type another one than nvcc does. State it, and "
    "ask std::underlying_type",
    "pop_macro": "NVRTC ignores pop_macro. Use #undef and define the macro again",
    "unicode": "NVRTC encodes this literal's characters outside ASCII differently. Write their codes with \\x",
}
_REFUSED = re.compile(rf"refused_({'|'.join(_CONSTRUCTS)})\b")
# By a pattern for an error's message and then its line, on the next line.
_USE_STEPS = 'Device code cannot call the CUDA runtime or launch kernels here. To run several, use "steps".'
_ADVICE = {
    r"device-side kernel launch|requires separate compilation": _USE_STEPS,
    r'"cuda(Malloc|Free|Mem|Stream|Event|Device|Graph)\w*" is undefined': _USE_STEPS,
    ONLY_DECLARED: "It has no value here. Send its definition too.",
    r"(not supported on|requires) \.target": 'Set "arch" to an architecture that has it, such as "sm_90a".',
    r"\n.*```": "Remove the Markdown fence around the code.",
}
_NVRTC_ADVICE = {
    r"attribute.* does not apply": attributes.MEND,
    r"alignment cannot be set to less": "NVRTC would lower the alignment where nvcc does not. Raise or remove it",
    r"^expected an expression\n.*\?\s*:": 'NVRTC has no "?:" without a middle operand. Write it out',
    r'"alloca" is undefined': "NVRTC has no alloca. Use an array of a fixed size",
    r"^expected an expression\n(.*[{,])?\s*\.\w+\s*=": 'For designated initialisers, add "-std=c++20" to "options"',
    r"^expected an expression\n.*\(\s*\{": "NVRTC has no GNU statement expressions. Use a lambda",
    r"size of an array must be greater than zero": "NVRTC has no arrays of length zero. Remove it",
    r'instance of overloaded function "(pow|is(nan|inf|finite)|signbit)"': (
        "NVRTC's own overloads cannot be replaced where the name is also used outside a call. Rename that use"
    ),
    r'"thrust[\w:]*" has no member|(name|undefined).*\n.*\bthrust\s*::': (
        "NVRTC has only Thrust's functional.h, pair.h, tuple.h and swap.h. Do without the rest of Thrust"
    ),
    r"\n.*(?<!cuda::)\bstd::complex": "NVRTC has no std::complex. Use cuda::std::complex, whose alignment is larger",
    r'"__COUNTER__" is undefined': "Host code is left out, so __COUNTER__ would count differently. Use __LINE__",
    r'"std" has no member': "NVRTC has only a part of the standard library. Try the same name in cuda::std",
}
_MISSING_HEADER = re.compile(r'(?:cannot|could not) open source file "(.+?)"')
_DOUBTED = re.compile(rf"{DOUBT}(\w+)")
_MISREAD = re.compile(r'"__global__" does not apply here|incomplete type ("void" )?is not|A namespace scope variable')
_HOST_VARIABLE = "is considered a host variable"
_HOST_TYPE = re.compile(r"\bstd::(?:string|vector|(?:unordered_)?(?:map|set)|function|(?:unique|shared)_ptr)\b")
_UNDEFINED_MACRO = re.compile(r'identifier "(?!__)([A-Z_][A-Z\d_]*+)" is undefined')
_MAX_LINE = 500
_QUOTED = re.compile(r'"([^"]*)"')
_NOT_ASCII = re.compile(r"[^\0-\x7f]")


class Explainer:
    def __init__(self, parsed: ParsedSource, log: str, *, nvrtc: bool = True) -> None:
        self._nvrtc = nvrtc
        self._causes: dict[tuple[str | None, int | None], Diagnostic] = {}
        self._parsed = parsed
        self._files = {file.name: file for file in parsed.files}
        self._doubted = iter(_DOUBTED.findall(log))
        self._host: dict[str, Declaration] = {}
        for found in walk(parsed.declarations):
            if found.role in (Role.HOST_FUNCTION, Role.HOST_VARIABLE):
                self._host |= dict.fromkeys(found.names, found)

    def explain(self, found: list[Diagnostic], causes: Mapping[Declaration, list[Diagnostic]]) -> list[Diagnostic]:
        """`causes` has the errors for which declarations were left out. Those that were then missed come first."""
        errors = [diagnostic for diagnostic in found if diagnostic.severity == "error"]
        mentioned = self._mentioned(errors)
        earlier: list[Diagnostic] = []
        self._causes = {(error.file, error.line): error for its in causes.values() for error in reversed(its)}
        refused = any(_REFUSED.search(error.message) for error in errors)  # that comes first, with its own cause
        for declaration, its_errors in reversed([] if refused else list(causes.items())):
            same_line = any(error.line == declaration.lines[0] for error in errors)
            if same_line or declaration.names & mentioned or (declaration.role is Role.MACRO and not earlier):
                earlier[:0] = its_errors
                mentioned |= self._mentioned(its_errors)
        # A kernel whose first parameter has an unknown type is read as a variable, and the real error comes last.
        undefined = {(error.file, error.line) for error in errors if "is undefined" in error.message}
        found = [one for one in found if (one.file, one.line) not in undefined or not _MISREAD.search(one.message)]
        if not all(UNANNOTATED in error.message for error in errors):  # those go away once the others are mended
            found = [one for one in found if UNANNOTATED not in one.message]
        unique = {(one.file, one.line, one.message): one for one in earlier + found}
        return [self._reworded(one) if one.severity == "error" else one for one in unique.values()]

    def _mentioned(self, errors: Iterable[Diagnostic]) -> set[str]:
        texts = (f"{self._line(error)} {mangling.demangle(_function_of(error))}" for error in errors)
        return words(" ".join(texts))

    def _line(self, error: Diagnostic) -> str:
        file = self._files.get(error.file or "")
        return file.masked_line(error.line or 0) if file else ""

    def _reworded(self, error: Diagnostic) -> Diagnostic:
        if function := _function_of(error):
            name = mangling.name_of(function)
            host = self._host.get(naming.base_name(name))
            if host is None:
                return replace(error, message=f"{name} is used but never defined. Send the file that defines it too.")
            message = f"{name} is a host function, which device code cannot call. Define it with __device__."
            return diagnostics.error(message, host.file.name, host.lines[0])
        if "function call is not allowed in a constant expression" in error.message and (
            macro := self._line(error).lstrip().startswith("#") and next(self._doubted, None)
        ):
            message = f"this #if chooses device code by {macro}, which comes from a host library's header"
            return replace(error, message=f'{message} that is not read. Give its value in "defines", or set {_NVCC}.')
        if refused := _REFUSED.search(error.message):
            cause = self._causes.get((error.file, error.line))
            because = f" It was left out because: {cause.message}" if cause else ""
            return replace(error, message=f"{_CONSTRUCTS[refused[1]]}, or set {_NVCC}.{because}")
        if _HOST_VARIABLE in error.message:
            message = "this is a host variable, which device code cannot use. Declare it constexpr or __constant__."
            return replace(error, message=message)
        advice = self._advice(error)
        return replace(error, message=f"{error.message.removesuffix(':')}. {advice}") if advice else error

    def _advice(self, error: Diagnostic) -> str:
        line = self._line(error)
        if missing := _MISSING_HEADER.search(error.message):
            if missing[1].startswith(libraries.CUTLASS) and "cute" not in libraries.toolkit_headers():
                return 'The server has no CUTLASS. Install launchbay[cutlass] there, or send its files in "headers".'
            return (
                f'Send it in "headers" as "{missing[1]}", or with empty text if the kernels need nothing from it. '
                "On the command line, use -I FOLDER; in Python, pass include=[FOLDER] to read_source."
            )
        if advice := _first_match(_ADVICE, error.message, line):
            return advice
        if stray := _NOT_ASCII.search(line):
            if stray[0] == "\ufffd":
                return "The line has bytes that are not UTF-8. Save the file as UTF-8."
            return f"The line has U+{ord(stray[0]):04X} {unicodedata.name(stray[0], '')}. Replace it with ASCII."
        suspects = words(line) if "namespace" in error.message else set(_QUOTED.findall(error.message))
        for name in sorted(suspects):
            if (host := self._host.get(name)) and host.role is Role.HOST_VARIABLE:
                if {"texture", "surface"} & host.specifiers:
                    return "CUDA 12 removed texture and surface references. Read the array through a pointer."
                return (
                    f"{name} is a host variable ({host.file.name} line {host.lines[0]}), which device code cannot use. "
                    "Declare it constexpr, __constant__ or __device__."
                )
        if host_type := _HOST_TYPE.search(line):
            return (
                f"{host_type[0]} is a host type, and device code cannot use it or a class that holds one. "
                f"Pass the members that the kernel needs{f', or set {_NVCC}' if self._nvrtc else ''}."
            )
        if self._nvrtc and (advice := _first_match(_NVRTC_ADVICE, error.message, line)):
            return f"{advice}, or set {_NVCC}."
        if macro := _UNDEFINED_MACRO.search(error.message):
            return (
                f'If the build sets it with -D, give it in "defines". If another file defines {macro[1]}, include that.'
            )
        return ""


def with_way_out(failure: CompileError) -> CompileError:
    """NVRTC, or leaving out host code, may be the cause of any error."""
    if _NVCC in failure.detail:
        return failure
    return CompileError(f"{failure.detail.removesuffix('.')}. If nvcc builds this code, set {_NVCC}.", **failure.extra)


def _first_match(advice: Mapping[str, str], message: str, line: str) -> str:
    return next((text for pattern, text in advice.items() if re.search(pattern, f"{message}\n{line[:_MAX_LINE]}")), "")


def _function_of(error: Diagnostic) -> str:
    found = UNDEFINED_FUNCTION.search(error.message)
    return (found[1] or found[2]) if found else ""
