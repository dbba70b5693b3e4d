"""Every route, with the bodies that the OpenAPI document gives for it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from launchbay.api import buffers, launching, metrics, modules, status, tuning
from launchbay.api.exchange import Answer
from launchbay.api.modules import BINARY
from launchbay.api.replies import JSON
from launchbay.protocol import npy, requests, results, safetensors, values

FORM = "multipart/form-data"
TEXT = "text/plain"


@dataclass(frozen=True)
class Route:
    """`takes` and `gives` map media types to a model, or to None for bytes.

    A "probe" answers anyone. "work" needs a key, and counts towards that key's queue.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[Answer]]
    gives: dict[str, Any]
    takes: dict[str, Any] = field(default_factory=dict)
    kind: Literal["probe", "work"] = "work"


def _any_form(model: type[object]) -> dict[str, Any]:
    return {JSON: model, safetensors.MEDIA_TYPE: None, FORM: model}


_ARRAY_FILES = {npy.MEDIA_TYPE: None, safetensors.MEDIA_TYPE: None}
ROUTES = [
    Route(
        "POST",
        "/launch",
        launching.launch,
        {JSON: results.LaunchResult, safetensors.MEDIA_TYPE: None},
        _any_form(requests.LaunchRequest),
    ),
    Route(
        "POST", "/tune", tuning.tune, {JSON: results.TuneResult, tuning.NDJSON: None}, _any_form(requests.TuneRequest)
    ),
    Route(
        "POST",
        "/kernels/compile",
        modules.compile_module,
        {JSON: results.ModuleInfo},
        {JSON: requests.CompileRequest, FORM: requests.CompileRequest},
    ),
    Route("GET", "/kernels/{module}", modules.describe_module, {JSON: results.ModuleInfo}),
    Route("DELETE", "/kernels/{module}", modules.delete_module, {}),
    Route("GET", "/kernels/{module}/ptx", modules.module_ptx, {TEXT: None}),
    Route("GET", "/kernels/{module}/cubin", modules.module_cubin, {BINARY: None}),
    Route("GET", "/kernels/{module}/sass", modules.module_sass, {TEXT: None}),
    Route(
        "POST", "/buffers", buffers.store_buffer, {JSON: results.BufferInfo}, {JSON: values.ListArray, **_ARRAY_FILES}
    ),
    Route("GET", "/buffers", buffers.list_buffers, {JSON: results.Buffers}),
    Route("GET", "/buffers/{id}", buffers.fetch_buffer, _ARRAY_FILES),
    Route("DELETE", "/buffers/{id}", buffers.delete_buffer, {}),
    Route("GET", "/devices", status.devices, {JSON: results.Devices}),
    Route("GET", "/healthz", status.healthz, {JSON: dict[str, str]}, kind="probe"),
    Route("GET", "/readyz", status.readyz, {JSON: dict[str, str]}, kind="probe"),
    Route("GET", "/metrics", metrics.metrics, {TEXT: None}, kind="probe"),
]
