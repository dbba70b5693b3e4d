"""Reads a request in any of its three forms: JSON, safetensors or multipart."""

import asyncio
from collections.abc import Callable
from typing import Any

import multipart
from msgspec import Struct
from pydantic import TypeAdapter

from launchbay.api import jsontext
from launchbay.api.exchange import Exchange
from launchbay.api.json_parsers import JsonParserPool, is_quick
from launchbay.api.reservation import BodyReservation, check_size
from launchbay.binding.inputs import Part, Uploads
from launchbay.protocol import npy, records, safetensors
from launchbay.protocol.code import CONTENT_FIELDS
from launchbay.protocol.dtypes import NAMES
from launchbay.protocol.errors import InvalidRequest, TooLarge
from launchbay.protocol.model import T, validate
from launchbay.protocol.requests import MAX_ARRAYS
from launchbay.protocol.values import RecordLayout
from launchbay.protocol.wording import brief
from launchbay.scheduler.budget import MemoryBudget
from launchbay.settings import Settings

FORM = "multipart/form-data"
_LARGEST_INLINE_BYTES = 1 << 20
_MOST_PARTS = 4 * MAX_ARRAYS
_BODY_SHARE = 4  # bodies that are parsed in ordinary memory may take a quarter as much as staging


class ParsedBody(Struct):
    fields: Any
    parts: dict[str, Part] = {}
    heavy: bool = False

    @property
    def uploads(self) -> Uploads:
        return Uploads(self.parts, self.heavy)


_LAYOUT: TypeAdapter[RecordLayout | None] = TypeAdapter(RecordLayout | None)


def _array_part(name: str, content: bytearray) -> Part:
    try:
        values = npy.decode(content)
        if layout := records.layout_of(values.dtype):
            values = records.as_bytes(values)
    except InvalidRequest as error:
        raise InvalidRequest(
            f"the part {brief(name)} is taken as an array, but {error.detail} With curl, a file is NAME=@FILE, "
            'the code is the part "source", and launch fields go in the part "request".'
        ) from None
    return Part(NAMES[values.dtype], values.shape, values, validate(_LAYOUT, layout))


