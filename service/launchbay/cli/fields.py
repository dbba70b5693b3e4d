"""The options that `compile`, `run` and `tune` share, as the fields of a request."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from launchbay.cli import request_file, values
from launchbay.cli.parser import FIELD
from launchbay.client import files
from launchbay.protocol.errors import InvalidRequest

TUNABLE = ("kernel", "entry", "threads", "grid", "block", "cluster", "shared_bytes")

_BINARIES = (".cubin", ".fatbin")


def given(options: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(options, name) for name in names if getattr(options, name) not in (None, [])}


def code(options: Namespace, file: Path) -> dict[str, Any]:
    suffix = file.suffix.lower()
    if suffix in _BINARIES:
        return {"binary": files.read_bytes(file)}
    if suffix == ".ptx":
        return {"ptx": files.text(file)} | given(options, "arch")
    for folder in options.include:
        if not folder.is_dir():
            raise InvalidRequest(f"-I {folder} is not a folder.")
    return files.read_source(file, options.include) | given(options, "arch", "compiler")


def build(options: Namespace, macros: Mapping[str, str]) -> dict[str, Any]:
    """The main file, and how to compile it."""
    return code(options, options.file) | _build_settings(options, macros)


def _build_settings(options: Namespace, macros: Mapping[str, str]) -> dict[str, Any]:
    return given(options, "arch", "options") | ({"defines": macros} if macros else {})


def defines(options: Namespace) -> dict[str, str]:
    macros: dict[str, str] = {}
    for word in options.defines:
        name, separator, text = word.partition("=")
        if name in macros:
            raise InvalidRequest(f"-D {name} is given twice.")
        macros[name] = text if separator else "1"
    return macros


def setting(name: str, text: str) -> Any:
    """The value of one of the TUNABLE options."""
    if name in ("kernel", "entry"):
        return text
    try:
        lengths = values.lengths(text)
    except InvalidRequest as error:
        raise InvalidRequest(f"--{name.replace('_', '-')}: {error.detail}") from None
    return lengths[0] if len(lengths) == 1 else lengths


def launch(options: Namespace, macros: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, Any]:
    """A launch with these macros and TUNABLE settings, and the rest as the options and the request file say."""
    whole = options.file.suffix.lower() == ".json"
    if whole and options.request:
        raise InvalidRequest(f"{options.file} is a request, and so is --request {options.request}. Give one.")
    written = request_file.read(options.file if whole else options.request) if whole or options.request else {}
    fields = (given(options, "compiler") if whole else code(options, options.file)) | _build_settings(options, macros)
    fields |= {name: setting(name, text) for name, text in settings.items()}
    plain = given(options, *(name for name in vars(options) if name.startswith(FIELD)))
    fields |= {name.removeprefix(FIELD): value for name, value in plain.items()}
    timing = {name: _whole(value) for name, value in given(options, "cache", "seconds", "flops", "bytes").items()}
    arrays = values.named_values(options.arrays, options.variables)
    optional = {
        "args": values.arguments(options.values, options.variables),
        "arrays": arrays,
        "globals": values.named_values(options.globals, options.variables),
        "expect": _expected(options),
        "tolerance": given(options, "rtol", "atol"),
        "reference": _reference(options, macros, in_request=written.get("reference") is not None),
        "benchmark": timing or options.benchmark,
    }
    request = request_file.overridden(written, fields | {name: value for name, value in optional.items() if value})
    request_file.check_arrays_are_used(arrays, request)
    return request


def _expected(options: Namespace) -> dict[str, Any]:
    expected = values.named_values(options.expect, options.variables)
    for name, value in expected.items():
        if isinstance(value, int | float):
            raise InvalidRequest(f"--expect {name} takes an array: write [{value}], or fill:SHAPE:value={value}.")
    return expected


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _reference(options: Namespace, macros: Mapping[str, str], *, in_request: bool) -> dict[str, Any]:
    texts = {name: getattr(options, f"reference_{name}", None) for name in TUNABLE}
    reference = {name: setting(name, text) for name, text in texts.items() if text is not None}
    if options.reference is None:
        if reference and not in_request and reference.keys().isdisjoint(("kernel", "entry")):
            option = f"--reference-{next(iter(reference)).replace('_', '-')}"
            raise InvalidRequest(f"{option} needs a reference. Add --reference FILE or --reference-kernel NAME.")
        return reference
    if options.reference.name.isidentifier() and not options.reference.exists():
        raise InvalidRequest(
            f"there is no file {options.reference}. For a kernel in {options.file}, "
            f"write --reference-kernel {options.reference}."
        )
    reference |= code(options, options.reference)
    # Macros describe the problem as often as the kernel. Compiler flags such as fast math are the kernel's alone.
    return reference | {"defines": macros} if macros and "source" in reference else reference
