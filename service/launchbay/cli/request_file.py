"""A request of the HTTP API in a JSON file, which the command's options add to."""

import base64
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from launchbay.cli import values
from launchbay.protocol.code import CODE_FIELDS
from launchbay.protocol.errors import InvalidRequest

# An option for one field of a group replaces all of them.
_ALTERNATIVES = (CODE_FIELDS, ("grid", "threads"), ("kernel", "entry"))
_MERGED_BY_KEY = ("args", "arrays", "globals", "expect", "defines", "headers", "tolerance", "benchmark")


def read(file: Path) -> dict[str, Any]:
    request = values.json_file(file)
    if not isinstance(request, dict):
        raise InvalidRequest(f'{file} must hold a request, which is an object such as {{"threads": 64, "args": []}}.')
    for field in ("source", "ptx"):
        if isinstance(code := request.get(field), str) and re.fullmatch(r"[^\n;{}]+\.(cu|ptx)", code):
            raise InvalidRequest(
                f'{file}: "{field}" holds the code itself, not the name of a file. '
                f"Leave it out, and write {code} --request {file}."
            )
    _decode_binaries(request, file)
    return request


def _decode_binaries(launch: dict[str, Any], file: Path) -> None:
    if isinstance(launch.get("binary"), str):
        try:
            launch["binary"] = base64.b64decode(launch["binary"], validate=True)
        except ValueError:
            raise InvalidRequest(f'{file}: "binary" is not base64.') from None
    lists = [each for name in ("steps", "variants") if isinstance(each := launch.get(name), list)]
    for inner in (launch.get("reference"), *(inner for each in lists for inner in each)):
        if isinstance(inner, dict):
            _decode_binaries(inner, file)


def overridden(request: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """The file's request with the fields that the options gave."""
    replaced = {name for group in _ALTERNATIVES if not fields.keys().isdisjoint(group) for name in group}
    merged = {name: value for name, value in request.items() if name not in replaced} | fields
    for name in request.keys() & fields.keys():
        own, given = request[name], fields[name]
        if name == "reference" and isinstance(own, dict):
            merged[name] = overridden(own, given)
        elif name in _MERGED_BY_KEY and isinstance(own, dict):
            merged[name] = own if given is True else own | given if isinstance(given, dict) else given
    return merged


def check_arrays_are_used(names: Iterable[str], request: dict[str, Any]) -> None:
    """A misspelt --array would leave the file's own content in place, and the launch would pass on that."""
    users = request | {"arrays": None}
    for name in names:
        if not _may_name(users, name) and not _may_name(list(request["arrays"].values()), name):
            raise InvalidRequest(f'--array {name}: neither the request nor the code names "{name}".')


def _may_name(value: Any, name: str) -> bool:
    """Code may, since a parameter takes the array of its name. A binary or a stored module cannot be searched."""
    if isinstance(value, Mapping):
        if value.get("binary") or value.get("module") or name in value:
            return True
        value = list(value.values())
    if isinstance(value, list):
        return any(_may_name(each, name) for each in value if not isinstance(each, int | float))
    return isinstance(value, str) and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", value) is not None
