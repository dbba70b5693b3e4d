"""Turns a call's keywords into a request body that refers to the arrays' own memory."""

from collections.abc import Callable, Mapping
from math import isfinite
from os import PathLike
from typing import Any, NamedTuple

import msgspec
import numpy as np

from launchbay.client import files
from launchbay.client.arrays import Array, as_numpy, dtype_name, is_repacked, record_of, view_of
from launchbay.client.handles import Buffer, Kernel, Module
from launchbay.protocol import safetensors
from launchbay.protocol.code import BUILD_FIELDS, CONTENT_FIELDS
from launchbay.protocol.dtypes import NAMES, raw_bytes
from launchbay.protocol.errors import InvalidRequest
from launchbay.protocol.records import layout_of
from launchbay.protocol.results import Notice

JSON = "application/json"

_AS_IS = frozenset({str, int, bool, type(None), bytes})
_FILE_FIELDS = frozenset((*CONTENT_FIELDS, "headers"))
_ARRAY_FIELDS = frozenset({"arrays", "expect"})
_encode_json = msgspec.json.Encoder().encode


class EncodedBody(NamedTuple):
    media_type: str
    pieces: list[bytes | memoryview]


class RequestEncoder:
    """Encodes one request. With `send_code`, a Module travels as its code and not as its id."""

    def __init__(self, send_code: bool = False, part_prefix: str = "#") -> None:
        self.modules: set[Module[Any]] = set()
        self.variant_modules: set[Module[Any]] = set()  # these always travel as ids
        self._send_code = send_code
        self._part_prefix = part_prefix
        self._parts: dict[int, tuple[str, Array, object]] = {}  # by id of the caller's object, which this keeps alive

    def launch(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """A launch, step, reference or variant, as JSON values."""
        request: dict[str, Any] = {}
        for name, value in fields.items():
            if name == "reference" and isinstance(value, str):
                request[name] = {"kernel": value}
            elif type(value) is str or type(value) is int:
                request[name] = value
            elif value is not None:
                try:
                    self._field(request, name, value, fields)
                except InvalidRequest as error:
                    raise InvalidRequest(f"{name}: {error.detail}") from error.__cause__
        return request

    @property
    def arrays(self) -> list[tuple[str, Array]]:
        return [(name, array) for name, array, _ in self._parts.values()]

    def repacked(self, request: Mapping[str, Any]) -> list[Notice]:
        """A warning for each array that a kernel gets in another layout than the caller's."""
        moved = {name: array for name, array, value in self._parts.values() if is_repacked(value)}
        if not moved:
            return []
        passed = encode_json({name: value for name, value in request.items() if name != "expect"}).decode()
        return [repacking(array.shape) for name, array in moved.items() if f'"part":"{name}"' in passed]

    def body(self, request: Any) -> EncodedBody:
        return request_body(encode_json(request), self.arrays)

    def _field(self, request: dict[str, Any], name: str, value: Any, fields: Mapping[str, Any]) -> None:
        if name == "args" or name == "globals":
            request[name] = _each(self._argument, value)
        elif name in _ARRAY_FIELDS:
            if not isinstance(value, Mapping):
                raise InvalidRequest(f'give a dict by name, as in {name}={{"y": array}}, not {type(value).__name__}.')
            request[name] = _each(self._array, value)
        elif name in ("module", "kernel", "entry") and isinstance(value, Module | Kernel):
            self._handle(request, value)
        elif name == "reference":
            if callable(value) and not isinstance(value, Kernel):
                raise InvalidRequest(
                    "a function can be the reference of a whole launch, but not of a step or a variant."
                )
            request[name] = self.nested(value)
        elif name == "steps":
            request[name] = _each(self.nested, value)
        elif name == "variants":
            request[name] = _each(self._variant, value)
        elif name in _FILE_FIELDS:
            request.update(_code(name, value, fields))
        else:
            request[name] = plain(value)

    def nested(self, value: Any) -> dict[str, Any]:
        if isinstance(value, Kernel | Module):
            value = {"kernel": value}
        if not isinstance(value, Mapping):
            raise InvalidRequest(f"give a dict of launch fields, not {type(value).__name__}.")
        return self.launch(value)

    def _variant(self, value: Any) -> dict[str, Any]:
        """A variant's fields merge into the launch's, which must not add to the code of a variant's own module."""
        encoder = RequestEncoder()
        encoder._parts = self._parts
        variant = encoder.nested(value)
        self.variant_modules |= encoder.modules
        return dict.fromkeys(BUILD_FIELDS) | variant if "module" in variant else variant

    def _handle(self, request: dict[str, Any], handle: Module[Any] | Kernel[Any]) -> None:
        if isinstance(handle, Kernel):
            request[handle.field] = handle.name
            handle = handle.module
        self.modules.add(handle)
        request.update(handle.code if self._send_code else {"module": handle.id})

    def _argument(self, value: Any) -> Any:
        if isinstance(value, bytes):
            return {"bytes": bytes(value)}
        if not isinstance(value, np.generic):
            return self._value(value)
        if isinstance(value, np.void):
            return {"bytes": as_numpy(value).tobytes()} | record_of(value)
        return {"dtype": dtype_name(value.dtype), "value": plain(value), "weak": True}

    def _array(self, value: Any) -> Any:
        return self._part(value) if isinstance(value, np.generic) else self._value(value)

    def _value(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return self._part(value)
        if type(value) in _AS_IS or (type(value) is float and isfinite(value)):
            return value
        if isinstance(value, dict):
            return self._object(value)
        if isinstance(value, np.void):
            return self._argument(value)
        if isinstance(value, int | float | complex | str | np.generic):
            return plain(value)
        if isinstance(value, list | tuple | range):
            return [self._value(item) for item in value]
        if isinstance(value, Buffer):
            return {"buffer": value.id} | ({"record": value.record} if value.record else {})
        return self._part(value) | view_of(value)

    def _object(self, value: dict[str, Any]) -> dict[str, Any]:
        encoded = {name: plain(item) for name, item in value.items() if name not in ("fields", "data", "record")}
        if isinstance(buffer := value.get("buffer"), Buffer):
            encoded = self._value(buffer) | encoded
        if "record" in value:
            stated = value["record"]
            encoded["record"] = layout_of(stated) if isinstance(stated, np.dtype) else plain(stated)
        if "fields" in value:
            encoded["fields"] = _each(self._argument, value["fields"])
        if "data" in value:
            data = value["data"]
            encoded = view_of(data) | encoded
            # Beside `data`, another dtype asks for the values to be converted, which the server does with its checks.
            if hasattr(data, "dtype") and encoded.get("dtype") in (None, NAMES[as_numpy(data).dtype]):
                return self._part(data) | encoded
            encoded["data"] = plain(data)
        return encoded

    def _part(self, value: Any) -> dict[str, Any]:
        part = self._parts.get(id(value))
        if part is None:
            part = self._parts[id(value)] = (f"{self._part_prefix}{len(self._parts)}", as_numpy(value), value)
        name, array, _ = part
        if array.itemsize == 1:
            return {"part": name} | record_of(value)
        return {"part": name, "dtype": "complex128"} if array.itemsize == 16 else {"part": name}


def repacking(shape: tuple[int, ...]) -> Notice:
    return Notice(
        "repacked",
        f"an array of shape {shape} is not contiguous, and was sent in C order, where its own "
        "strides do not apply. Pass strided(array) to keep them, or a contiguous copy to have no warning.",
    )


def array_body(value: Any) -> EncodedBody:
    """The body that stores one array."""
    if isinstance(value, dict | list | tuple):
        return EncodedBody(JSON, [encode_json(plain(value if isinstance(value, dict) else {"data": value}))])
    array = as_numpy(value)
    return request_body(encode_json({"dtype": NAMES[array.dtype]}), [("data", array)])


def plain(value: Any) -> Any:
    """A value as JSON can hold it. An array becomes a list."""
    if type(value) in _AS_IS or (type(value) is float and isfinite(value)):
        return value
    if isinstance(value, (list, tuple, range, set)):
        return [plain(item) for item in value]
    if isinstance(value, np.generic):
        return plain(value.item() if isinstance(value, np.str_) else as_numpy(value).item())
    if isinstance(value, float):
        return float(value) if isfinite(value) else str(value)
    if isinstance(value, int | str):  # an enum
        return value
    if isinstance(value, complex):
        return [plain(value.real), plain(value.imag)]
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, Buffer):
        return value.id
    if isinstance(value, np.dtype | type) or type(value).__name__ == "dtype":
        return dtype_name(value)
    return plain(as_numpy(value).tolist())


def _each(encode: Callable[[Any], Any], values: Any) -> dict[str, Any] | list[Any]:
    named = type(values) is dict or isinstance(values, Mapping)
    if not named and not isinstance(values, list | tuple):
        raise InvalidRequest(f"give a dict by name or a list, not {type(values).__name__}.")
    encoded: dict[Any, Any] = {}
    for name, value in values.items() if named else enumerate(values):
        try:
            encoded[name] = encode(value)
        except InvalidRequest as error:
            raise InvalidRequest(f"{name!r}: {error.detail}") from error.__cause__
    return encoded if named else list(encoded.values())


def _code(name: str, value: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    if name == "headers":
        return {} if isinstance(fields.get("source"), PathLike) else {name: _each(files.text, value)}
    if name == "source" and isinstance(value, PathLike):
        return files.read_source(value, headers=fields.get("headers"))
    if name == "binary":
        return {name: files.read_bytes(value) if isinstance(value, PathLike) else bytes(as_numpy(value))}
    return {name: files.text(value)}


def encode_json(request: Any) -> bytes:
    try:
        return _encode_json(request)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequest(f"the request cannot be written as JSON: {error}") from None


def request_body(request: bytes, arrays: list[tuple[str, Array]]) -> EncodedBody:
    if not arrays:
        return EncodedBody(JSON, [request])
    entries = [(name, NAMES[array.dtype], array.shape) for name, array in arrays]
    pieces: list[bytes | memoryview] = [safetensors.encode_header(entries, {"request": request.decode()})]
    pieces += [raw_bytes(array) for _, array in arrays]
    return EncodedBody(safetensors.MEDIA_TYPE, pieces)
