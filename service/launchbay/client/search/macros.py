"""Finds the macros of a space that cannot change the code, whose ranking would be one of noise."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from launchbay.client.encoding import RequestEncoder
from launchbay.client.search.space import VARIANTS
from launchbay.protocol.code import CODE_FIELDS
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.results import Notice, Variant
from launchbay.recording.cpp_text import without_comments_and_literals

_CODE = (*CODE_FIELDS, "kernel", "entry", "headers")
_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(if|endif|define)\w*[ \t]*(\w*)", re.MULTILINE)


def check(macros: Iterable[str], fields: Mapping[str, Any], lists: Mapping[str, list[Any]]) -> list[str]:
    """Refuses a macro that the source defines anew, and gives those that the code never names."""
    if any(name in each for each in lists.get(VARIANTS, ()) for name in (*CODE_FIELDS, "headers", "steps")):
        return []
    code = RequestEncoder(send_code=True).launch({name: fields.get(name) for name in _CODE})
    if not code.get("source") or fields.get("steps"):
        return []
    fixed = _always_defined(code["source"])
    for name in macros:
        if name in fixed:
            raise InvalidRequest(
                f"the source has its own #define {name}, which would replace every value that is tried. "
                f"Remove that line, or put it between #ifndef {name} and #endif."
            )
    values = [*(fields.get("defines") or {}).values(), *lists.values(), code.get("kernel")]
    words = set(re.findall(r"\w+", " ".join([code["source"], *code.get("headers", {}).values(), str(values)])))
    return [name for name in macros if name.isidentifier() and name not in words]


def _always_defined(source: str) -> set[str]:
    names, depth = set(), 0
    for directive, name in _DIRECTIVE.findall(without_comments_and_literals(source)):
        depth += (directive == "if") - (directive == "endif")
        if directive == "define" and depth == 0:
            names.add(name)
    return names


def without_effect(unnamed: Iterable[str], tried: Sequence[Variant]) -> list[Notice]:
    """A setting that the code does not name may still decide the geometry. Then no two variants are alike."""
    return [
        Notice("unused_setting", f'"{name}" was varied as a macro, but the code never names it. Check its spelling.')
        for name in unnamed
        if len({repr(each.settings | {"defines": each.settings["defines"] | {name: None}}) for each in tried})
        < len(tried)
    ]
