"""The clients' methods, each written once as a flow."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np

from launchbay.client import reports
from launchbay.client.arrays import Array, is_repacked, record_of
from launchbay.client.base import BaseClient, Flow, T
from launchbay.client.display import as_text
from launchbay.client.encoding import JSON, RequestEncoder, array_body, repacking
from launchbay.client.errors import ConnectionFailed, LaunchbayWarning, warn
from launchbay.client.handles import Buffer, Module
from launchbay.client.results import DeviceList, Rebuild, Result, Tuning
from launchbay.client.transport import HttpRequest
from launchbay.protocol import safetensors
from launchbay.protocol.code import CONTENT_FIELDS
from launchbay.protocol.dtypes import DTYPES
from launchbay.protocol.errors import InvalidRequest, LaunchbayError, UnknownModule, from_problem
from launchbay.protocol.results import (
    BufferInfo,
    Buffers,
    Devices,
    LaunchResult,
    ModuleInfo,
    Notice,
    RecordResult,
    Variant,
)

_NDJSON = "application/x-ndjson"
_FILE_SUFFIXES = (".cu", ".cuh", ".ptx", ".cubin", ".fatbin")


def devices(client: BaseClient) -> Flow[DeviceList]:
    """The server's devices, as a list that also has `versions`."""
    return DeviceList(_decode((yield from client._request(HttpRequest("GET", "/devices"))), Devices))


def describe(client: BaseClient, fields: Mapping[str, Any]) -> Flow[tuple[ModuleInfo, dict[str, Any]]]:
    """A module's description, and the code as it was sent."""
    encoder = RequestEncoder(send_code=True)
    code = encoder.launch(fields)
    try:
        body = yield from client._request(HttpRequest("POST", "/kernels/compile", encoder.body(code)))
    except LaunchbayError as error:
        explain(error, code)
        raise
    code.pop("device", None)
    return _decode(body, ModuleInfo), code


def record(client: BaseClient, /, **fields: Any) -> Flow[RecordResult]:
    """What a launcher would launch and return. Arrays need only a dtype and a shape, as from `zeros`."""
    body, _ = yield from _run(client, "/kernels/record", fields, JSON)
    return _decode(body, RecordResult)


def run_launch(client: BaseClient, fields: Mapping[str, Any], rebuild: Rebuild | None = None) -> Flow[Result]:
    body, notices = yield from _run(client, "/launch", fields, safetensors.MEDIA_TYPE)
    return result_of(*_unpack(body), rebuild, notices)


def result_of(
    contents: Mapping[str, memoryview], text: str, rebuild: Rebuild | None = None, notices: Sequence[Notice] = ()
) -> Result:
    reply = _decode(text, LaunchResult)
    outputs = {name: _array(contents[name], output.dtype, output.shape) for name, output in reply.outputs.items()}
    reply.warnings += notices
    pass_on(reply.warnings)
    return Result(reply, outputs, rebuild)


def run_tuning(
    client: BaseClient, fields: dict[str, Any], on_variant: Callable[[Variant], object] | None, *, quietly: bool = False
) -> Flow[Tuning]:
    variants = fields["variants"] = list(fields.get("variants") or ())
    endings: list[Tuning] = []

    def as_written(variant: Variant) -> Variant:
        variant.settings = variants[variant.index]
        return variant

    def on_line(line: bytes) -> None:
        members = _decode(line, dict[str, Any])
        if "code" in members:
            raise from_problem(members)
        if "variants" in members:
            endings.append(_decode(line, Tuning))
        elif on_variant:
            on_variant(as_written(_decode(line, Variant)))

    if on_variant:
        _, notices = yield from _run(client, "/tune", fields, _NDJSON, on_line)
    else:
        body, notices = yield from _run(client, "/tune", fields, JSON)
        on_line(bytes(body))
    if not endings:
        raise ConnectionFailed(f"{client.url} ended its reply before the ranking.")
    (tuning,) = endings
    for variant in filter(None, [*tuning.variants, tuning.best]):
        as_written(variant)
    tuning.warnings += notices
    pass_on([] if quietly else tuning.warnings)
    return tuning


def upload(client: BaseClient, array: Any) -> Flow[Buffer]:
    """Store an array on the server, where it stays until it is deleted."""
    body = yield from client._request(HttpRequest("POST", "/buffers", array_body(array)))
    info = _decode(body, BufferInfo)
    if is_repacked(array):
        pass_on([repacking(tuple(info.shape))])
    return Buffer(info.id, info.dtype, info.shape, **record_of(array))


