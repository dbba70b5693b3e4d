"""Reads a compiler's or the assembler's log, and words the error for a failed build."""

import re
from collections.abc import Callable, Collection, Sequence
from typing import Literal

import msgspec

from launchbay.compiler import toolkit
from launchbay.protocol.errors import CompileError
from launchbay.protocol.results import Diagnostic

MAX_DIAGNOSTICS, _MAX_MESSAGE, _MAX_LOG = 200, 2000, 1 << 16
_KIND = r"(?P<kind>(?i:(?:catastrophic |internal |command-line )?error|fatal|warning|note|remark))(?: #[\w-]+)?"
_LOCATED = re.compile(rf"(?P<file>\S.{{0,4096}}?)\((?P<line>\d{{1,9}})\): {_KIND}: (?P<message>.*)")
_UNLOCATED = re.compile(rf"(?:(?:ptxas|nvlink|nvrtc|At end of source)\b.{{0,100}}?)?{_KIND} *: (?P<message>.*)")
_WARNING = re.compile(
    r"^(\S.{0,4096}?)\((\d{1,9})\): (?:warning|note) #(\d+)-D: (variable)?.*\n(?: .*\n)*+\n?", re.MULTILINE
)
_MARKED = re.compile(r"^(\S.{0,4096}?)\((\d{1,9})\): error.*\n(?: .*\n)*?( .*)\n( ++)\^", re.MULTILINE)
_SUMMARY = "Ptx assembly aborted due to errors"
_UNUSED = ("177", "550")
_SEVERITIES: dict[str, Literal["warning", "note"]] = {"warning": "warning", "note": "note", "remark": "note"}
_REMARK = re.compile(r"^Remark: The warnings can be suppressed.*\n\n?", re.MULTILINE)
_OLD_CARD = re.compile(r"^(?:\w+ ?:? ?warning ?: )?Architectures prior to .* are deprecated.*\n?", re.MULTILINE)
ASSEMBLER_MESSAGE = re.compile(r"^ptxas [^;\n]*, line (\d{1,9}); (error|fatal|warning) *: ", re.MULTILINE)
PTX_SOURCE = re.compile(r'\.file\s+(\d+) "(.*?)"')
_PTX_LOCATION = re.compile(r"(?:\.loc\s+|inlined_at )(\d+) (\d+)")
_INSTANTIATED = re.compile(r" at line (\d{1,9})(?: of (.+))?$")


def parse(log: str, files: Collection[str]) -> list[Diagnostic]:
    """A fault within a library's template is placed at the line in `files` that led to it."""
    found: list[Diagnostic] = []
    for line in _OLD_CARD.sub("", log).split("\n"):
        if not line.endswith(_SUMMARY) and (match := _LOCATED.match(line) or _UNLOCATED.match(line)):
            place = match.groupdict()
            number = int(place["line"]) if "line" in place else None
            message = match["message"].strip()[:_MAX_MESSAGE]
            found.append(
                Diagnostic(_SEVERITIES.get(match["kind"].lower(), "error"), place.get("file"), number, message)
            )
        elif found and found[-1].file not in files and (origin := _INSTANTIATED.search(line)) and origin[2] in files:
            found[-1] = Diagnostic(found[-1].severity, origin[2], int(origin[1]), found[-1].message)
    return found


def marked_words(log: str) -> dict[tuple[str, int], str]:
    """By file and line, the word that the line's first error points to."""
    found: dict[tuple[str, int], str] = {}
    for file, line, text, indent in _MARKED.findall(log):
        found.setdefault((file, int(line)), "".join(re.findall(r"^\w+", text[len(indent) :])))
    return found


def tidied(log: str, files: Collection[str], is_local: Callable[[str, int], bool]) -> str:
    """The log without the service's own paths, and with only the warnings that are about `files`.

    With the host code gone much seems unused, so of those warnings only ones about a function's variables stay.
    """

    def if_wanted(warning: re.Match[str]) -> str:
        file, line, number, variable = warning.groups()
        wanted = file in files and (number not in _UNUSED or (variable and is_local(file, int(line))))
        return warning[0] if wanted else ""

    for folder in toolkit.include_dirs():
        log = log.replace(f"{folder}/", "")
    return _REMARK.sub("", _WARNING.sub(if_wanted, log))


def with_source_lines(log: str, ptx: str, files: Collection[str]) -> str:
    """Restates the assembler's messages, which give lines of the PTX, at the lines of `files` that they came from."""
    names = {number: path.lstrip("/") for number, path in PTX_SOURCE.findall(ptx)}
    places = []
    place = ""
    for line in ptx.split("\n"):
        for number, source_line in _PTX_LOCATION.findall(line):
            if names.get(number) in files:
                place = f"{names[number]}({source_line})"
                break
        places.append(place)

    def restated(message: re.Match[str]) -> str:
        found = places[min(int(message[1]), len(places)) - 1]
        return f"{found}: {message[2]}: " if found else message[0]

    return ASSEMBLER_MESSAGE.sub(restated, log)


def error(message: str, file: str | None = None, line: int | None = None) -> Diagnostic:
    return Diagnostic("error", file, line, message)


def failure(diagnostics: Sequence[Diagnostic], log: str = "") -> CompileError:
    errors = [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
    if not errors:
        errors = [error(log.strip()[-_MAX_MESSAGE:] or "the compiler failed without a message")]
        diagnostics = [*errors, *diagnostics]
    first = errors[0]
    detail = f"{first.file} line {first.line}: {first.message}" if first.line else first.message
    if len(errors) > 1:
        detail += f' ("diagnostics" has {len(errors) - 1} more)'
    errors_first = sorted(diagnostics, key=lambda diagnostic: diagnostic.severity != "error")[:MAX_DIAGNOSTICS]
    return CompileError(detail, diagnostics=msgspec.to_builtins(errors_first), log=shortened_log(log))


def shortened_log(log: str) -> str:
    log = _OLD_CARD.sub("", log)  # a warning about the server's card, which no request can mend
    return log if len(log) <= _MAX_LOG else log[:_MAX_LOG] + "\n[the rest is left out]"
