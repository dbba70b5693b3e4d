"""Reads NVRTC's log, and words the error for a failed build."""

import re
from collections.abc import Sequence
from typing import Literal

import msgspec

from launchbay.protocol.errors import CompileError
from launchbay.protocol.results import Diagnostic

_MAX_DIAGNOSTICS, _MAX_MESSAGE, _MAX_LOG = 200, 2000, 1 << 16
_KIND = r"(?P<kind>(?i:(?:catastrophic |internal |command-line )?error|fatal|warning|note|remark))(?: #[\w-]+)?"
_LOCATED = re.compile(rf"(?P<file>\S.{{0,4096}}?)\((?P<line>\d{{1,9}})\): {_KIND}: (?P<message>.*)")
_UNLOCATED = re.compile(rf"(?:(?:ptxas|nvrtc|At end of source)\b.{{0,100}}?)?{_KIND} *: (?P<message>.*)")
_INSTANTIATED = re.compile(r" at line (\d{1,9})(?: of (.+))?$")


def parse(log: str, files: Sequence[str]) -> list[Diagnostic]:
    """A fault within a library's template is placed at the line in `files` that led to it."""
    found: list[Diagnostic] = []
    for line in log.split("\n"):
        if match := _LOCATED.match(line) or _UNLOCATED.match(line):
            place = match.groupdict()
            number = int(place["line"]) if "line" in place else None
            message = match["message"].strip()[:_MAX_MESSAGE]
            found.append(Diagnostic(_severity(match["kind"]), place.get("file"), number, message))
        elif found and found[-1].file not in files and (origin := _INSTANTIATED.search(line)) and origin[2] in files:
            found[-1] = Diagnostic(found[-1].severity, origin[2], int(origin[1]), found[-1].message)
    return [diagnostic for diagnostic in found if not diagnostic.message.startswith("The warnings can be suppressed")]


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
    errors_first = sorted(diagnostics, key=lambda diagnostic: diagnostic.severity != "error")
    return CompileError(detail, diagnostics=msgspec.to_builtins(shortened(errors_first)), log=shortened_log(log))


def shortened(diagnostics: Sequence[Diagnostic]) -> list[Diagnostic]:
    return list(diagnostics[:_MAX_DIAGNOSTICS])


def shortened_log(log: str) -> str:
    return log if len(log) <= _MAX_LOG else log[:_MAX_LOG] + "\n[the rest is left out]"


def _severity(kind: str) -> Literal["error", "warning", "note"]:
    kind = kind.lower()
    if kind in ("note", "remark"):
        return "note"
    return "warning" if kind == "warning" else "error"
