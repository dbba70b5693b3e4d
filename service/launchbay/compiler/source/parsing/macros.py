"""What a program's macros may expand to. Conditions are not evaluated, so every definition of a name counts."""

import re
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from functools import cached_property

from launchbay.compiler.graphs import reachable
from launchbay.compiler.source.parsing.text import Text, words

KERNEL_SPACES = frozenset(("__global__", "CUTLASS_GLOBAL"))
FUNCTION_SPACES = KERNEL_SPACES | {"__device__", "C10_DEVICE", "C10_HOST_DEVICE", "_CCCL_DEVICE", "_CCCL_HOST_DEVICE"}
FUNCTION_SPACES |= {"CUTLASS_DEVICE", "CUTLASS_HOST_DEVICE", "CUTE_DEVICE", "CUTE_HOST_DEVICE", "CUTE_HOST_RTC"}
MEMORY_SPACES = frozenset(("__device__", "__constant__", "__managed__", "__shared__"))
ATTRIBUTES = frozenset(
    (
        *("__attribute__", "__declspec", "alignas", "__align__", "__builtin_align__"),
        *("__launch_bounds__", "__cluster_dims__", "__block_size__", "__maxnreg__"),
    )
)
SPECIFIERS = FUNCTION_SPACES | MEMORY_SPACES | {"__host__", "__forceinline__", "__noinline__", "__inline__", "__inline"}
SPECIFIERS |= {"__restrict__", "__restrict", "__grid_constant__", "__forceinline", "__cdecl", "__stdcall"}

# Beside its identifiers, a macro's words hold these marks of what its body does.
PASTES, LAUNCHES, SPECIALISES, STRUCTURAL, QUOTES = "##", "<<<", "template<>", "{;}", "#"
SPECIALISATION = re.compile(r"\btemplate\s*+<\s*+>|\b(?:struct|class)\s++[\w:#]++\s*+<")

_PACKS, _PACK = "#pack", re.compile(r'\(\s*+"?\s*+pack\s*+\(')
_ONLY_CALLS = re.compile(r"(?:\w++\s*+\(.*\))?", re.DOTALL)
_DEFINITION = re.compile(r"\s*+(\w+)(\([^()]*\))?(.*)", re.DOTALL)
_DECORATIONS = SPECIFIERS | ATTRIBUTES | {"inline", "static", "extern", "constexpr"}
_DECLARED = re.compile(r"\b(\w++)\s*+(?:[=;,:\[{(}]|$)")
_INNERMOST_GROUP = re.compile(r"\([^()]*+\)")
_INNERMOST_BLOCK = re.compile(r"\{[^{}]*+\}")
_ARGUMENTS = re.compile(r"(?<=\w)\s*+@")
_MAX_NESTING, _MAX_PASTED_NAME = 8, 128


