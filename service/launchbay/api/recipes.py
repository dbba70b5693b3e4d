"""Remembers how recent launches were bound, so that a repeat with new array bytes is not parsed and bound again."""

from collections import OrderedDict
from typing import NamedTuple

from launchbay.api.bodies import media_type, read_request
from launchbay.api.exchange import Exchange
from launchbay.api.preparation import Preparation, Recipe
from launchbay.protocol import safetensors
from launchbay.protocol.requests import LAUNCH_REQUEST, LaunchRequest

_MOST_RECIPES = 128
_LONGEST_TEXT = 16 << 10
_MOST_IMAGE_BYTES = 256 << 10


class Prepared(NamedTuple):
    request: LaunchRequest
    work: Preparation
    recipe: Recipe


# By owner, the headers that say how to read the body, and its text: a safetensors header, or else all of it.
_recent: OrderedDict[tuple[str, bytes | None, bytes | None, int, bytes], Prepared] = OrderedDict()


async def _short_text(exchange: Exchange, length: int) -> bytes | None:
    if media_type(exchange) == safetensors.MEDIA_TYPE:
        prefix = await exchange.body.peek(safetensors.PREFIX_BYTES)
        length = safetensors.PREFIX_BYTES + safetensors.header_length(prefix)
    return await exchange.body.peek(length) if length <= _LONGEST_TEXT else None


async def _prepare(exchange: Exchange) -> Prepared:
    received = await read_request(exchange)
    request = await received.validate(LAUNCH_REQUEST)
    work = Preparation(exchange.service, exchange.owner, received, request)
    return Prepared(request, work, await work.bind(request, await work.build(request)))


async def prepare_launch(exchange: Exchange) -> Prepared:
    """Reads the body up to its tensors' bytes."""
    form, length = exchange.headers.get(b"content-type"), exchange.body.length
    if not length or not (text := await _short_text(exchange, length)):
        return await _prepare(exchange)
    key = exchange.owner, form, exchange.headers.get(b"content-encoding"), length, text
    prepared = _recent.pop(key, None)
    if prepared is not None and await prepared.work.still_holds():
        await exchange.body.read(len(text))
    else:
        prepared = await _prepare(exchange)
        if prepared.work.inputs.fresh_seeds or sum(map(len, prepared.recipe.images.values())) > _MOST_IMAGE_BYTES:
            return prepared
    _recent[key] = prepared
    if len(_recent) > _MOST_RECIPES:
        _recent.popitem(last=False)
    return prepared
