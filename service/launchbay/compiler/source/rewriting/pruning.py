"""Decides what to leave out of a program, so that a kernel either means what it did or fails to compile.

A declaration goes only if no device code mentions any name that it declares, so no lookup can change. A host function
whose name is mentioned keeps its signature, and so its part in overload resolution. Where a declaration that was kept
does not compile, its name is taken by an empty namespace: a use of it is then an error, and cannot find an outer name.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import cached_property
from typing import Protocol

from launchbay.compiler.source.headers.standins import REFUSED
from launchbay.compiler.source.parsing import syntax
from launchbay.compiler.source.parsing.declarations import Declaration, Role
from launchbay.compiler.source.parsing.macros import PASTES, may_be_pasted
from launchbay.compiler.source.parsing.mentions import Mentions
from launchbay.compiler.source.parsing.parsed_source import ParsedSource
from launchbay.compiler.source.parsing.text import Edit, Text, words
from launchbay.compiler.source.rewriting.introspection import Introspection

# Names that the language, or a library's template, calls without their being written.
_IMPLICIT = (syntax.OPERATOR, syntax.DESTRUCTOR, "begin", "end", "get", "swap")
_ALWAYS = (Role.KERNEL, Role.DEVICE_VARIABLE, Role.OPAQUE)
_HOST_TYPES = re.compile(
    r"\b(?:(?:torch|at)::Tensor|std::(?:(?:[io]|string|[io]?f)stream|string|vector|map|function|unique_ptr|shared_ptr)"
    r"|FILE|cu(?:blas|blasLt|dnn)Handle_t)\b"
)
_HOST_NAMESPACES = re.compile(r"using\s++namespace\s++(?:std::(?:chrono|filesystem|\w*literals)|cv|pybind11)\b")
_OPENED = re.compile(r"using\s++namespace\s++(?:\w*+::)*+(\w++)")
_LIBRARY_TYPES = re.compile(
    r"\b(?:std::(?:hash|(?:basic_)?string|vector|list|deque|map|set)|c10::(?:complex|Float8)|torch::Tensor|at::Tensor)"
)
_UNBOUND = ("static", "typedef", "using", "struct", "class", "union", "enum")  # the members that need no object
_PASTING_ROUNDS = 4


class Action(Enum):
    KEEP = auto()
    ADOPT = auto()  # a host function becomes a device function
    DECLARE = auto()  # a host function loses its body
    DROP = auto()
    BLOCK = auto()  # it is dropped, and its names are made unusable


class Selection(Protocol):
    """The part of a program that one build compiles."""

    keeps_launchers: bool
    words: set[str]  # that it may mention
    declared: set[str]

    def is_compiled(self, declaration: Declaration) -> bool: ...

    def edits(self, declaration: Declaration) -> Iterator[Edit]: ...


class Pruning:
    """`actions` has every declaration that is compiled, and those dropped for not compiling."""

    keeps_launchers = False

    def __init__(self, parsed: ParsedSource, roots: Iterable[str], *, default_device: bool = False) -> None:
        self._parsed = parsed
        self._default_device = default_device
        self.actions: dict[Declaration, Action] = {}
        self._mentions = Mentions(parsed.macros)
        self.words = self._mentions.words  # all that the remaining code may mention
        everything = list(walk(parsed.declarations))
        self.declared = {name for found in parsed.declarations if not found.specialisation for name in found.names}
        self._device_names = {name for found in everything if _may_be_defined_later(found) for name in found.names}
        self._specialisable = {name for one in everything if one.role is Role.DEVICE_FUNCTION for name in one.names}
        self._with_body = {name for found in everything if found.span.function for name in found.names}

        self._owners = {member: owner for owner in parsed.declarations for member in owner.members}
        # Code that is compiled and belongs to no declaration.
        self._loose = [*roots, *(fragment.code for fragment in parsed.fragments)]
        self._loose += (text for file in parsed.files for text in _between(file, parsed.by_file[file.name]))
        self._mentions.pending += [*words(" ".join(self._loose)), *_IMPLICIT]
        for declaration in parsed.declarations:
            self._offer(declaration, always=declaration.role in _ALWAYS or self._has_unnamed_effect(declaration))
        self._close()
        self._needed = set(self.words)  # by kernels, as opposed to device functions that nothing calls
        for declaration in parsed.declarations:
            if declaration.role is Role.DEVICE_FUNCTION:
                self._keep(declaration)
        self._close()

    def give_up(self, declaration: Declaration) -> bool:
        """Leaves out more of a declaration that did not compile, if that is safe."""
        if self._may_be_innocent(declaration):
            return False
        changes = self._fallback(declaration)
        self.actions |= changes
        return bool(changes)

    def _may_hide(self, use: Declaration) -> bool:
        """What a macro declares cannot be blocked, so the code in its namespace must not find an outer namesake."""
        scope = use.span.scope
        if use.role not in (Role.MACRO, Role.HOST_ONLY) or not scope or self.is_compiled(use):
            return False
        macros = self._parsed.macros
        unread = use.role is Role.MACRO and macros.function_like.isdisjoint(use.specifiers)
        declared = (macros.declared_by(use.specifiers) | (words(use.code) if unread else set())) & self.words
        data = (one for one in self.actions if one.role in (Role.SHARED, Role.DEVICE_VARIABLE)) if declared else ()
        if not (outer := {name for one in data if one.span.scope != scope for name in one.names & declared}):
            return False
        inside = (one.code for one in self.actions if one.span.scope[: len(scope)] == scope and one.names)
        return not outer.isdisjoint(macros.reached_from(words(" ".join(inside))))

    def _may_be_innocent(self, declaration: Declaration) -> bool:
        """Errors are known only by line, and nothing would miss a using-directive that went for its neighbour's."""
        opened = _OPENED.match(declaration.span.head)
        if not opened or declaration.file.masked_line(declaration.lines[0]).count(";") < 2:
            return False
        return opened[1] == "std" or any(opened[1] in one.span.scope for one in self._parsed.declarations)

    def is_device_variable_at(self, file: str | None, line: int | None) -> bool:
        found = self.compiled_at(file, line)
        return bool(found) and all(one.role is Role.DEVICE_VARIABLE for one in found)

    def compiled_at(self, file: str | None, line: int | None) -> list[Declaration]:
        """What to blame for an error on a line: the members there that could be left out, or else their class."""
        return list(self._blame(self._parsed.by_file.get(file or "", []), line or 0))

    def _blame(self, siblings: list[Declaration], line: int) -> Iterator[Declaration]:
        first = bisect_left(siblings, line, key=lambda declaration: declaration.lines[-1])
        last = bisect_right(siblings, line, key=lambda declaration: declaration.lines[0])
        for declaration in filter(self.is_compiled, siblings[first:last]):
            members = [member for member in self._blame(declaration.members, line) if self._fallback(member)]
            yield from members or [declaration]

    def is_compiled(self, declaration: Declaration) -> bool:
        return self.actions.get(declaration, Action.DROP) not in (Action.DROP, Action.BLOCK)

    def edits(self, declaration: Declaration) -> Iterator[Edit]:
        file, span = declaration.file, declaration.span
        action = self.actions.get(declaration, Action.DROP)
        if (hides := self._may_hide(declaration)) or self._is_missed(declaration, action):
            construct = "macro" if hides else "introspection"
            yield Edit(span.start, span.start, f'static_assert(false, "{REFUSED}{construct}");')
        if action in (Action.DROP, Action.BLOCK):
            yield Edit(span.start, span.start, self._placeholder(declaration, action))
            yield from file.erase(span.start, span.end)
            return
        if action is not Action.KEEP:
            yield Edit(declaration.specifiers_start, declaration.specifiers_start, " __device__ ")
        if action is Action.DECLARE and span.function:
            yield from file.erase(declaration.signature_end, span.end - 1)
            yield Edit(span.end - 1, span.end, ";")
        if declaration.instances_from is not None:
            yield from file.erase(declaration.instances_from, span.end - 1)
        for member in declaration.members:
            yield from self.edits(member)

    def _is_missed(self, found: Declaration, action: Action) -> bool:
        """Whether device code may ask about something that is gone, which would quietly give another answer."""
        untyped = action is Action.DECLARE and "auto" in found.specifiers and "->" not in found.span.head
        gone = untyped or action in (Action.DROP, Action.BLOCK)
        mentioned = found.runs_unnamed or not found.names.isdisjoint(self.words)
        return gone and mentioned and self._introspection.may_ask_about(found)

    @cached_property
    def _introspection(self) -> Introspection:
        kept = [one.code for one, action in self.actions.items() if action is not Action.DECLARE and not one.member]
        return Introspection(kept, self._parsed.macros, self.words)

    def _placeholder(self, declaration: Declaration, action: Action) -> str:
        known = declaration.member_names() if declaration.member else declaration.names
        names = sorted(known & self.words - {"", *_IMPLICIT})
        if declaration.member:
            if "virtual" in declaration.specifiers:  # which keeps the class's layout
                return f"__device__ virtual void __launchbay_virtual_{declaration.span.start}() = 0;"
            # A constructor bears on the class's layout, and a method on what a trait finds. No call can match these.
            uncallable = f"(struct __launchbay_tag_{declaration.span.start}&);"
            if declaration.role is Role.HOST_FUNCTION and "friend" not in declaration.specifiers:
                start = "__device__ explicit" if declaration.constructor else "__device__ void"
                return "".join(f"{start} {name}{uncallable}" for name in names if name not in self._parsed.macros)
            # A base class or an outer scope may have the same name.
            hidden = names if declaration.role in (Role.HOST_VARIABLE, Role.SHARED, Role.OPAQUE) else []
            return "".join(f"struct {name};" for name in hidden)
        variable = declaration.role is Role.HOST_VARIABLE and not declaration.members
        if action is Action.BLOCK or (variable and declaration.span.scope and not _is_qualified(declaration)):
            return "".join(f"namespace {name} {{}}" for name in names)
        return ""

    def _has_unnamed_effect(self, declaration: Declaration) -> bool:
        if declaration.role is Role.MACRO:
            return True
        if declaration.role is not Role.SHARED:
            return False
        # The names of a declaration made by way of macros are unknown, and a library may use a specialisation.
        foreign = declaration.specialisation and not declaration.names & self.declared
        made_by_macro = any(name in self._parsed.macros for name in declaration.names)
        return not declaration.names or foreign or made_by_macro or "enum" in declaration.specifiers

    def _offer(self, declaration: Declaration, *, always: bool) -> None:
        renamed = declaration.constexpr and any(name in self._parsed.macros for name in declaration.names)
        if always or renamed or not declaration.names.isdisjoint(self.words):
            self._keep(declaration)
        else:
            for name in declaration.names:
                self._mentions.waiting[name].append(declaration)

    def _keep(self, declaration: Declaration) -> None:
        if declaration in self.actions or (action := self._first_action(declaration)) is Action.DROP:
            return
        self.actions[declaration] = action
        code, position = declaration.file.code, declaration.span.start
        for member in declaration.members:
            self._mentions.pending += words(code[position : member.span.start])
            position = member.span.end
            by_name = member.role is Role.HOST_FUNCTION and not member.runs_unnamed
            self._offer(member, always=not by_name)
        end = declaration.signature_end if action is Action.DECLARE else declaration.span.end
        found = words(code[position:end])
        if declaration.role in (Role.KERNEL, Role.DEVICE_FUNCTION):  # to declare a name is not to use it
            found -= declaration.names - words(code[declaration.signature_end : end])
        self._mentions.pending += found

    def _first_action(self, declaration: Declaration) -> Action:
        role = declaration.role
        if role is Role.HOST_ONLY or (role is Role.HOST_VARIABLE and not self._default_device):
            return Action.DROP
        if role is Role.SHARED and _HOST_NAMESPACES.match(declaration.span.head):
            return Action.DROP
        if role is not Role.HOST_FUNCTION:
            return Action.KEEP
        if _HOST_TYPES.search(declaration.span.head):
            return Action.DROP
        device_names = self._specialisable if declaration.specialisation else self._device_names
        declared_for_device = not declaration.member and not declaration.names.isdisjoint(device_names)
        if declaration.constexpr or self._default_device or (declared_for_device and declaration.span.function):
            return Action.ADOPT
        return _without_body(declaration)

    def _fallback(self, declaration: Declaration) -> dict[Declaration, Action]:
        """What to do with a declaration that does not compile, and with others that must go with it."""
        owner = self._owners.get(declaration)
        if action := self._lesser_action(declaration):
            return {declaration: action}
        if declaration.role is Role.SHARED and declaration.specialisation and declaration.names <= self.declared:
            # A use of it would select the template itself, so that goes too.
            family = (one for one in self.actions if one.names & declaration.names and one.role is Role.SHARED)
            return {one: Action.DROP if one.specialisation else Action.BLOCK for one in family if not one.member}
        if owner and declaration.member_names() and self._is_only_a_scope(owner):
            as_type = _use_as_type(owner)
            users = (one for one in owner.members if one in self.actions and as_type.search(one.code))
            return dict.fromkeys([declaration, *users], Action.DROP)
        return {}

    def _lesser_action(self, declaration: Declaration) -> Action | None:
        role, action = declaration.role, self.actions[declaration]
        needed = not declaration.names.isdisjoint(self._needed)
        if role is Role.HOST_FUNCTION:
            if action is Action.ADOPT and declaration.span.function:
                return _without_body(declaration)
            return Action.BLOCK if declaration.constexpr else Action.DROP
        if role is Role.KERNEL and not declaration.span.function:
            return None if declaration.names & self._with_body else Action.DROP
        if role is Role.DEVICE_FUNCTION:
            # A fault in the main file's own device code is reported, whether or not a kernel calls it yet.
            optional = declaration.file is not self._parsed.main or "__host__" in declaration.specifiers
            return Action.DROP if optional and not needed and not declaration.runs_unnamed else None
        if role is Role.SHARED and (declaration.specialisation or _is_qualified(declaration)):
            unused = not needed and declaration.names <= self.declared
            return Action.DROP if unused or _LIBRARY_TYPES.search(declaration.span.head) else None
        return Action.BLOCK if role in (Role.SHARED, Role.MACRO, Role.HOST_VARIABLE) else None

    def _is_only_a_scope(self, owner: Declaration) -> bool:
        """Whether all other compiled code names the class only before "::", and so never depends on its layout."""
        if owner.role is not Role.SHARED or owner.variables or len(owner.names) != 1:
            return False
        (name,) = owner.names
        others = [one for one in self.actions if self.is_compiled(one) and not one.member]
        texts = [one.code for one in others if one is not owner and (one.names != owner.names or one.span.body)]
        texts += [*self._loose, *self._parsed.macros.bodies(self.words)]
        pasted = PASTES in self.words and may_be_pasted(name, self.words - {name})
        return not pasted and not any(map(_use_as_type(owner).search, texts))

    def _close(self) -> None:
        self._mentions.follow(self._keep)
        for _ in range(_PASTING_ROUNDS if PASTES in self.words else 0):
            self._mentions.pending += [name for name in self._mentions.waiting if may_be_pasted(name, self.words)]
            self._mentions.follow(self._keep)


