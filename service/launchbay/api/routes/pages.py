"""The pages for people. They hold no data, and so need no key."""

import functools
import json
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Response

from launchbay.protocol import code
from launchbay.protocol.errors import NotFound

router = APIRouter(include_in_schema=False)
_FOLDER = Path(__file__).resolve().parents[2] / "playground"
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".json": "application/json", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_NO_MARKUP_FROM_TEXT = "; require-trusted-types-for 'script'; trusted-types 'none'"


def _examples() -> list[dict[str, str]]:
    """The examples whose code is text. A wheel has them beside the pages, and a checkout at its root."""
    packaged = _FOLDER / "kernels"
    kernels = packaged if packaged.is_dir() else _FOLDER.parents[2] / "kernels"
    return [
        {
            "name": request.parent.name,
            "code": file.read_text(encoding="utf-8"),
            "request": request.read_text(encoding="utf-8"),
        }
        for request in sorted(kernels.glob("*/request.json"))
        for file in request.parent.iterdir()
        if file.suffix in (".cu", ".ptx")
    ]


@functools.cache
def _files() -> dict[str, bytes]:
    viewer = files("fastapi_swagger.resources")
    contents = {file.name: file.read_bytes() for file in _FOLDER.iterdir() if file.is_file()}
    contents |= {name: (viewer / name).read_bytes() for name in ("swagger-ui.css", "swagger-ui-bundle.js")}
    names = {"BUILD_FIELDS": code.BUILD_FIELDS, "OWN_FILES": [code.SOURCE_FILE, code.PTX_FILE]}
    constants = "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in names.items())
    return contents | {"examples.json": json.dumps(_examples()).encode(), "protocol.js": constants.encode()}


def _page(name: str, media_type: str, policy: str = _POLICY + _NO_MARKUP_FROM_TEXT) -> Response:
    headers = {"content-security-policy": policy, "cache-control": "no-cache", "referrer-policy": "no-referrer"}
    return Response(_files()[name], headers=headers, media_type=media_type)


@router.get("/")
def playground() -> Response:
    return _page("index.html", "text/html")


@router.get("/docs")
def reference() -> Response:
    return _page("docs.html", "text/html", _POLICY)  # the viewer renders the descriptions, which are our own, as markup


@router.get("/playground/{name}")
def playground_file(name: str) -> Response:
    if name not in _files() or Path(name).suffix not in _MEDIA_TYPES:
        raise NotFound("there is no such file.")
    return _page(name, _MEDIA_TYPES[Path(name).suffix])
