"""Reads a request in any of its three forms: JSON, safetensors or multipart."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

import multipart
from pydantic import TypeAdapter

from launchbay.api import jsontext
from launchbay.api.exchange import Exchange
from launchbay.api.translator import is_quick
from launchbay.binding.inputs import Part
from launchbay.protocol import npy, safetensors
from launchbay.protocol.code import CONTENT_FIELDS
from launchbay.protocol.dtypes import NAMES
from launchbay.protocol.errors import InvalidRequest, TooLarge
from launchbay.protocol.model import T, validate
from launchbay.protocol.requests import MAX_ARRAYS
from launchbay.protocol.wording import brief

UNMETERED_BYTES = 64 << 10
_LARGEST_INLINE_BYTES = 1 << 20
_MOST_PARTS = 4 * MAX_ARRAYS
_MOST_HEADER_QUOTES = 16 * safetensors.MAX_TENSORS
_JSON_GROWTH = 8  # "0," becomes a float64, and then a value of its own dtype


@dataclass(slots=True)
class Received:
    """`pending` are the tensors whose bytes have not been read yet."""

    fields: Any
    parts: dict[str, Part] = field(default_factory=dict)
    pending: list[safetensors.Tensor] = field(default_factory=list)
    heavy: bool = False  # converting its arrays would stall the event loop

    async def validate(self, model: TypeAdapter[T]) -> T:
        return await asyncio.to_thread(validate, model, self.fields) if self.heavy else validate(model, self.fields)


def media_type(exchange: Exchange) -> str:
    return exchange.header(b"content-type").partition(";")[0].strip().lower()


def _check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise TooLarge(
            f"{what} has more than {limit} bytes. Send large arrays as safetensors tensors.", limit=int(limit)
        )


class Room:
    """Ordinary memory that counts against the key until the request ends.

    A request takes one, because one that waited for a second could be waiting for itself.
    """

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._budget = exchange.service.bodies
        self._held = 0

    async def take(self, size: int) -> None:
        if size > UNMETERED_BYTES:
            size = min(size, self._budget.share)
            await self._budget.acquire(self._exchange.owner, size)
            self._held = size
            self._exchange.on_close(self._shrink, 0)

    def _shrink(self, size: int) -> None:
        if size < self._held:
            self._budget.release(self._exchange.owner, self._held - size)
            self._held = size

    def _cost(self, size: int) -> int:
        return size + (_JSON_GROWTH - 1) * min(size, self._exchange.service.settings.max_json_bytes)

    async def admit(self, size: int | None, limit: int, what: str) -> int:
        """Returns the limit that holds. A long body of unknown length is counted at that until `settle`."""
        body, limit = self._exchange.body, min(limit, self._budget.share)
        if size is None:
            await body.gather(UNMETERED_BYTES)
            size = body.arrived if body.complete else limit
        _check_size(what, size, limit)
        if size > UNMETERED_BYTES:
            await self.take(self._cost(size))
        return limit

    def settle(self) -> None:
        if self._held:
            self._shrink(self._cost(self._exchange.body.arrived))


async def read_whole(exchange: Exchange, limit: int, what: str) -> bytes:
    room = Room(exchange)
    limit = await room.admit(exchange.body.length, limit, what)
    chunks, size = [], 0
    while chunk := await exchange.body.next():
        size += len(chunk)
        _check_size(what, size, limit)
        chunks.append(bytes(chunk))
    room.settle()
    return b"".join(chunks) if size < 8 * _LARGEST_INLINE_BYTES else await asyncio.to_thread(b"".join, chunks)


async def read_tensor_header(exchange: Exchange, limit: int) -> tuple[list[safetensors.Tensor], dict[str, str]]:
    body = exchange.body
    size = safetensors.header_length(await body.read(safetensors.PREFIX_BYTES))
    if body.length is not None and size > body.length - safetensors.PREFIX_BYTES:
        raise InvalidRequest(f"the body is not safetensors: its first 8 bytes give a header of {size} bytes.")
    await Room(exchange).admit(size, limit, "the safetensors header")
    header = bytes(await body.read(size))
    if size > _MOST_HEADER_QUOTES and header.count(b'"') - header.count(b'\\"') > _MOST_HEADER_QUOTES:
        raise InvalidRequest(f"the safetensors header has more entries than {safetensors.MAX_TENSORS} tensors need.")
    tensors, metadata = safetensors.decode_header(header)
    total = safetensors.PREFIX_BYTES + size + (tensors[-1].end if tensors else 0)
    if body.length not in (None, total):
        raise InvalidRequest(f"the safetensors header describes {total} bytes, but the body has {body.length}.")
    return tensors, metadata


async def parse_json(exchange: Exchange, text: bytes) -> Received:
    if is_quick(text):
        return Received(jsontext.parse(text))
    return Received(await exchange.service.translator.parse(exchange.owner, text), heavy=True)


async def _read_safetensors(exchange: Exchange) -> Received:
    limit = exchange.service.settings.max_code_bytes + _LARGEST_INLINE_BYTES
    tensors, metadata = await read_tensor_header(exchange, limit)
    if "request" not in metadata:
        raise InvalidRequest('the safetensors body needs the JSON request as its metadata entry "request".')
    received = await parse_json(exchange, metadata["request"].encode())
    received.parts = {tensor.name: Part(tensor.dtype, tensor.shape) for tensor in tensors}
    received.pending = tensors
    return received


async def _read_form(exchange: Exchange) -> list[tuple[multipart.MultipartSegment, bytearray]]:
    room = Room(exchange)
    limit = await room.admit(exchange.body.length, exchange.service.bodies.share, "the multipart body")
    boundary = multipart.parse_options_header(exchange.header(b"content-type"))[1].get("boundary", "")
    segments: list[tuple[multipart.MultipartSegment, bytearray]] = []
    try:
        with multipart.PushMultipartParser(boundary, max_segment_count=_MOST_PARTS) as parser:
            while not parser.closed:
                _check_size("the multipart body", exchange.body.arrived, limit)
                for event in parser.parse(bytes(await exchange.body.next())):
                    if isinstance(event, multipart.MultipartSegment):
                        segments.append((event, bytearray()))
                    elif event:
                        segments[-1][1].extend(event)
    except multipart.MultipartError as error:
        raise InvalidRequest(f"the multipart body is malformed: {error}.") from None
    room.settle()
    return segments


def _array_part(name: str, content: bytearray) -> Part:
    try:
        values = npy.decode(content)
    except InvalidRequest as error:
        raise InvalidRequest(
            f"the part {brief(name)} is taken as an array, but {error.detail} With curl, a file is NAME=@FILE, "
            'the code is the part "source", and launch fields go in the part "request".'
        ) from None
    return Part(NAMES[values.dtype], values.shape, values)


async def _read_multipart(exchange: Exchange) -> Received:
    settings = exchange.service.settings
    received = Received({})
    parts: dict[str, Part] = {}
    code_bytes = 0
    code: dict[str, Any] = {}
    headers: dict[str, str] = {}
    seen = set()
    for segment, content in await _read_form(exchange):
        name = segment.name
        identity = (name, segment.filename if name == "header" else None)
        if identity in seen or identity == ("header", None):
            raise InvalidRequest(f"the part {brief(name)} comes twice, or is a header without a file name of its own.")
        seen.add(identity)
        heavy = len(content) > _LARGEST_INLINE_BYTES
        code_bytes += len(content) if name in ("header", *CONTENT_FIELDS) else 0
        if code_bytes > (limit := int(settings.max_code_bytes)):
            raise TooLarge(f"the code has more than the limit of {limit} bytes, with its headers.", limit=limit)
        if name == "request":
            _check_size('the part "request"', len(content), settings.max_json_bytes)
            received = await parse_json(exchange, bytes(content))
        elif name == "header":
            headers[segment.filename] = content.decode(errors="replace")
        elif name in CONTENT_FIELDS:
            code[name] = bytes(content) if name == "binary" else content.decode(errors="replace")
        else:
            parts[name] = await asyncio.to_thread(_array_part, name, content) if heavy else _array_part(name, content)
    received.parts = parts
    if isinstance(received.fields, dict):
        if twice := code.keys() & received.fields.keys():
            raise InvalidRequest(f'"{min(twice)}" is both a part and a field of the part "request". Send it once.')
        stated = received.fields.get("headers") or {}
        if headers and isinstance(stated, dict):
            code["headers"] = stated | headers
        received.fields |= code
    return received


async def read_request(exchange: Exchange) -> Received:
    if exchange.headers.get(b"content-encoding", b"identity") != b"identity":
        raise InvalidRequest("the body is compressed, which the service does not accept. Leave out Content-Encoding.")
    form = media_type(exchange)
    if form == safetensors.MEDIA_TYPE:
        return await _read_safetensors(exchange)
    if form == "multipart/form-data":
        return await _read_multipart(exchange)
    text = await read_whole(exchange, exchange.service.settings.max_json_bytes, "the JSON body")
    return await parse_json(exchange, text)