async def _aside_if_large(size: int, work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.to_thread(work, *arguments) if size > _LARGEST_INLINE_BYTES else work(*arguments)


class BodyReader:
    def __init__(self, settings: Settings) -> None:
        self.budget = MemoryBudget("its body", settings.staging_bytes // _BODY_SHARE, settings)
        self.parsers = JsonParserPool(settings)
        self._settings = settings

    def reservation(self, exchange: Exchange) -> BodyReservation:
        return BodyReservation(exchange, self.budget, self._settings.max_json_bytes)

    async def request(self, exchange: Exchange, schema: TypeAdapter[T], *, whole: bool = False) -> tuple[T, Uploads]:
        """Reads the body up to its tensors' bytes, or with `whole` to its end."""
        parsed = await self.read_fields(exchange, whole=whole)
        arguments = schema, parsed.fields
        request = await asyncio.to_thread(validate, *arguments) if parsed.heavy else validate(*arguments)
        return request, parsed.uploads

    async def read_whole(self, exchange: Exchange, limit: int, what: str) -> bytes:
        reservation = self.reservation(exchange)
        limit = await reservation.admit(exchange.body.length, limit, what)
        chunks, size = [], 0
        while chunk := await exchange.body.next():
            size += len(chunk)
            check_size(what, size, limit)
            chunks.append(bytes(chunk))
        reservation.settle()
        return b"".join(chunks) if size < 8 * _LARGEST_INLINE_BYTES else await asyncio.to_thread(b"".join, chunks)

    async def read_tensor_header(
        self, exchange: Exchange, limit: int
    ) -> tuple[list[safetensors.Tensor], dict[str, str]]:
        body = exchange.body
        size = safetensors.header_length(await body.read(safetensors.PREFIX_BYTES))
        if body.length is not None and size > body.length - safetensors.PREFIX_BYTES:
            raise InvalidRequest(f"the body is not safetensors: its first 8 bytes give a header of {size} bytes.")
        await self.reservation(exchange).admit(size, limit, "the safetensors header")
        tensors, metadata = await _aside_if_large(size, safetensors.decode_header, await body.read(size))
        total = safetensors.PREFIX_BYTES + size + (tensors[-1].end if tensors else 0)
        if body.length not in (None, total):
            raise InvalidRequest(f"the safetensors header describes {total} bytes, but the body has {body.length}.")
        return tensors, metadata

    async def parse_json(self, exchange: Exchange, text: bytes) -> ParsedBody:
        if is_quick(text):
            return ParsedBody(jsontext.parse(text))
        return ParsedBody(await self.parsers.parse(exchange.owner, text), heavy=True)

    async def _read_safetensors(self, exchange: Exchange, *, whole: bool) -> ParsedBody:
        limit = self._settings.max_code_bytes + _LARGEST_INLINE_BYTES
        if whole:
            body = memoryview(await self.read_whole(exchange, self.budget.share, "the body"))
            check_size("the safetensors header", size := min(safetensors.header_length(body), len(body)), limit)
            contents, metadata, rest = await _aside_if_large(size, safetensors.split, body)
            if rest:
                raise InvalidRequest("the body goes on after the arrays that its header describes.")
            parts = {each.name: Part(each.dtype, each.shape, data) for each, data in contents}
        else:
            tensors, metadata = await self.read_tensor_header(exchange, limit)
            parts = {tensor.name: Part(tensor.dtype, tensor.shape) for tensor in tensors}
        if "request" not in metadata:
            raise InvalidRequest('the safetensors body needs the JSON request as its metadata entry "request".')
        text = metadata.pop("request")
        parsed = await self.parse_json(exchange, await _aside_if_large(len(text), text.encode))
        parsed.parts = parts
        return parsed

    async def _read_form(self, exchange: Exchange) -> list[tuple[multipart.MultipartSegment, bytearray]]:
        reservation = self.reservation(exchange)
        limit = await reservation.admit(exchange.body.length, self.budget.share, "the multipart body")
        boundary = multipart.parse_options_header(exchange.header(b"content-type"))[1].get("boundary", "")
        segments: list[tuple[multipart.MultipartSegment, bytearray]] = []
        try:
            with multipart.PushMultipartParser(boundary, max_segment_count=_MOST_PARTS) as parser:
                while not parser.closed:
                    check_size("the multipart body", exchange.body.arrived, limit)
                    for event in parser.parse(bytes(await exchange.body.next())):
                        if isinstance(event, multipart.MultipartSegment):
                            segments.append((event, bytearray()))
                        elif event:
                            segments[-1][1].extend(event)
        except multipart.MultipartError as error:
            raise InvalidRequest(f"the multipart body is malformed: {error}.") from None
        reservation.settle()
        return segments

    async def _read_multipart(self, exchange: Exchange) -> ParsedBody:
        settings = self._settings
        parsed = ParsedBody({})
        parts: dict[str, Part] = {}
        code_bytes = 0
        code: dict[str, Any] = {}
        headers: dict[str, str] = {}
        seen = set()
        for segment, content in await self._read_form(exchange):
            name = segment.name
            identity = (name, segment.filename if name == "header" else None)
            if identity in seen or identity == ("header", None):
                raise InvalidRequest(
                    f"the part {brief(name)} comes twice, or is a header without a file name of its own."
                )
            seen.add(identity)
            heavy = len(content) > _LARGEST_INLINE_BYTES
            code_bytes += len(content) if name in ("header", *CONTENT_FIELDS) else 0
            if code_bytes > (limit := int(settings.max_code_bytes)):
                raise TooLarge(f"the code has more than the limit of {limit} bytes, with its headers.", limit=limit)
            if name == "request":
                check_size('the part "request"', len(content), settings.max_json_bytes)
                parsed = await self.parse_json(exchange, bytes(content))
            elif name == "header":
                headers[segment.filename] = content.decode(errors="replace")
            elif name in CONTENT_FIELDS:
                code[name] = bytes(content) if name == "binary" else content.decode(errors="replace")
            else:
                parts[name] = (
                    await asyncio.to_thread(_array_part, name, content) if heavy else _array_part(name, content)
                )
        parsed.parts = parts
        if isinstance(parsed.fields, dict):
            if twice := code.keys() & parsed.fields.keys():
                raise InvalidRequest(f'"{min(twice)}" is both a part and a field of the part "request". Send it once.')
            stated = parsed.fields.get("headers") or {}
            if headers and isinstance(stated, dict):
                code["headers"] = stated | headers
            parsed.fields |= code
        return parsed

    async def read_fields(self, exchange: Exchange, *, whole: bool = False) -> ParsedBody:
        if exchange.headers.get(b"content-encoding", b"identity") != b"identity":
            raise InvalidRequest(
                "the body is compressed, which the service does not accept. Leave out Content-Encoding."
            )
        form = exchange.media_type
        if form == safetensors.MEDIA_TYPE:
            return await self._read_safetensors(exchange, whole=whole)
        if form == FORM:
            return await self._read_multipart(exchange)
        text = await self.read_whole(exchange, self._settings.max_json_bytes, "the JSON body")
        return await self.parse_json(exchange, text)