def walk(declarations: Iterable[Declaration]) -> Iterator[Declaration]:
    for declaration in declarations:
        yield declaration
        yield from walk(declaration.members)


def _between(file: Text, declarations: list[Declaration]) -> Iterator[str]:
    """The hidden branches that belong to no declaration, and so are compiled as they stand."""
    for start, end, _ in file.hidden:
        index = bisect_right(declarations, start, key=lambda declaration: declaration.span.start)
        if not index or declarations[index - 1].span.end <= start:
            yield file.code[start:end]


def _use_as_type(owner: Declaration) -> re.Pattern[str]:
    """Matches a class's name other than before "::", and before a member whose address would lead back to the class."""
    bound = (one for one in owner.members if one.specifiers.isdisjoint(_UNBOUND))
    members = "|".join(re.escape(name) for one in bound for name in one.member_names() if name) or "(?!)"
    return re.compile(rf"\b{min(owner.names)}\b(?!\s*+(?:<[^<>;{{}}]*+>\s*+)?::\s*+(?!(?:{members})\b))")


def _is_qualified(declaration: Declaration) -> bool:
    return declaration.declarator is not None and declaration.declarator.qualified


def _without_body(function: Declaration) -> Action:
    """A definition of what is declared elsewhere cannot be made a declaration, unless it is a specialisation."""
    repeats = _is_qualified(function) and not function.member and not function.specialisation
    return Action.DROP if repeats else Action.DECLARE


def _may_be_defined_later(declaration: Declaration) -> bool:
    """A definition or specialisation need not repeat the execution space of a device function."""
    return declaration.role is Role.DEVICE_FUNCTION and (declaration.template or not declaration.span.function)