class Macros:
    def __init__(self, files: Iterable[Text], defines: Mapping[str, str]) -> None:
        self.words: dict[str, set[str]] = {}
        self.function_like: set[str] = set()
        self._bodies: dict[str, list[str]] = defaultdict(list)
        self._users: dict[str, set[str]] = defaultdict(set)
        for name, value in defines.items():
            self._add(f"{name} {value}", value)
        for file in files:
            for line in file.directives:
                if line.keyword == "define" and not line.dead:
                    self._add(line.rest, file.raw[line.start : line.end])

    def __contains__(self, name: str) -> bool:
        return name in self.words

    def _add(self, definition: str, with_literals: str) -> None:
        if not (match := _DEFINITION.match(definition)):
            return
        name, parameters, body = match[1], match[2], match[3].strip()
        found = words(body) - words(parameters or "")
        marks = {PASTES: "##" in body, LAUNCHES: "<<<" in body, STRUCTURAL: any(mark in body for mark in "{;}")}
        marks[SPECIALISES] = bool(SPECIALISATION.search(body))
        marks[QUOTES] = "#" in body.replace("##", "")
        marks[_PACKS] = bool(_PACK.search(with_literals))
        found |= {mark for mark, present in marks.items() if present}
        self.words.setdefault(name, set()).update(found)
        self._bodies[name].append(body)
        if parameters:
            self.function_like.add(name)
        for word in found:
            self._users[word].add(name)

    @property
    def mentioned(self) -> set[str]:
        """The words of all macros' bodies."""
        return set(self._users)

    def leading_to(self, targets: Iterable[str]) -> set[str]:
        """The target words, and each macro whose expansion may hold one."""
        return reachable(targets, self._users)

    def reached_from(self, names: Iterable[str]) -> set[str]:
        """The names, and each word that their expansions may hold."""
        return reachable(names, self.words)

    def starts_with(self, name: str, pattern: re.Pattern[str]) -> bool:
        """Whether it is a macro, and each of its bodies is one statement that starts so."""
        return name in self and all(pattern.match(body) and ";" not in body[:-1] for body in self._bodies[name])

    def body_of(self, name: str) -> str | None:
        """Of a macro without parameters that is defined once."""
        return self._bodies[name][0] if self.is_defined_once(name) and name not in self.function_like else None

    def is_defined_once(self, name: str) -> bool:
        return len(self._bodies.get(name, ())) == 1

    def bodies(self, names: Iterable[str]) -> list[str]:
        return [body for name in names for body in self._bodies.get(name, ())]

    def declared_by(self, use: set[str]) -> set[str]:
        """The data and types that a use of macros, which has these words, may declare in its own scope."""
        found = set()
        for name in self.reached_from(use) & self.words.keys():
            body = " ".join(self._bodies[name])
            for _ in range(_MAX_NESTING):
                body = _INNERMOST_GROUP.sub("@", body if "enum" in body else _INNERMOST_BLOCK.sub(";", body))
            declared = set(_DECLARED.findall(body))
            found |= declared | (set() if declared <= self.words[name] else use)  # the others are parameters
        return found

    def packs(self, file: Text, start: int, end: int) -> bool:
        """Whether this code may hold a _Pragma("pack(...)"), which changes the layout of the structs after it."""
        if len(self._pragmas) == 1 and file.code.find("_Pragma", start, end) < 0:
            return False
        used = self._pragmas & words(file.code[start:end])
        return bool(used and (used & self._packing or _PACK.search(file.raw, start, end)))

    def is_pragma(self, name: str) -> bool:
        """Whether a use of the name is nothing but pragmas."""
        return name in self._pragmas and all(map(_ONLY_CALLS.fullmatch, self._bodies.get(name, ())))

    @cached_property
    def _pragmas(self) -> set[str]:
        return self.leading_to(["_Pragma"])

    @cached_property
    def _packing(self) -> set[str]:
        return self.leading_to([_PACKS])

    @cached_property
    def decorations(self) -> set[str]:
        """Macros that stand only for specifiers and attributes, or for nothing."""
        content = {}
        for name, bodies in self._bodies.items():
            text = " ".join(bodies)
            for _ in range(_MAX_NESTING):
                text = _INNERMOST_GROUP.sub("@", text)
            content[name] = set(_ARGUMENTS.sub(" ", text).replace('"', " ").split()) - _DECORATIONS
        found: set[str] = set()
        for _ in range(_MAX_NESTING):
            found |= {name for name, rest in content.items() if rest <= found}
        return found

    @cached_property
    def complete(self) -> set[str]:
        """Macros whose use needs no semicolon to end it."""
        structural = self.leading_to([STRUCTURAL])
        return {
            name
            for name, bodies in self._bodies.items()
            if name in structural and any(body.endswith((";", "{", "}", ")")) or body in structural for body in bodies)
        }


def may_be_pasted(name: str, pieces: Container[str]) -> bool:
    """Whether ## can put the name together from the pieces."""
    cuts = [0]
    for end in range(1, min(len(name), _MAX_PASTED_NAME) + 1):
        if any(name[cut:end] in pieces for cut in cuts):
            cuts.append(end)
    return cuts[-1] == len(name)
