"""Reads the declarations of PTX text. The assembler judges the rest."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from launchbay.compiler.graphs import reachable
from launchbay.protocol.code import PTX_FILE
from launchbay.protocol.errors import CompileError
from launchbay.protocol.results import Diagnostic
from launchbay.protocol.signatures import Handle, Integer, Param, Pointer, Repeated, Scalar, Type, Untyped

_NAME = r"[A-Za-z_$%][\w$]*+"
_COMMENT_OR_STRING = re.compile(r'//[^\n]*+|/\*.*?(?:\*/|\Z)|"[^"\n]*+"?', re.DOTALL)
_FUNCTION = re.compile(
    rf"\.(entry|func)\b\s*+(?:\.attribute\s*+\((?:[^()]|\([^()]*+\))*+\)\s*+)?(?:\([^()]*+\)\s*+)?"
    rf"({_NAME})\s*+(?:\(([^()]*+)\))?"
)
_DYNAMIC_SHARED = re.compile(rf"\.extern\s++\.shared\b(?:\s*+(?:\.\w++|\d++)){{1,8}}+\s*+({_NAME})")
_BLANK_CONSTANT = re.compile(rf"^\.const \.align \d++ \.\w++ ({_NAME})(?:\[\d++\])?;", re.MULTILINE)
_PARAM = re.compile(rf"((?:\s*+(?:\.[\w:]++|\d\w*+))++)\s*+({_NAME})\s*+(\[)?")
_VARIABLE = re.compile(
    rf"(?<![\w.])\.(?:global|const)\b(?:\s*+\.attribute\s*+\([^()]*+\))?"
    rf"(?:\s*+\.(?:align\s++\w++|v\d))*+\s*+(\.[a-z]++\d++)\s++({_NAME})\s*+(\[)?"
)
_TYPE = re.compile(r"\.([usbf])(8|16|32|64|128)\b")
_HANDLE = re.compile(r"\.(?:tex|surf|sampler)ref\b")
_USED_NAME = re.compile(r"(?<![\w$%.])[A-Za-z_$][\w$]*+")
_GENERATED_NAME = re.compile(r"_param_\d+$")
_VERSION = re.compile(r"\.version\s++(\d{1,4}\.\d{1,4})\b")
_NOT_PTX = re.compile(r"[^\x01-\x7f]")
_TARGET = re.compile(r"\.target\s[\w\s,]*?\b(?:sm|compute)_(\d{1,4}[af]?)\b")


class _Function(NamedTuple):
    is_kernel: bool
    name: str
    params: str
    body: str  # with whatever follows it, up to the next function


class DeclaredVariable(NamedTuple):
    directives: str  # such as ".param .u64"
    name: str
    bracket: str  # empty unless it is an array


class Header(NamedTuple):
    version: str
    version_span: tuple[int, int]
    target: str


def without_comments(ptx: str) -> str:
    """The text with comments and strings blanked, and all else in its place."""
    return _COMMENT_OR_STRING.sub(lambda match: " " * len(match[0]), ptx)


def clean(ptx: str) -> str:
    """The text without what editors and C strings add and the assembler refuses. Lines keep their numbers."""
    text = ptx.removeprefix("\ufeff").rstrip("\0 \t\r\n").replace("\r\n", "\n").replace("\r", "\n") + "\n"
    if not text.isascii():
        text = _COMMENT_OR_STRING.sub(lambda match: match[0].encode("ascii", "replace").decode(), text)
    if stray := _NOT_PTX.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise refusal(f"line {line} of the PTX has the character U+{ord(stray[0]):04X}. Remove it.", line)
    return text


def header(ptx: str) -> Header:
    """The .version and .target directives. Raises CompileError if either is missing."""
    text = without_comments(ptx)
    version, target = _VERSION.search(text), _TARGET.search(text)
    if version is None or target is None:
        raise refusal(
            'PTX starts with directives such as ".version 8.0" and ".target sm_80", and this text does not. '
            'Send CUDA C++ as "source", and a cubin or fatbin as "binary".'
        )
    return Header(version[1], version.span(1), f"sm_{target[1]}")


def refusal(detail: str, line: int | None = None) -> CompileError:
    return CompileError(detail, diagnostics=[Diagnostic("error", PTX_FILE if line else None, line, detail)])


def dynamic_shared_users(ptx: str) -> set[str]:
    """The symbols of the kernels that use dynamic shared memory, themselves or through the functions they call."""
    if ".extern" not in ptx or ".shared" not in ptx:
        return set()
    return set(_kernels_using(without_comments(ptx), _DYNAMIC_SHARED))


def blank_constants(ptx: str) -> dict[str, list[str]]:
    """By kernel symbol, the symbols of the constants that it reads and that have no initial value."""
    return _kernels_using(without_comments(ptx), _BLANK_CONSTANT) if "\n.const" in ptx else {}


def _kernels_using(text: str, declaration: re.Pattern[str]) -> dict[str, list[str]]:
    """By kernel symbol, the variables so declared that it uses, itself or through the functions that it calls."""
    variables = {name: position for position, name in enumerate(declaration.findall(text))}
    functions = list(_functions(declaration.sub("", text))) if variables else []
    known = {*variables, *(function.name for function in functions)}
    uses: dict[str, set[str]] = defaultdict(set)
    for function in functions:
        uses[function.name] |= known.intersection(_USED_NAME.findall(_block(function.body)))
    # Each kernel has its own copy of the functions that it calls, so this takes time in proportion to the cubin.
    used = {one.name: variables.keys() & reachable([one.name], uses) for one in functions if one.is_kernel}
    return {kernel: sorted(names, key=variables.__getitem__) for kernel, names in used.items() if names}


def kernel_code(ptx: str) -> dict[str, list[str]]:
    """By kernel symbol, its body and those of the functions that it calls."""
    functions = list(_functions(without_comments(ptx)))
    bodies = {function.name: body for function in functions if (body := _block(function.body))}
    calls = {name: bodies.keys() & _USED_NAME.findall(body) for name, body in bodies.items()}
    kernels = (function.name for function in functions if function.is_kernel and function.name in bodies)
    return {kernel: [bodies[name] for name in reachable([kernel], calls)] for kernel in kernels}


def kernel_params(ptx: str) -> dict[str, list[DeclaredVariable]]:
    """By kernel symbol."""
    params = {}
    for function in _functions(without_comments(ptx)):
        if function.is_kernel:
            matches = map(_PARAM.match, function.params.split(","))
            params[function.name] = [DeclaredVariable(*match.groups("")) for match in matches if match]
    return params


def variables(ptx: str) -> dict[str, DeclaredVariable]:
    """By symbol."""
    return {parts[1]: DeclaredVariable(*parts) for parts in _VARIABLE.findall(without_comments(ptx))}


def typed_params(declared: list[DeclaredVariable], params: tuple[Param, ...]) -> tuple[Param, ...]:
    """The parameters that a cubin lists, with the names and types that its PTX declares."""
    if len(declared) != len(params):
        return params
    typed = []
    for declaration, param in zip(declared, params, strict=True):
        name = param.name if _GENERATED_NAME.search(declaration.name) else declaration.name
        typed.append(Param(name, declared_type(declaration, param.type)))
    if len({param.name for param in typed}) < len(typed):
        return tuple(Param(param.name, own.type) for param, own in zip(params, typed, strict=True))
    return tuple(typed)


def declared_type(declaration: DeclaredVariable | None, untyped: Type) -> Type:
    """The type of what a cubin lists as `untyped`, as far as its declaration tells."""
    if declaration is None:
        return untyped
    if handle := _HANDLE.search(declaration.directives):
        return Handle(handle[0], untyped.size)
    match = _TYPE.search(declaration.directives)
    if match is None:
        return untyped
    spelling, kind, width, size = match[0], match[1], int(match[2]) // 8, untyped.size
    if ".ptr" in declaration.directives and size == 8:
        return Pointer(f"{spelling} .ptr", size, dtype=None, const=False)
    single = size == width and not declaration.bracket
    whole = spelling if single else f"{spelling}[{size // width}]"
    if kind == "b" or size % width:
        return Untyped(whole, size)
    element = Scalar(spelling, width, f"float{match[2]}") if kind == "f" else Integer(spelling, width)
    return element if single else Repeated(whole, size, element, size // width)


def _functions(text: str) -> Iterator[_Function]:
    matches = list(_FUNCTION.finditer(text))
    ends = [match.start() for match in matches[1:]] + [len(text)]
    for match, end in zip(matches, ends, strict=False):
        yield _Function(match[1] == "entry", match[2], match[3] or "", text[match.end() : end])


def _block(text: str) -> str:
    """The braces that a function's text begins with, or nothing where it is only declared."""
    start = text.find("{")
    if start < 0 or (";" in text[:start] and ".pragma" not in text[:start]):
        return ""
    depth = 0
    for match in re.finditer("[{}]", text):
        depth += 1 if match[0] == "{" else -1
        if not depth:
            return text[start : match.end()]
    return text
