"""The routes under /buffers."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from math import prod
from typing import TypeVar

from launchbay.api.bodies import BodyReader
from launchbay.api.dependencies import Authorized, Reader, TheEngine
from launchbay.api.exchange import Exchange
from launchbay.api.openapi import gives, router_for, takes
from launchbay.api.replies import JSON, Reply, encode_json, json_reply
from launchbay.api.reservation import UNMETERED_BYTES
from launchbay.binding.inputs import Part, content_of, relabel
from launchbay.binding.numbers import Unfit
from launchbay.protocol import npy, safetensors
from launchbay.protocol.dtypes import NAMES, SIZES, raw_bytes
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.model import validate
from launchbay.protocol.results import BufferInfo, Buffers
from launchbay.protocol.values import VALUE, Base64Array, InlineArray, ListArray, ZeroArray
from launchbay.store import BufferStore, BufferWriter, StoredBuffer

T = TypeVar("T", BufferWriter, StoredBuffer)
_CHUNK_BYTES = 8 << 20
_ARRAY_FILES = npy.MEDIA_TYPE, safetensors.MEDIA_TYPE
router = router_for("Buffers", "/buffers")


async def _open(exchange: Exchange, opener: Callable[..., T], *arguments: object) -> T:
    """Open something in a thread, and close it in one when the request ends, even if that is before it is open."""
    loop = asyncio.get_running_loop()
    opening = loop.run_in_executor(None, opener, exchange.owner, *arguments)

    def close(opened: asyncio.Future[T]) -> None:
        if opened.exception() is None:
            loop.run_in_executor(None, opened.result().close)

    exchange.on_close(opening.add_done_callback, close)
    return await asyncio.shield(opening)


async def _stream(
    exchange: Exchange, reader: BodyReader, buffers: BufferStore, dtype: str, shape: tuple[int, ...]
) -> BufferInfo:
    """Store the rest of the body, receiving each chunk while the one before it is written."""
    size = prod(shape) * SIZES[dtype]
    chunk_bytes = max(1, min(size, _CHUNK_BYTES))
    await reader.reservation(exchange).take(2 * chunk_bytes)
    writer = await _open(exchange, buffers.writer, dtype, shape)
    loop = asyncio.get_running_loop()
    spare, current = (memoryview(bytearray(chunk_bytes)) for _ in range(2))
    writing: asyncio.Future[None] | None = None
    try:
        for start in range(0, size, chunk_bytes):
            chunk = current[: size - start]
            await exchange.body.read_into(chunk)
            if writing is not None:
                await writing
            writing = loop.run_in_executor(None, writer.write, chunk)
            spare, current = current, spare
        await exchange.body.require_end()
        if writing is not None:
            await writing
    finally:
        if writing is not None:
            writing.cancel()
    return await asyncio.to_thread(writer.commit)


async def _npy_part(exchange: Exchange, reader: BodyReader) -> Part:
    header = npy.read_header(await exchange.body.peek(npy.MAX_HEADER_BYTES))
    if header.dtype == npy.RECORDS:
        raise InvalidRequest(
            "the .npy file holds records, and a buffer keeps no layout. "
            "Store array.view('uint8'), and state its \"record\" where a launch uses it."
        )
    if header.fortran_order or header.stored.byteorder == ">":
        values = await asyncio.to_thread(
            npy.decode, await reader.read_whole(exchange, reader.budget.share, "the .npy body")
        )
        return Part(NAMES[values.dtype], values.shape, values)
    await exchange.body.read(header.offset)
    return Part(header.dtype, header.shape)


async def _read_array(exchange: Exchange, reader: BodyReader) -> tuple[Part, InlineArray]:
    """The array, and what the request says of its dtype and shape."""
    form = exchange.media_type
    if form == npy.MEDIA_TYPE or await exchange.body.peek(len(npy.MAGIC)) == npy.MAGIC:
        return await _npy_part(exchange, reader), ZeroArray()
    if form == safetensors.MEDIA_TYPE:
        tensors, metadata = await reader.read_tensor_header(exchange, UNMETERED_BYTES)
        parts = [Part(tensor.dtype, tensor.shape) for tensor in tensors]
        stated = validate(VALUE, (await reader.parse_json(exchange, metadata.get("request", "{}").encode())).fields)
    else:
        parsed = await reader.read_fields(exchange)
        parts, stated = list(parsed.parts.values()), validate(VALUE, parsed.fields)
        if not parts:
            if not isinstance(stated, ListArray | Base64Array) or stated.dtype is None:
                raise Unfit(
                    'needs a "dtype", and "data" or "base64". To store a generated array, "keep" it from a launch.'
                )
            shape, values = await asyncio.to_thread(content_of, stated, stated.dtype, None)
            return Part(stated.dtype, shape, values), ZeroArray()
    if len(parts) != 1 or not isinstance(stated, ZeroArray):
        count = len(parts) + (not isinstance(stated, ZeroArray))
        raise InvalidRequest(f"a buffer is one array, and the body has {count}.")
    return parts[0], stated


@router.post("", openapi_extra=takes(ListArray, JSON, *_ARRAY_FILES), responses=gives(BufferInfo, JSON))
async def store_buffer(exchange: Authorized, engine: TheEngine, reader: Reader) -> Reply:
    """Store one array. It is on disk before the answer, and its id is a hash of its content."""
    try:
        part, stated = await _read_array(exchange, reader)
        dtype, shape = relabel(stated, part.dtype, part.shape)
    except Unfit as error:
        raise InvalidRequest(f"the array {error}") from None
    buffers = engine.store.buffers
    if part.values is None:
        return json_reply(await _stream(exchange, reader, buffers, dtype, shape))
    return json_reply(await asyncio.to_thread(buffers.put, exchange.owner, dtype, shape, raw_bytes(part.values)))


@router.get("", responses=gives(Buffers, JSON))
async def list_buffers(exchange: Authorized, engine: TheEngine) -> Reply:
    """This key's stored arrays, oldest first."""
    return json_reply(await asyncio.to_thread(engine.store.buffers.list, exchange.owner))


async def _file_chunks(header: bytes, buffer: StoredBuffer) -> AsyncIterator[bytes]:
    yield header
    for start in range(0, buffer.size, _CHUNK_BYTES // 2):
        yield await asyncio.to_thread(
            os.pread, buffer.fd, min(_CHUNK_BYTES // 2, buffer.size - start), buffer.offset + start
        )


@router.get("/{id}", responses=gives(None, *_ARRAY_FILES))
async def fetch_buffer(id: str, exchange: Authorized, engine: TheEngine, reader: Reader) -> Reply:
    """A stored array as .npy, or as safetensors if `Accept` asks for that."""
    buffer = await _open(exchange, engine.store.buffers.open, id)
    await reader.reservation(exchange).take(min(buffer.size, _CHUNK_BYTES))
    info = buffer.info
    if exchange.prefers(safetensors.MEDIA_TYPE, npy.MEDIA_TYPE):
        form = safetensors.MEDIA_TYPE
        header = safetensors.encode_header([("data", info.dtype, info.shape)], {"result": encode_json(info).decode()})
    else:
        form, header = npy.MEDIA_TYPE, npy.encode_header(info.dtype, info.shape)
    reply = Reply(_file_chunks(header, buffer), form)
    reply.headers["content-length"] = str(len(header) + buffer.size)
    return reply


@router.delete("/{id}", status_code=204)
async def delete_buffer(id: str, exchange: Authorized, engine: TheEngine) -> Reply:
    """Delete a stored array."""
    await asyncio.to_thread(engine.store.buffers.delete, exchange.owner, id)
    return Reply([], JSON, status_code=204)
