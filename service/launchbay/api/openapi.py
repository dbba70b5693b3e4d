"""Describes bodies to FastAPI. It cannot see them itself, because endpoints read and write theirs without a copy."""

from typing import Any

import msgspec
from fastapi import APIRouter
from pydantic import TypeAdapter

from launchbay.api.bodies import FORM
from launchbay.api.replies import JSON, PROBLEM_JSON, Reply
from launchbay.protocol import requests, results, values
from launchbay.protocol.code import CONTENT_FIELDS
from launchbay.protocol.errors import ERRORS

_REFERENCE = "#/components/schemas/"
_BYTES = {"type": "string", "format": "binary"}
_TAKEN = (
    requests.LaunchRequest
    | requests.LaunchesRequest
    | requests.TuneRequest
    | requests.CompileRequest
    | requests.RecordRequest
    | values.ListArray
)
_GIVEN = [
    results.LaunchesResult,
    results.TuneResult,
    results.ModuleInfo,
    results.RecordResult,
    results.Buffers,
    results.Devices,
    results.Health,
    results.Problem,
]


def _schema(media_type: str, model: type | None) -> dict[str, Any]:
    if model is None or media_type not in (JSON, PROBLEM_JSON, FORM):
        return _BYTES
    if media_type != FORM:
        return {"$ref": _REFERENCE + model.__name__}
    parts: dict[str, Any] = {
        name: _BYTES | {"description": f"The field `{name}`, as a file."} for name in CONTENT_FIELDS
    }
    parts["request"] = {"type": "string", "description": f"A {model.__name__} as JSON."}
    parts["header"] = {"type": "array", "items": _BYTES, "description": "Entries of `headers`, by file name."}
    return {"type": "object", "description": "Every other part is a .npy entry of `arrays`.", "properties": parts}


def _content(model: type | None, media_types: tuple[str, ...]) -> dict[str, Any]:
    return {"content": {each: {"schema": _schema(each, model)} for each in media_types}}


def takes(model: type, *media_types: str) -> dict[str, Any]:
    """For a route's `openapi_extra`."""
    return {"requestBody": {"required": True, **_content(model, media_types)}}


def gives(model: type | None, *media_types: str) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    return {200: _content(model, media_types)}


_CODES = "\n".join(f"- `{error.code}` ({error.status}): {error.__doc__}" for error in ERRORS.values())
_PROBLEM: dict[int | str, dict[str, Any]] = {
    "default": {"description": "An error", **_content(results.Problem, (PROBLEM_JSON,))}
}


def router_for(tag: str, prefix: str = "") -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        responses=_PROBLEM,
        default_response_class=Reply,
        generate_unique_id_function=lambda route: route.name,
    )


def schemas() -> dict[str, Any]:
    taken = TypeAdapter[Any](_TAKEN).json_schema(ref_template=_REFERENCE + "{model}")["$defs"]
    _, given = msgspec.json.schema_components(_GIVEN, ref_template=_REFERENCE + "{name}")
    given["Problem"]["properties"]["code"] |= {"enum": [*ERRORS, "internal_error"], "description": _CODES}
    outcomes = given["LaunchesResult"]["properties"]["results"]
    outcomes["items"] = {"anyOf": [outcomes["items"], {"$ref": _REFERENCE + "Problem"}]}  # msgspec has no such union
    return dict(sorted((taken | given).items()))
