"""One request, from its headers to the last byte of its reply."""

import time
from collections.abc import Callable
from typing import Any

from launchbay.api.connection import Body
from launchbay.api.headers import media_type_of, preferred


class Exchange:
    """`owner` is set once the key has been checked. `status` and `code` are the reply's, for the log."""

    def __init__(self, id: str, body: Body) -> None:
        self.id = id
        self.body = body
        self.headers = body.headers
        self.media_type = media_type_of(body.headers.get(b"content-type", b""))
        self.owner = ""
        self.started = time.monotonic()
        self.status = 0
        self.code: str | None = None
        self._cleanups: list[tuple[Callable[..., object], tuple[Any, ...]]] = []

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def prefers(self, media_type: str, over: str, *, by_default: bool = False) -> bool:
        """Which of a reply's two forms the Accept header asks for."""
        default = media_type if by_default else over
        return preferred(self.headers.get(b"accept", b""), (media_type, over), default) == media_type

    def on_close(self, cleanup: Callable[..., object], *arguments: Any) -> None:
        """Run this once the reply has left, or never will."""
        self._cleanups.append((cleanup, arguments))

    def close(self) -> None:
        while self._cleanups:
            cleanup, arguments = self._cleanups.pop()
            cleanup(*arguments)
