"""The OpenAPI document, from the models that requests are checked against and replies are made of."""

import re
from typing import Any

import msgspec
from pydantic.json_schema import models_json_schema

from launchbay.api.routes import FORM, ROUTES, Route
from launchbay.api.status import VERSION
from launchbay.protocol.errors import ERRORS, LaunchbayError

_REFERENCE = "#/components/schemas/"
_BYTES = {"type": "string", "format": "binary"}
_CODES = ERRORS.values()
_PROBLEM = {
    "type": "object",
    "description": "RFC 9457. " + " ".join(f"`{error.code}` ({error.status}): {error.__doc__}" for error in _CODES),
    "required": ["title", "status", "code", "detail"],
    "properties": {
        "title": {"type": "string"},
        "status": {"type": "integer"},
        "code": {"enum": [*ERRORS, LaunchbayError.code]},
        "detail": {"type": "string", "description": "Names the field, the value, the limit and the mend."},
        "origin": {"enum": ["kernel", "reference"]},
        "step": {"type": "integer"},
    },
}


def _request_schema(media_type: str, model: Any) -> dict[str, Any]:
    if model is None:
        return _BYTES
    if media_type != FORM:
        return {"$ref": _REFERENCE + model.__name__}
    return {
        "type": "object",
        "description": "Every other part is a .npy entry of `arrays`.",
        "properties": {
            "request": {"type": "string", "description": f"A {model.__name__} as JSON."},
            **dict.fromkeys(("source", "ptx", "binary"), _BYTES),
            "header": {"type": "array", "items": _BYTES},
        },
    }


def _operation(route: Route, replies: dict[Any, dict[str, Any]]) -> dict[str, Any]:
    gives = {media: {"schema": replies.get(model, _BYTES)} for media, model in route.gives.items()}
    problem = {"application/problem+json": {"schema": {"$ref": _REFERENCE + "Problem"}}}
    success = {"200": {"description": "Success", "content": gives}} if gives else {"204": {"description": "Done"}}
    operation: dict[str, Any] = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in re.findall(r"{(\w+)}", route.path)
        ],
        "responses": success | {"default": {"description": "An error", "content": problem}},
        "security": [{"key": []}, {}] if route.kind == "work" else [],
    }
    if route.takes:
        content = {media: {"schema": _request_schema(media, model)} for media, model in route.takes.items()}
        operation["requestBody"] = {"required": True, "content": content}
    return operation


def document() -> dict[str, Any]:
    taken = dict.fromkeys(model for route in ROUTES for model in route.takes.values() if model)
    given = list(dict.fromkeys(model for route in ROUTES for model in route.gives.values() if model))
    _, requests = models_json_schema([(model, "validation") for model in taken], ref_template=_REFERENCE + "{model}")
    references, replies = msgspec.json.schema_components(given, ref_template=_REFERENCE + "{name}")
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(
            route, dict(zip(given, references, strict=True))
        )
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Launchbay",
            "version": VERSION,
            "summary": "Compiles, runs, verifies and times GPU kernels.",
        },
        "paths": paths,
        "components": {
            "schemas": requests["$defs"] | replies | {"Problem": _PROBLEM},
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }
