"""Writes replies. Large arrays go out as views of shared memory, or as JSON in pieces that stall nobody."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from math import prod
from typing import NamedTuple

import msgspec
import numpy as np
import orjson
import pybase64

from launchbay.api.exchange import Answer, Chunk, Exchange
from launchbay.binding.numbers import Values
from launchbay.protocol import safetensors
from launchbay.protocol.dtypes import COMPONENTS, DTYPES, FLOATS
from launchbay.protocol.errors import LaunchbayError
from launchbay.protocol.results import LaunchResult, Output

JSON = "application/json"
_PIECE_ELEMENTS = 1 << 15
_PIECE_BYTES = 3 << 18
_HOLE = msgspec.Raw(b"\0")  # JSON never has this byte, so a text can be cut at it
encode_json = msgspec.json.Encoder().encode


class Returned(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    content: memoryview


def json_answer(value: object) -> Answer:
    return Answer(JSON, [encode_json(value)])


def problem_answer(error: LaunchbayError) -> Answer:
    headers = [(b"retry-after", b"1")] if error.status in (429, 503) else []
    if error.status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    if "allow" in error.extra:
        headers.append((b"allow", error.extra["allow"].encode()))
    return Answer("application/problem+json", [encode_json(error.problem())], error.status, headers)


def wants_safetensors(exchange: Exchange, default: bool) -> bool:
    accept = exchange.headers.get(b"accept", b"")
    return b"x-safetensors" in accept or (default and b"json" not in accept)


def _dump(values: Values) -> bytes:
    if values.dtype.itemsize < 4 and values.dtype.name in FLOATS:
        values = values.astype(np.float32)
    text = orjson.dumps(values if values.ndim else values[()], option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" not in text:
        return text
    special = values[~np.isfinite(values)]
    names = np.where(np.isnan(special), b'"nan"', np.where(special > 0, b'"inf"', b'"-inf"'))
    return text.replace(b"null", b"%b") % tuple(names.tolist())


def _list_pieces(values: Values) -> Iterator[bytes]:
    row = prod(max(length, 1) for length in values.shape[1:])
    if values.ndim == 0 or row * len(values) <= _PIECE_ELEMENTS:
        yield _dump(values) if values.size else encode_json(values.tolist())
        return
    rows = max(1, _PIECE_ELEMENTS // row)
    for start in range(0, len(values), rows):
        yield b"," if start else b"["
        if row > _PIECE_ELEMENTS:
            yield from _list_pieces(values[start])
        else:
            yield next(_list_pieces(values[start : start + rows]))[1:-1]
    yield b"]"


def _content_pieces(array: Returned, encoding: str) -> Iterator[bytes]:
    if encoding == "base64":
        yield b'"'
        for start in range(0, len(array.content), _PIECE_BYTES):
            yield pybase64.b64encode(array.content[start : start + _PIECE_BYTES])
        yield b'"'
    elif array.dtype == "bool":
        yield from _list_pieces(np.frombuffer(array.content, np.uint8).reshape(array.shape) != 0)
    else:
        dtype, pair = (COMPONENTS[array.dtype], (2,)) if array.dtype in COMPONENTS else (array.dtype, ())
        yield from _list_pieces(np.frombuffer(array.content, DTYPES[dtype]).reshape(array.shape + pair))


def _json_pieces(result: LaunchResult, arrays: Sequence[Returned], encoding: str) -> Iterator[bytes]:
    content = {"base64" if encoding == "base64" else "data": _HOLE}
    result.outputs = {array.name: Output(array.dtype, array.shape, **content) for array in arrays}  # type: ignore[arg-type]
    head, *tails = encode_json(result).split(b"\0")
    yield head
    for array, tail in zip(arrays, tails, strict=True):
        yield from _content_pieces(array, encoding)
        yield tail


async def _in_turns(pieces: Iterator[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
        if len(piece) > _PIECE_ELEMENTS:
            await asyncio.sleep(0)


def launch_answer(result: LaunchResult, arrays: Sequence[Returned], encoding: str, *, binary: bool) -> Answer:
    if binary:
        result.outputs = {array.name: Output(array.dtype, array.shape) for array in arrays}
        header = safetensors.encode_header([array[:3] for array in arrays], {"result": encode_json(result).decode()})
        return Answer(safetensors.MEDIA_TYPE, [header, *(array.content for array in arrays)])
    pieces = _json_pieces(result, arrays, encoding)
    if sum(len(array.content) for array in arrays) > (_PIECE_BYTES if encoding == "base64" else _PIECE_ELEMENTS):
        return Answer(JSON, _in_turns(pieces))
    return Answer(JSON, list[Chunk](pieces))
