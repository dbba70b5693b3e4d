"""Every way to send a feature's request.

The two clients and the command line are timed whole. A raw body is encoded before the clock starts and decoded after
it stops, so that those rows show the server alone.
"""

import asyncio
import base64
import contextlib
import http.client
import io
import secrets
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from benchmarks.bench import Absent
from benchmarks.features import Feature
from benchmarks.servers import HOST, Server
from benchmarks.timing import Attempt, ensure
from benchmarks.workloads import Array, connect, ensure_equal
from launchbay import AsyncClient
from launchbay.protocol import safetensors

Transport = Callable[[Feature], Attempt]

_SUFFIXES = {"source": "cu", "ptx": "ptx", "binary": "cubin"}


def _check(feature: Feature, reply: dict[str, Any], outputs: dict[str, Array]) -> None:
    if feature.route == "tune":
        statuses = [variant["status"] for variant in reply["variants"]]
        ensure(statuses == ["ok"] * len(feature.fields["variants"]), f"the variants: {reply['variants']}")
    elif feature.verified:
        ensure(reply["verification"]["passed"], f"verification: {reply['verification']}")
    for name, expected in feature.outputs.items():
        ensure_equal(outputs[name], expected)


def _check_json(feature: Feature, reply: dict[str, Any]) -> None:
    if feature.members:
        for member, result in zip(feature.members, reply["results"], strict=True):
            _check_json(member, result)
        return
    outputs = {
        name: np.frombuffer(base64.b64decode(output["base64"]), output["dtype"])
        if "base64" in output
        else np.array(output["data"], output["dtype"])
        for name, output in reply.get("outputs", {}).items()
    }
    _check(feature, reply, outputs)


def _check_safetensors(feature: Feature, body: memoryview) -> None:
    for member in feature.members or [feature]:
        tensors, metadata, body = safetensors.split(body)
        outputs = {each.name: np.frombuffer(content, each.dtype) for each, content in tensors}
        _check(member, msgspec.json.decode(metadata["result"]), outputs)


def _check_result(feature: Feature, result: Any) -> None:
    if feature.members:
        for member, each in zip(feature.members, result, strict=True):
            _check_result(member, each)
    elif feature.route == "tune":
        _check(feature, {"variants": msgspec.to_builtins(result.variants)}, {})
    else:
        _check(feature, {"verification": msgspec.to_builtins(result.verification)}, result.outputs)


def _request(feature: Feature, **more: Any) -> dict[str, Any]:
    """Without its code and arrays, except that a batch's launches have their code and name their uploads."""
    if not feature.members:
        return feature.fields | {"outputs": list(feature.outputs)} | more
    launches = [
        each.code | _request(each, **more, arrays={name: {"part": f"{number}.{name}"} for name in each.arrays})
        for number, each in enumerate(feature.members)
    ]
    return {"launches": launches}


def _json_request(feature: Feature, encoding: str) -> dict[str, Any]:
    if feature.members:
        return {"launches": [_json_request(each, encoding) for each in feature.members]}
    arrays = {}
    for name, array in feature.arrays.items():
        # Lists hold the shortest digits of a double, as the tolist() of most programs gives.
        content = {"data": array.tolist()} if encoding == "list" else {"base64": array.tobytes()}
        arrays[name] = {"dtype": array.dtype.name, "shape": array.shape, **content}
    return feature.code | _request(feature, arrays=arrays, encoding=encoding)


def _keywords(feature: Feature) -> dict[str, Any]:
    return feature.code | _request(feature, arrays=feature.arrays)


def _as_bytes(code: str | bytes) -> bytes:
    return code.encode() if isinstance(code, str) else code


