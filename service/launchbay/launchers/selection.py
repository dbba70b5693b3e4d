"""Finds a source's launchers, and decides which of its declarations their build needs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from launchbay.compiler.source.headers.standins import PREFIX
from launchbay.compiler.source.parsing import syntax
from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.macros import LAUNCHES, PASTES
from launchbay.compiler.source.parsing.mentions import Mentions
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import WORD, Edit, Text, words
from launchbay.launchers.effects import StartEffects
from launchbay.protocol.code import OPENS_LAUNCH

_LAUNCHING = (LAUNCHES, "cudaLaunchKernel", "cudaLaunchKernelEx", "cudaLaunchKernelExC", "cudaLaunchCooperativeKernel")
_CALLED_UNNAMED = (syntax.OPERATOR, syntax.DESTRUCTOR, "begin", "end", "get", "swap")
_THROW = re.compile(r"\bthrow\b(?!\s*+\(\s*+\))(\s*+;)?")
_TRY = re.compile(r"\btry(?=\s*+\{)")
_CATCH = re.compile(r"\bcatch\s*+(\()")
_BRACE = re.compile(r"\s*+(\{)")
_ARCH = re.compile(r"\b__CUDA_ARCH__\b")
_TARGET = re.compile(r"\bNV_(?:(IS_HOST)|IS_DEVICE|(?:PROVIDES|IS_EXACTLY|HAS_FEATURE)_SM_\w+)\b")
_LONG_LITERAL = r"(?<![\w.])(?:(?:\d*+\.\d*+|\d++(?=e))(?:e[-+]?\d++)?|0x[\da-f.]++p[-+]?\d++)l\b"
# A literal that is all of a narrower variable's value is only rounded.
_LONG_DOUBLE = re.compile(
    rf"\b(?:double|float)[\w\s]++=[\s-]*+{_LONG_LITERAL}\s*+;|(\blong\s++double\b|\bdouble\s++long\b|{_LONG_LITERAL})",
    re.IGNORECASE,
)
# The built-in functions that nvcc lets only device code call.
_INTRINSIC = re.compile(
    r"atomic(Add|Sub|Exch|Min|Max|Inc|Dec|CAS|And|Or|Xor)(_block|_system)?|h2?(exp(2|10)?|log(2|10)?|r?sqrt|rcp|sin|cos)"
    r"|h2?(ceil|floor|rint|trunc)|__(exp|exp10|log|log2|log10|sin|cos|tan|tanh|sincos|pow|saturate|fdivide)f"
    r"|__[fd](add|sub|mul|div|rcp|sqrt|rsqrt|maf?)_r[nzud]|__(float|double|u?int|u?ll)2(float|double|u?int|u?ll)_r[nzud]"
    r"|__(float|double|u?int|longlong)_as_(float|double|u?int|longlong)|__(popc|clz|ffs|brev)(ll)?|__u?mul(24|hi|64hi)"
    r"|__(u?sad|u?rhadd|uhadd|byte_perm|funnelshift_\w+|dp[24]a\w*|hfma\w*|ld(g|c[agsv]|lu)|activemask|nanosleep|trap)"
    r"|__(sync(threads|warp)|threadfence|shfl|ballot|(all|any|match|reduce)_\w*sync|cvta_)\w*"
)
_CALLED = re.compile(r"(?<![\w:.])(?<!->)(\w++)\s*+\(")


def text_of(declaration: Declaration) -> str:
    return declaration.file.code[declaration.span.start : declaration.span.end]


def _mentions(declaration: Declaration) -> set[str]:
    text = text_of(declaration)
    return words(text) | ({LAUNCHES} if OPENS_LAUNCH.search(text) else set())


def _runs_on_host(declaration: Declaration) -> bool:
    return declaration.role is Role.HOST_FUNCTION or bool(declaration.members)


def name_of(function: Declaration) -> str:
    return function.qualified(min(function.names))


def host_functions(parsed: ParsedSource) -> list[Declaration]:
    """The definitions that a request can name as its entry. A template takes its arguments in that name."""
    found = [one for one in parsed.declarations if one.role is Role.HOST_FUNCTION and one.span.function]
    return [one for one in found if one.names.isdisjoint(("main", *_CALLED_UNNAMED)) and not one.specialisation]


def find_launchers(parsed: ParsedSource) -> tuple[list[Declaration], list[Declaration]]:
    """The functions other than templates and main that lead to a launch, and those of them that no other leads to."""
    mentions = {
        one: parsed.macros.reached_from(_mentions(one) - one.names)
        for one in parsed.declarations
        if _runs_on_host(one) and "main" not in one.names
    }
    users: dict[str, list[Declaration]] = defaultdict(list)
    for declaration, used in mentions.items():
        for word in used:
            users[word].append(declaration)
    launching: set[Declaration] = set()
    pending = list(_LAUNCHING)
    while pending:
        for declaration in users.pop(pending.pop(), ()):
            launching.add(declaration)
            pending += declaration.names
    called = {word for one in launching for word in mentions[one]}
    launchers = [one for one in host_functions(parsed) if one in launching and not one.template]
    launchers = [one for one in launchers if not (one.declarator and one.declarator.qualified)]
    return launchers, [one for one in launchers if called.isdisjoint(one.names)] or launchers


class HostSelection:
    """All that the `roots` mention, directly or not. Kernels keep only their signatures.

    Without `bodies`, host functions do so too.
    """

    keeps_launchers = True

    def __init__(self, parsed: ParsedSource, roots: Iterable[str], *, bodies: bool) -> None:
        self._parsed = parsed
        self._bodies = bodies
        self.start_effects = StartEffects(parsed)
        self._mentions = Mentions(parsed.macros)
        self.mentioned = self._mentions.words
        self.words: set[str] = set()  # those of them that the compiler's stand-in headers are to supply
        self.declared = {name for one in parsed.declarations if not one.specialisation for name in one.names}
        self.kept: dict[Declaration, set[str]] = {}  # with the words that each one mentions
        self.refused: dict[Declaration, int] = {}  # functions whose body only reports the reason of this number
        self.dropped: set[Declaration] = set()
        self._mentions.pending += [*roots, *_CALLED_UNNAMED]
        self._mentions.pending += (word for file in parsed.fragments for word in words(file.code))
        self._mentions.pending += (
            word for file in parsed.files for each in file.hidden for word in words(_hidden(file, each))
        )
        for declaration in parsed.declarations:
            if self._has_unknown_names(declaration) or (bodies and self.runs_source_code(declaration)):
                self._keep(declaration)
            for name in declaration.names - {"main"}:
                self._mentions.waiting[name].append(declaration)
        self._mentions.follow(self._keep)
        if PASTES in self.mentioned:
            self._mentions.pending += self._mentions.waiting
            self._mentions.follow(self._keep)

    def _has_unknown_names(self, declaration: Declaration) -> bool:
        macros = self._parsed.macros
        if declaration.role is Role.HOST_ONLY:
            first = WORD.search(text_of(declaration))
            return first is not None and first[0] in macros
        unnamed = not declaration.names or any(name in macros for name in declaration.names)
        foreign = declaration.specialisation and declaration.names.isdisjoint(self.declared)
        return unnamed or foreign or declaration.role in (Role.MACRO, Role.OPAQUE)

    def runs_source_code(self, declaration: Declaration) -> bool:
        """Whether it is a variable whose constructor or initializer may be the source's own, and change others."""
        if declaration.role is not Role.HOST_VARIABLE:
            return declaration.instances_from is not None or self.start_effects.changes_others(declaration)
        return not self.declared.isdisjoint(words(text_of(declaration)) - declaration.names)

    def _keep(self, declaration: Declaration) -> None:
        if declaration not in self.kept:
            end = declaration.signature_end if self._loses_body(declaration) else declaration.span.end
            self.kept[declaration] = words(declaration.file.code[declaration.span.start : end])
            self._mentions.pending += self.kept[declaration]

    def _loses_body(self, declaration: Declaration) -> bool:
        unwanted = not self._bodies and declaration.role is Role.HOST_FUNCTION and not declaration.constexpr
        return declaration.span.function and (
            declaration.role is Role.KERNEL or unwanted or self._is_for_kernels(declaration)
        )

    def _is_for_kernels(self, function: Declaration) -> bool:
        """Other than one whose body gives a constant or a type."""
        said = self._parsed.macros.reached_from(function.specifiers)
        return (
            function.role is Role.DEVICE_FUNCTION
            and "__device__" in said
            and said.isdisjoint(("__host__", "constexpr", "auto"))
            and not function.constructor
        )

    def is_compiled(self, declaration: Declaration) -> bool:
        return declaration in self.kept and declaration not in self.dropped

    def at(self, file: str | None, line: int | None) -> list[Declaration]:
        """The compiled declarations on a line, and in a class its functions there."""
        found = [one for one in self._parsed.by_file.get(file or "", ()) if self.is_compiled(one)]
        return list(self._innermost(found, line))

    def _innermost(self, siblings: list[Declaration], line: int | None) -> Iterator[Declaration]:
        for declaration in siblings:
            if line in declaration.lines and declaration not in self.dropped:
                inner = self._innermost(declaration.members, line)
                yield from [member for member in inner if member.declarator] or [declaration]

    def edits(self, declaration: Declaration) -> Iterator[Edit]:
        file, span = declaration.file, declaration.span
        if declaration in self.dropped or not (declaration.member or declaration in self.kept):
            yield from file.erase(span.start, span.end)
        elif declaration in self.refused or self._loses_body(declaration):
            refusal = f"::__launchbay::refuse({self.refused.get(declaration, 0)});"
            if self._is_for_kernels(declaration):
                refusal = "::__launchbay::device_function(nullptr);"
            yield from file.erase(declaration.signature_end, span.end - 1)
            yield Edit(span.end - 1, span.end, "{}" if declaration.role is Role.KERNEL else f"{{ {refusal} }}")
        for member in declaration.members:
            yield from self.edits(member)