def download(client: BaseClient, buffer: Buffer | str) -> Flow[Array]:
    """A stored array."""
    request = HttpRequest("GET", _path("buffers", buffer), accept=safetensors.MEDIA_TYPE)
    contents, text = _unpack((yield from client._request(request)))
    info = _decode(text, BufferInfo)
    return _array(contents["data"], info.dtype, info.shape)


def buffers(client: BaseClient) -> Flow[list[Buffer]]:
    """The arrays stored under this key."""
    listing = _decode((yield from client._request(HttpRequest("GET", "/buffers"))), Buffers)
    return [_buffer(info) for info in listing.buffers]


def delete(client: BaseClient, stored: Buffer | Module[Any] | str) -> Flow[None]:
    """Remove a buffer, given itself or its id, or a module."""
    yield from client._request(
        HttpRequest("DELETE", _path("kernels" if isinstance(stored, Module) else "buffers", stored))
    )


def ptx(client: BaseClient, module: Module[Any] | str) -> Flow[str]:
    """A module's PTX."""
    return (yield from _artefact(client, module, "ptx")).decode()


def sass(client: BaseClient, module: Module[Any] | str) -> Flow[str]:
    """A module's machine code, disassembled."""
    return (yield from _artefact(client, module, "sass")).decode()


def cubin(client: BaseClient, module: Module[Any] | str) -> Flow[bytes]:
    """A module's machine code."""
    return (yield from _artefact(client, module, "cubin"))


def _artefact(client: BaseClient, module: Module[Any] | str, kind: str) -> Flow[bytes]:
    request = HttpRequest("GET", f"{_path('kernels', module)}/{kind}", accept="*/*")
    try:
        return bytes((yield from client._request(request)))
    except UnknownModule:
        if not isinstance(module, Module):
            raise
    yield from describe(client, module.code)
    return bytes((yield from client._request(request)))


def _run(
    client: BaseClient,
    path: str,
    fields: Mapping[str, Any],
    accept: str,
    on_line: Callable[[bytes], object] | None = None,
) -> Flow[tuple[memoryview, list[Notice]]]:
    """The reply's body, and the warnings that only the client can give."""
    send_code = path == "/tune"  # a variant may change the defines
    while True:
        encoder = RequestEncoder(send_code)
        request = encoder.launch(fields)
        for module in encoder.variant_modules:
            yield from describe(client, module.code)
        try:
            body = yield from client._request(HttpRequest("POST", path, encoder.body(request), accept, True, on_line))
            return body, encoder.repacked(request)
        except LaunchbayError as error:
            if send_code or not (isinstance(error, UnknownModule) and encoder.modules):
                explain(error, request)
                raise
        send_code = True


def explain(error: LaunchbayError, request: Mapping[str, Any]) -> None:
    blocks = reports.error(error, request, {})
    if blocks:
        error.add_note(as_text(blocks))
    for field in CONTENT_FIELDS:
        if isinstance(code := request.get(field), str) and code.endswith(_FILE_SUFFIXES) and "\n" not in code:
            error.add_note(f"A string is the code itself. For a file, pass {field}=Path({code!r}).")


def pass_on(notices: list[Notice]) -> None:
    for notice in notices:
        warn(LaunchbayWarning(f"{notice.code}: {notice.message}"))


def _path(collection: str, stored: Buffer | Module[Any] | str) -> str:
    name = stored.id if isinstance(stored, Buffer | Module) else stored
    if not isinstance(name, str) or not name:
        raise InvalidRequest(f"{name!r:.60} is not a Buffer, a Module or an id.")
    return f"/{collection}/{quote(name, safe='')}"


def _buffer(info: BufferInfo) -> Buffer:
    return Buffer(info.id, info.dtype, info.shape)


def _decode(text: str | bytes | memoryview, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=kind)
    except ValueError as error:
        raise _foreign(error) from None


def unpack_first(body: memoryview) -> tuple[dict[str, memoryview], dict[str, str], memoryview]:
    try:
        tensors, metadata, rest = safetensors.split(body)
    except InvalidRequest as error:
        raise _foreign(error) from None
    return {tensor.name: content for tensor, content in tensors}, metadata, rest


def _unpack(body: memoryview) -> tuple[dict[str, memoryview], str]:
    """The bytes of each tensor of a safetensors reply, and its JSON result."""
    contents, metadata, rest = unpack_first(body)
    if rest:
        raise _foreign("its length differs from its tensors'")
    return contents, metadata.get("result", "")


def _array(content: memoryview, dtype: str, shape: tuple[int, ...]) -> Array:
    array = np.frombuffer(content, DTYPES[dtype]).reshape(shape)
    return array if array.flags.aligned else array.copy()


def _foreign(cause: object) -> ConnectionFailed:
    return ConnectionFailed(f"the reply is not one of Launchbay's ({cause}). Check the URL and any proxy on the way.")
