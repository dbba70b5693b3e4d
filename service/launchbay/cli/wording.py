"""An error lists the request fields that it names. The command line shows its own options in their place."""

from argparse import Namespace

from launchbay.cli.parser import FIELD
from launchbay.protocol.errors import LaunchbayError

_REPEATED = {"globals": "--global", "outputs": "--output", "options": "--option", "expect": "--expect"}
_NOTES = {
    "args": "Give each argument as NAME=VALUE, such as n=1000, x=x.npy or y=zeros:1000.",
    "shape": "On the command line, an array is a value such as x.npy, zeros:2 or [1,2].",
    "reinterpret": "For a file, convert it with NumPy's astype.",
}


def _option(path: str, options: Namespace, origin: str | None) -> str | None:
    field, _, entry = path.partition(".")
    if field in _REPEATED:
        return f"{_REPEATED[field]} {entry}".rstrip()
    names = [f"reference_{path}"] if origin == "reference" else []
    known = (name for name in (*names, path.replace(".", "_")) if name in options or FIELD + name in options)
    return next((f"--{name.replace('_', '-')}" for name in known), None)


def with_nvcc_option(text: str) -> str:
    return text.replace('set "compiler": "nvcc"', "add --compiler nvcc")


def with_options(error: LaunchbayError, options: Namespace) -> str:
    detail = error.detail
    if getattr(options, "request", None) or str(getattr(options, "file", "")).lower().endswith(".json"):
        return detail  # the fields may be the file's own
    for path in error.extra.get("fields", ()):
        if option := _option(path, options, error.extra.get("origin")):
            detail = detail.replace(f'"{path}"', option)
        elif path in _NOTES:
            detail += f" {_NOTES[path]}"
    return detail