def _hidden(file: Text, branch: tuple[int, int, int]) -> str:
    return file.code[branch[0] : branch[1]]


def host_rewrites(file: Text, foreign: set[str]) -> Iterator[Edit]:
    """Device code has no exceptions and no long double, and a host is no GPU. It does not declare `foreign` words."""

    def matches(pattern: re.Pattern[str], text: str, sign: str) -> Iterable[re.Match[str]]:
        return pattern.finditer(text) if re.search(sign, text) else ()  # the sign is far quicker to look for

    intrinsics = set(filter(_INTRINSIC.fullmatch, foreign))
    for found in _CALLED.finditer(file.masked) if intrinsics else ():
        if found[1] in intrinsics:
            yield Edit(*found.span(1), f"__LAUNCHBAY_INTRINSIC({found[1]}")
            yield Edit(found.end() - 1, found.end(), ",")
    for found in matches(_ARCH, file.masked, "__CUDA_ARCH__"):
        yield Edit(*found.span(), PREFIX + found[0])
    for found in matches(_TARGET, file.masked, "NV_"):
        yield Edit(*found.span(), "NV_ANY_TARGET" if found[1] else "NV_NO_TARGET")
    for found in matches(_LONG_DOUBLE, file.masked, r"[lL](?:ong|(?<=[\d.].))"):
        if found[1]:
            yield Edit(*found.span(1), f"{PREFIX}long_double")  # which nothing declares
    for found in matches(_THROW, file.masked, "throw"):
        yield Edit(*found.span(), "::__launchbay::Throw() = " + ("0;" if found[1] else ""))
    for found in matches(_TRY, file.view, "try"):
        yield Edit(*found.span(), "if (::__launchbay::TryBlock __launchbay_try; false) {} else")
    for found in matches(_CATCH, file.view, "catch"):
        brace = _BRACE.match(file.view, file.closing.get(found.start(1), found.end()))
        if brace and brace.start(1) in file.closing:
            yield from file.erase(found.start(), file.closing[brace.start(1)] - 1)
            yield Edit(file.closing[brace.start(1)] - 1, file.closing[brace.start(1)], "")
