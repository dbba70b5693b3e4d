"""The words of a command line as the values of a request."""

import re
from collections.abc import Mapping
from math import isinf
from os.path import expanduser
from pathlib import Path
from typing import Any

import msgspec

from launchbay.client import files
from launchbay.protocol import npy
from launchbay.protocol.dtypes import DTYPES, SIZES
from launchbay.protocol.errors import InvalidRequest

_NAMED = re.compile(r"([^\W\d](?:[\w.$]|::|\[\d+\])*)=(.*)", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "null": None}
_GENERATED = {
    "empty": (),
    "zeros": (),
    "ones": (),
    "fill": ("value",),
    "range": ("start", "step"),
    "random": ("seed", "low", "high"),
    "normal": ("seed", "mean", "std"),
    "permutation": ("seed",),
}


def arguments(words: list[str], variables: Mapping[str, Any] = {}) -> dict[str, Any] | list[Any]:
    """The kernel's arguments: all by name, or all by position."""
    if any(map(_NAMED.fullmatch, words)):
        return named_values(words, variables)
    return [value(word.strip(), variables) for word in words]


def named_values(words: list[str], variables: Mapping[str, Any] = {}) -> dict[str, Any]:
    values = {}
    for word in words:
        match = _NAMED.fullmatch(word)
        if match is None:
            raise InvalidRequest(f'"{word}" has no name. Write NAME=VALUE, with no space around the "=".')
        name, text = match.groups()
        if name in values:
            raise InvalidRequest(f'"{name}" is given twice.')
        try:
            values[name] = value(text, variables)
        except InvalidRequest as error:
            raise InvalidRequest(f"{name}: {error.detail}") from None
    return values


def value(text: str, variables: Mapping[str, Any] = {}) -> Any:
    """`variables` are a notebook's."""
    if text in variables:
        return variables[text]
    kind, _, rest = text.partition(":")
    if text.startswith(("[", "{")):
        return _json_word(text)
    if kind in _GENERATED:
        return _generated(kind, *rest.split(":"))
    if kind == "buffer":
        return {"buffer": rest}
    dtype, text = (kind, rest) if kind in DTYPES else (None, text)
    if text.lower().endswith((".npy", ".npz")):
        return _file(text, dtype)
    if dtype is None:
        return scalar(text, ", a variable's name" if variables else "")
    return {"dtype": dtype} | ({"data": _json_word(text)} if text.startswith("[") else {"value": scalar(text)})


def scalar(text: str, other_forms: str = "") -> int | float | None:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    try:
        if re.fullmatch(r"[+-]?(0[xX][0-9a-fA-F_]+|[\d_]+)", text):
            return int(text, 16 if "x" in text.lower() else 10)
        number = float(re.sub(r"(?<=[\d.])[fF]$", "", text))
    except ValueError:
        advice = _without_grouping(text) or (f" A list is written [{text}]." if "," in text else "")
        raise InvalidRequest(
            f'"{text}" is not a number{other_forms}, a .npy file, JSON, or an array such as zeros:4x3. '
            f"The kinds of array are {', '.join(_GENERATED)}.{advice}"
        ) from None
    if isinf(number) and "inf" not in text.lower():
        raise InvalidRequest(f"{text} is too large for any floating-point type.")
    return number


def _without_grouping(text: str) -> str:
    """Advice for a number such as 50,000."""
    grouped = re.fullmatch(r"[0-9]{1,3}(,[0-9]{3})+", text)
    return f" One number is written {text.replace(',', '')}." if grouped else ""


def json_file(file: Path) -> Any:
    text = files.text(file)
    if not text.strip():
        raise InvalidRequest(f"{file} is empty.")
    if "\0" in text:
        raise InvalidRequest(f"{file} is not UTF-8 text. If it is UTF-16, as PowerShell writes, save it as UTF-8.")
    return _json(text, str(file), "the JSON ends before its last bracket.")


def _json_word(text: str) -> Any:
    return _json(text, text[:80], "the JSON ends before its last bracket. If it has spaces, put it in single quotes.")


