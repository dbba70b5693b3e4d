"""Writes replies. Large arrays go out as views of shared memory, or as JSON in pieces that stall nobody."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from itertools import accumulate
from math import prod
from operator import mul

import msgspec
import numpy as np
import orjson
import pybase64
from fastapi import Response
from starlette.types import Receive, Scope, Send

from launchbay.api.exchange import Exchange
from launchbay.binding.numbers import Values
from launchbay.engine.batches import Outcome
from launchbay.engine.launching import LaunchOutcome
from launchbay.protocol import safetensors
from launchbay.protocol.dtypes import COMPONENTS, DTYPES, FLOATS
from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.results import Output

Piece = bytes | memoryview
PROBLEM_JSON = "application/problem+json"
_LARGEST_COPIED_REPLY = 256 << 10
_HOLD_SECONDS = 0.01
JSON = "application/json"
_PIECE_ELEMENTS = 1 << 15
_MOST_EMPTY_LISTS = 64
_PIECE_BYTES = 3 << 18
_HOLE = msgspec.Raw(b"\0")  # JSON never has this byte, so a text can be cut at it
encode_json = msgspec.json.Encoder().encode


class Reply(Response):
    """A response whose content is a list of pieces, which may be views of shared memory, or a stream of them."""

    background = None

    def __init__(self, content: list[Piece] | AsyncIterable[Piece], media_type: str, status_code: int = 200) -> None:
        self.status_code = status_code
        self.raw_headers = [(b"content-type", media_type.encode())]
        self._content = content
        if isinstance(content, list) and status_code != 204:
            self.raw_headers.append((b"content-length", b"%d" % sum(map(len, content))))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        content, last = self._content, b""
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        if isinstance(content, list) and sum(map(len, content)) <= _LARGEST_COPIED_REPLY:
            last = b"".join(content)
        else:
            async for piece in _in_turns(content) if isinstance(content, list) else content:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": last})  # waits until the pieces before it have left


def json_reply(value: object) -> Reply:
    return Reply([encode_json(value)], JSON)


def problem_reply(error: LaunchbayError) -> Reply:
    reply = Reply([encode_json(error.problem())], PROBLEM_JSON, error.status)
    if error.status in (429, 503):
        reply.headers["retry-after"] = "1"
    if error.status == 401:
        reply.headers["www-authenticate"] = "Bearer"
    if "allow" in error.extra:
        reply.headers["allow"] = error.extra["allow"]
    return reply


def wants_safetensors(exchange: Exchange) -> bool:
    return exchange.prefers(safetensors.MEDIA_TYPE, JSON, by_default=exchange.media_type == safetensors.MEDIA_TYPE)


def _dump(values: Values) -> bytes:
    if values.dtype.itemsize < 4 and values.dtype.name in FLOATS:
        values = values.astype(np.float32)
    text = orjson.dumps(values if values.ndim else values[()], option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" not in text:
        return text
    special = values[~np.isfinite(values)]
    names = np.where(np.isnan(special), b'"nan"', np.where(special > 0, b'"inf"', b'"-inf"'))
    return text.replace(b"null", b"%b") % tuple(names.tolist())


def _brackets(shape: tuple[int, ...]) -> int:
    """How many lists an array of this shape is written with."""
    return sum(accumulate(shape[:-1], mul, initial=1))


def _list_pieces(values: Values) -> Iterator[bytes]:
    if not values.size:
        yield encode_json(values.tolist() if _brackets(values.shape) <= _MOST_EMPTY_LISTS else [])
        return
    row = max(prod(values.shape[1:]), _brackets(values.shape[1:]))
    if values.ndim == 0 or row * len(values) <= _PIECE_ELEMENTS:
        yield _dump(values)
        return
    rows = max(1, _PIECE_ELEMENTS // row)
    for start in range(0, len(values), rows):
        yield b"," if start else b"["
        if row > _PIECE_ELEMENTS:
            yield from _list_pieces(values[start])
        else:
            yield _dump(values[start : start + rows])[1:-1]
    yield b"]"


def _content_pieces(array: Output, content: memoryview, encoding: str) -> Iterator[bytes]:
    if encoding == "base64":
        yield b'"'
        for start in range(0, len(content), _PIECE_BYTES):
            yield pybase64.b64encode(content[start : start + _PIECE_BYTES])
        yield b'"'
    elif array.dtype == "bool":
        yield from _list_pieces(np.frombuffer(content, np.uint8).reshape(array.shape) != 0)
    else:
        dtype, pair = (COMPONENTS[array.dtype], (2,)) if array.dtype in COMPONENTS else (array.dtype, ())
        yield from _list_pieces(np.frombuffer(content, DTYPES[dtype]).reshape(array.shape + pair))


def _json_pieces(outcome: LaunchOutcome) -> Iterator[bytes]:
    for output in outcome.result.outputs.values():
        setattr(output, "base64" if outcome.encoding == "base64" else "data", _HOLE)
    head, *tails = encode_json(outcome.result).split(b"\0")
    yield head
    for (name, output), tail in zip(outcome.result.outputs.items(), tails, strict=True):
        yield from _content_pieces(output, outcome.contents[name], outcome.encoding)
        yield tail


async def _in_turns(pieces: Iterable[Piece]) -> AsyncIterator[Piece]:
    since_turn = 0
    for piece in pieces:
        yield piece
        if (since_turn := since_turn + len(piece)) > _PIECE_ELEMENTS:
            since_turn = 0
            await asyncio.sleep(0)


def _launch_pieces(outcome: LaunchOutcome, *, binary: bool) -> list[Piece] | Iterator[Piece]:
    """A list where they cost little to make."""
    result, contents = outcome.result, outcome.contents.values()
    if binary:
        tensors = [(name, output.dtype, output.shape) for name, output in result.outputs.items()]
        return [safetensors.encode_header(tensors, {"result": encode_json(result).decode()}), *contents]
    pieces = _json_pieces(outcome)
    large = sum(map(len, contents)) > (_PIECE_BYTES if outcome.encoding == "base64" else _PIECE_ELEMENTS)
    return pieces if large else list[Piece](pieces)


def launch_reply(outcome: LaunchOutcome, *, binary: bool) -> Reply:
    pieces = _launch_pieces(outcome, binary=binary)
    return Reply(pieces if isinstance(pieces, list) else _in_turns(pieces), safetensors.MEDIA_TYPE if binary else JSON)


def _outcome_pieces(outcome: Outcome, *, binary: bool) -> Iterable[Piece]:
    if isinstance(outcome, LaunchOutcome):
        return _launch_pieces(outcome, binary=binary)
    problem = encode_json(outcome.problem())
    return [safetensors.encode_header([], {"problem": problem.decode()}) if binary else problem]


async def launches_pieces(outcomes: AsyncIterable[Outcome], *, binary: bool) -> AsyncIterator[Piece]:
    """Copies, since an outcome's memory goes back when the next is taken. Results that come quickly leave together."""
    held, separator, sent_at = bytearray(b"" if binary else b'{"results":['), b"", time.monotonic()
    async for outcome in outcomes:
        held += separator
        separator = b"" if binary else b","
        for piece in _outcome_pieces(outcome, binary=binary):
            for start in range(0, len(piece), _LARGEST_COPIED_REPLY):
                held += piece[start : start + _LARGEST_COPIED_REPLY]
                if len(held) >= _LARGEST_COPIED_REPLY:
                    yield bytes(held)
                    held.clear()
                    await asyncio.sleep(0)
        if held and time.monotonic() - sent_at > _HOLD_SECONDS:
            yield bytes(held)
            held, sent_at = bytearray(), time.monotonic()
    yield bytes(held) + (b"" if binary else b"]}")