class Transports:
    def __init__(self, server: Server, folder: Path, stack: contextlib.ExitStack) -> None:
        self._url = server.url
        self._folder = folder
        self._http = stack.enter_context(contextlib.closing(http.client.HTTPConnection(HOST, server.port, timeout=30)))
        self._client = stack.enter_context(connect(server.url))
        self._loop = stack.enter_context(asyncio.Runner()).get_loop()
        self._async_client = AsyncClient(server.url, timeout=30)
        stack.callback(lambda: self._loop.run_until_complete(self._async_client.close()))
        self.by_name: dict[str, Transport] = {
            "Client": self._blocking,
            "AsyncClient": self._asynchronous,
            "safetensors": self._safetensors,
            "multipart": self._multipart,
            "base64": partial(self._json, "base64"),
            "JSON lists": partial(self._json, "list"),
            "command line": self._command_line,
        }

    def _blocking(self, feature: Feature) -> Attempt:
        def run() -> Any:
            if feature.members:
                return list(self._client.map(map(_keywords, feature.members)))
            return getattr(self._client, feature.route)(**_keywords(feature))

        return Attempt(run, partial(_check_result, feature))

    def _asynchronous(self, feature: Feature) -> Attempt:
        async def run() -> Any:
            if feature.members:
                return [each async for each in self._async_client.map(map(_keywords, feature.members))]
            return await getattr(self._async_client, feature.route)(**_keywords(feature))

        return Attempt(lambda: self._loop.run_until_complete(run()), partial(_check_result, feature))

    def _post(self, feature: Feature, media_type: str, body: bytes) -> Attempt:
        def run() -> tuple[http.client.HTTPResponse, bytes]:
            self._http.request("POST", f"/{feature.route}", body, {"Content-Type": media_type})
            reply = self._http.getresponse()
            return reply, reply.read()

        def check(answer: tuple[http.client.HTTPResponse, bytes]) -> None:
            reply, content = answer
            if reply.status != 200:
                raise RuntimeError(f"status {reply.status}: {content[:500]!r}")
            if reply.getheader("Content-Type") in (safetensors.MEDIA_TYPE, safetensors.SEQUENCE_MEDIA_TYPE):
                _check_safetensors(feature, memoryview(content))
            else:
                _check_json(feature, msgspec.json.decode(content))

        return Attempt(run, check)

    def _json(self, encoding: str, feature: Feature) -> Attempt:
        return self._post(feature, "application/json", msgspec.json.encode(_json_request(feature, encoding)))

    def _safetensors(self, feature: Feature) -> Attempt:
        tensors = [(name, array.dtype.name, array.shape) for name, array in feature.arrays.items()]
        metadata = {"request": msgspec.json.encode(feature.code | _request(feature)).decode()}
        parts = [safetensors.encode_header(tensors, metadata), *(array.tobytes() for array in feature.arrays.values())]
        return self._post(feature, safetensors.MEDIA_TYPE, b"".join(parts))

    def _multipart(self, feature: Feature) -> Attempt:
        parts = {"request": msgspec.json.encode(_request(feature, encoding="base64"))}
        parts |= {kind: _as_bytes(code) for kind, code in feature.code.items()}
        for name, array in feature.arrays.items():
            np.save(file := io.BytesIO(), array)
            parts[name] = file.getvalue()
        boundary = secrets.token_hex(16)
        body = bytearray()
        for name, content in parts.items():
            body += (
                f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode() + content + b"\r\n"
            )
        body += f"--{boundary}--\r\n".encode()
        return self._post(feature, f"multipart/form-data; boundary={boundary}", bytes(body))

    def _command_line(self, feature: Feature) -> Attempt:
        if feature.members:
            raise Absent("not offered")
        ((kind, code),) = feature.code.items()
        file = self._folder / f"kernel.{_SUFFIXES[kind]}"
        file.write_bytes(_as_bytes(code))
        verb = "run" if feature.route == "launch" else feature.route
        options, array_option = feature.options, []
        if options is None:
            (request := self._folder / "request.json").write_bytes(msgspec.json.encode(feature.fields))
            options, array_option = ["--request", str(request)], ["--array"]
        command = [sys.executable, "-m", "launchbay", verb, str(file), "--url", self._url, "--json", *options]
        for name, array in feature.arrays.items():
            np.save(path := self._folder / f"{name}.npy", array)
            command += ["--expect", f"y={path}"] if name == "wanted" else [*array_option, f"{name}={path}"]
        saved = {name: self._folder / f"saved-{name}.npy" for name in feature.outputs}
        for name, path in saved.items():
            command += ["--save", f"{name}={path}"]

        def check(done: subprocess.CompletedProcess[bytes]) -> None:
            ensure(done.returncode == 0, f"exit status {done.returncode}: {done.stdout[:500] + done.stderr[-500:]!r}")
            _check(feature, msgspec.json.decode(done.stdout), {name: np.load(path) for name, path in saved.items()})
            for path in saved.values():
                path.unlink()

        return Attempt(partial(subprocess.run, command, capture_output=True, timeout=60), check)