def _json(text: str, origin: str, if_cut: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError) as error:
        cause = if_cut if "truncated" in str(error) else str(error)
    if found := re.fullmatch(r"(.*) \(byte (\d+)\)", cause):
        before = text.encode()[: int(found[2])].decode(errors="ignore")
        lines, rest = before.split("\n"), text[len(before) :].partition("\n")[0]
        cause = f"{found[1]} at line {len(lines)}, column {len(lines[-1]) + 1}: {lines[-1][-20:].lstrip()}{rest[:20]}"
        if rest.startswith(("NaN", "Infinity")):  # as Python's json module writes them
            cause += '\nValues that are not finite are written "nan", "inf" and "-inf".'
    raise InvalidRequest(f"{origin}: {cause}")


def lengths(text: str) -> list[int]:
    """A shape or a launch's extent, such as 4x3."""
    if not re.fullmatch(r"[0-9]{1,18}([xX][0-9]{1,18})*", text):
        advice = f" Write {text.replace(',', 'x')}." if re.fullmatch(r"[0-9]+(,[1-9][0-9]*)+", text) else ""
        raise InvalidRequest(f'"{text}" is not a size such as 1024 or 4x3.{advice}{_without_grouping(text)}')
    return [int(length) for length in text.lower().split("x")]


def alternatives(text: str) -> list[str]:
    """The items of a comma-separated list. Commas inside brackets, as in "sum<float, 4>", belong to their item."""
    if grouped := re.search(r"(?<![\w.])[0-9]{1,3}(,[0-9]{3})*,0[0-9]{2}(,[0-9]{3})*(?![\w.])", text):
        raise InvalidRequest(f"the commas in {grouped[0]} would make it a list.{_without_grouping(grouped[0])}")
    items, start, depth = [], 0, 0
    for match in re.finditer(r"<<|[,<>()\[\]{}]", text):
        if match[0] == "," and depth == 0:
            items.append(text[start : match.start()].strip())
            start = match.end()
        elif match[0] not in (",", "<<"):
            depth = depth + 1 if match[0] in "<([{" else max(0, depth - 1)
    return [*items, text[start:].strip()]


def _generated(kind: str, shape: str, *words: str) -> dict[str, Any]:
    if not shape:
        raise InvalidRequest(f"{kind} needs a shape, as in {kind}:1024 or {kind}:4x3.")
    array: dict[str, Any] = {"shape": lengths(shape)}
    settings = {}
    for word in words:
        name, _, text = word.partition("=")
        if word in DTYPES and "dtype" not in array:
            array["dtype"] = word
        elif name in _GENERATED[kind] and name not in settings:
            settings[name] = scalar(text)
        else:
            allowed = [f"a dtype ({', '.join(DTYPES)})", *(f"{setting}=" for setting in _GENERATED[kind])]
            raise InvalidRequest(
                f'"{word}" cannot follow {kind}:{shape}. Each of these can, once: {", ".join(allowed)}.'
            )
    if kind == "zeros":
        return array
    if kind == "empty":
        return array | {"empty": True}
    if kind == "ones":
        return array | {"fill": 1}
    if kind == "range":
        return array | {"range": settings}
    if kind != "fill":
        return array | {"random": settings if kind == "random" else settings | {"distribution": kind}}
    if settings.get("value") is None:
        raise InvalidRequest(f"fill needs its value, as in fill:{shape}:value=1.")
    return array | {"fill": settings["value"]}


def _file(path: str, dtype: str | None) -> Any:
    content = files.read_bytes(expanduser(path))  # after "=", only some shells do
    try:
        array = npy.decode(content)
    except InvalidRequest as error:
        raise InvalidRequest(f"{path}: {error.detail}") from None
    if dtype is None or dtype == array.dtype.name:
        return array
    if dtype not in npy.BIT_PATTERNS or array.dtype.kind not in "ui" or array.itemsize != SIZES[dtype]:
        raise InvalidRequest(f"{path} holds {array.dtype}, not {dtype}. Convert it with NumPy's astype.")
    return array.view(DTYPES[dtype])
