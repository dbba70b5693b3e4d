"""The pages for people. They hold no data, and so need no key."""

import json
from collections.abc import Awaitable, Callable
from pathlib import Path

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import Response

_FOLDER = Path(__file__).resolve().parent.parent / "playground"
_PAGES = {"index.html": "/", "docs.html": "/docs"}
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {"content-security-policy": _POLICY, "cache-control": "no-cache", "referrer-policy": "no-referrer"}


def _examples() -> list[dict[str, str]]:
    """The examples whose code is text. A wheel has them beside the pages, and a checkout at its root."""
    packaged = _FOLDER / "kernels"
    kernels = packaged if packaged.is_dir() else _FOLDER.parents[2] / "kernels"
    return [
        {
            "name": request.parent.name,
            "code": code.read_text(encoding="utf-8"),
            "request": request.read_text(encoding="utf-8"),
        }
        for request in sorted(kernels.glob("*/request.json"))
        for code in request.parent.iterdir()
        if code.suffix in (".cu", ".ptx")
    ]


def _serve(content: bytes, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    async def page(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return page


def add_pages(app: FastAPI) -> None:
    for file in _FOLDER.iterdir():
        if media_type := _MEDIA_TYPES.get(file.suffix):
            app.add_route(_PAGES.get(file.name, f"/playground/{file.name}"), _serve(file.read_bytes(), media_type))
    app.add_route("/playground/examples.json", _serve(json.dumps(_examples()).encode(), "application/json"))
