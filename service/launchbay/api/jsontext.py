"""Parses JSON requests. As the main module of a parser process, it parses the large ones off the event loop."""

import codecs
import gc
import mmap
import resource
import socket
from collections.abc import Callable
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from launchbay.binding.numbers import Unfit, Values, decode_base64, exact_array
from launchbay.processes.channel import ChildChannel
from launchbay.processes.sandbox import confine
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, TooLarge

MAX_DEPTH = 64
MAX_ITEMS = 100_000  # apart from the numbers in long lists
_LONG_LIST = 64
_SHORT_TEXT, _LONG_TEXT = 1 << 12, 1 << 16
_ALIGNMENT = 64
_decode = msgspec.json.Decoder().decode


class Parsed(msgspec.Struct, tag=True):
    """The output file has the arrays, and from `tree_offset` on MessagePack, whose extension values stand for them."""

    tree_offset: int
    size: int


class Refused(msgspec.Struct, tag=True):
    problem: dict[str, Any]


def _explain(text: bytes | memoryview, error: Exception) -> str:
    start = bytes(text[:4096])
    if not start.strip():
        return "it is empty"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in start[:4]:
        return "it looks like UTF-16 or binary data. Save it as UTF-8, or set the Content-Type of a binary body"
    if isinstance(error, UnicodeError):
        return f"it has bytes that are not UTF-8 ({error}). Save it as UTF-8"
    position = str(error).rpartition("(byte ")[2].rstrip(")")
    if not position.isdigit():
        return str(error)
    before, found = bytes(text[: int(position)]), bytes(text[max(int(position) - 1, 0) :][:24])
    line = before.count(b"\n") + 1
    hint = ' Write non-finite numbers as "nan", "inf" and "-inf"' if b"NaN" in found or b"Infinity" in found else ""
    return f"{error}, on line {line}, near {found.decode(errors='replace')!r}.{hint}".rstrip(".")


def _load(text: bytes | memoryview) -> Any:
    if text[:3] == codecs.BOM_UTF8:
        text = text[3:]
    try:
        return _decode(text)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise InvalidRequest(f"the request is not valid JSON: {_explain(text, error)}.") from None


def _too_deep() -> InvalidRequest:
    return InvalidRequest(f"the request nests more than {MAX_DEPTH} levels deep.")


def _is_long_data(items: list[Any]) -> bool:
    size = 1
    first: Any = items
    while isinstance(first, list) and first:
        size, first = size * len(first), first[0]
    return size > _LONG_LIST and (isinstance(first, int | float) or first in ("nan", "inf", "-inf"))


class _Walk:
    """Checks the depth and size of a tree, and hands its long lists of numbers and base64 texts to `store`."""

    def __init__(self, store: Callable[[Values], Any]) -> None:
        self._store = store
        self._items = 0

    def visit(self, node: Any, path: tuple[str, ...] = ()) -> Any:
        self._items += 1
        if len(path) > MAX_DEPTH:
            raise _too_deep()
        if self._items > MAX_ITEMS:
            raise TooLarge(f"the request has more than {MAX_ITEMS} values outside its arrays.", limit=MAX_ITEMS)
        try:
            if isinstance(node, dict):
                return {key: self.visit(value, (*path, key)) for key, value in node.items()}
            if isinstance(node, list):
                if (
                    path[-1:] != ("args",)
                    and path[-1:] != ("launches",)
                    and "variants" not in path[:1]
                    and _is_long_data(node)
                ):
                    return self._store(exact_array(node))
                return [self.visit(item, (*path, str(index))) for index, item in enumerate(node)]
            if isinstance(node, str) and len(node) > _LONG_TEXT and path[-1:] == ("base64",) and path[0] != "variants":
                return self._store(np.frombuffer(decode_base64(node), np.uint8))
        except Unfit as error:
            if path[0:1] == ("launches",):
                return node  # for its own launch to refuse
            raise InvalidRequest(f'"{".".join(path)[:200]}" {error}') from None
        return node


def count(text: bytes, characters: bytes) -> int:
    """How many bytes of the text are among `characters`."""
    if len(text) < _SHORT_TEXT:
        return sum(map(text.count, characters))
    codes = np.frombuffer(text, np.uint8)
    return sum(int(np.count_nonzero(codes == code)) for code in characters)


def parse(text: bytes) -> Any:
    """For a text that is quick to parse."""
    tree = _load(text)
    if count(text, b"[{") <= MAX_DEPTH:
        return tree
    level = [tree]
    for _ in range(MAX_DEPTH + 1):
        nested = [node.values() if type(node) is dict else node for node in level if type(node) in (dict, list)]
        if not (level := list(chain.from_iterable(nested))):
            return tree
    raise _too_deep()


def _parse_into(text: memoryview, output: int) -> Parsed:
    size = 0

    def store(values: Values) -> msgspec.msgpack.Ext:
        nonlocal size
        offset = size
        with open(output, "r+b", closefd=False) as file:
            file.seek(offset)
            file.write(values.data)
        size += values.nbytes + -values.nbytes % _ALIGNMENT
        return msgspec.msgpack.Ext(0, msgspec.msgpack.encode((values.dtype.str, values.shape, offset)))

    try:
        tree = msgspec.msgpack.encode(_Walk(store).visit(_load(text)))
    except OverflowError:
        raise InvalidRequest("the request has an integer of more than 64 bits.") from None
    with open(output, "r+b", closefd=False) as file:
        file.seek(size)
        file.write(tree)
    return Parsed(size, size + len(tree))


def restore(parsed: Parsed, output: int) -> Any:
    memory = mmap.mmap(output, parsed.size)

    def view(_: int, data: memoryview) -> Values:
        dtype, shape, offset = msgspec.msgpack.decode(data)
        return np.ndarray(shape, dtype, memory, offset)

    return msgspec.msgpack.decode(memoryview(memory)[parsed.tree_offset :], ext_hook=view)


def main(sock: socket.socket, sandbox: bool, memory_bytes: int) -> None:
    """Parses one text, and ends."""
    if sandbox:
        confine([])
    gc.disable()  # it would walk millions of new lists again and again, and find nothing
    channel = ChildChannel[int](sock, int)
    size = channel.receive()
    text, output = channel.fds
    resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    try:
        try:
            channel.send(_parse_into(memoryview(mmap.mmap(text, size)), output))
        except MemoryError:
            raise too_complex(memory_bytes) from None
    except LaunchbayError as error:
        channel.send(Refused(error.problem()))


def too_complex(memory_bytes: int) -> TooLarge:
    detail = f"parsing the JSON takes more than {memory_bytes} bytes. Send large arrays as safetensors."
    return TooLarge(detail, limit=memory_bytes)
