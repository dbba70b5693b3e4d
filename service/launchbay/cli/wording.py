"""The server's messages name the fields of a request. These are the same messages, with options in their place."""

import re
from collections.abc import Mapping
from typing import Any

from launchbay.protocol.errors import LaunchbayError

_PHRASES = {
    'Give it in "args".': "Give each argument as NAME=VALUE, such as n=1000, x=x.npy or y=zeros:1000.",
    '[1, 2] or {"shape": [2]}': "x.npy, zeros:2 or [1,2]",
    ', or set "reinterpret": true to pass the bytes as they are': ": convert it with NumPy's astype",
    'its own "threads", or "grid" and "block"': "--reference-threads, or --reference-grid and --reference-block",
}
_GEOMETRY = ("kernel", "threads", "grid", "block", "shared_bytes")
_OTHERS = ("cluster", "cooperative", "device", "timeout", "compare", "trials", "benchmark", "sanitize", "profile")
_SINGULAR = {"globals": "--global", "outputs": "--output", "options": "--option", "expect": "--expect"}


def with_options(error: LaunchbayError, fields: Mapping[str, Any]) -> str:
    detail = error.detail
    prefix = "--reference-" if error.extra.get("origin") == "reference" else "--"
    options = {name: prefix + name.replace("_", "-") for name in _GEOMETRY}
    options |= {name: f"--{name}" for name in _OTHERS} | _SINGULAR
    for phrase, replacement in _PHRASES.items():
        if phrase in detail:
            detail = detail.replace(phrase, replacement)
            options["threads"] = "--threads"  # which is what a reference inherits
    own_names = [error.extra.get("argument"), *fields.get("args", ())]  # an array may well be called "grid"

    def option(match: re.Match[str]) -> str:
        name, entry = match.groups()
        if name not in options or any(own == name for own in own_names if isinstance(own, str)):
            return match[0]
        return f"{options[name]} {entry}" if entry else options[name]

    return re.sub(r'"(\w+)(?:\.(\w+))?"', option, detail)
