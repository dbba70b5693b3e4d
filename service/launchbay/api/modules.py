"""The routes under /kernels."""

from launchbay.api.bodies import read_request
from launchbay.api.exchange import Answer, Exchange
from launchbay.api.replies import json_answer
from launchbay.api.service import arch_of
from launchbay.binding.calls import code_of
from launchbay.compiler.service import describe
from launchbay.protocol.code import Code
from launchbay.protocol.errors import InvalidRequest, Unsupported
from launchbay.protocol.requests import COMPILE_REQUEST
from launchbay.protocol.signatures import Artifact
from launchbay.protocol.wording import brief

TEXT = "text/plain; charset=utf-8"
BINARY = "application/octet-stream"
NO_CONTENT = Answer(TEXT, [], 204)


async def _build(exchange: Exchange, code: Code | str, device: str | None = None) -> tuple[Artifact, bool]:
    service = exchange.service
    return await service.compiler.build(exchange.owner, code, arch_of(service.fleet.choose(device).crew.info))


async def compile_module(exchange: Exchange) -> Answer:
    """Build code and describe its kernels. No GPU is used."""
    received = await read_request(exchange)
    if received.parts:
        raise InvalidRequest(f"the part {brief(min(received.parts))} is an array, and compiling takes only code.")
    request = await received.validate(COMPILE_REQUEST)
    artifact, cached = await _build(exchange, code_of(request), request.device)
    await exchange.service.compiler.flush(exchange.owner, artifact.module)
    return json_answer(describe(artifact, cached))


async def describe_module(exchange: Exchange, module: str) -> Answer:
    """Describe a module again."""
    return json_answer(describe(*await _build(exchange, module)))


async def delete_module(exchange: Exchange, module: str) -> Answer:
    """Remove a module from the cache."""
    await exchange.service.compiler.delete(exchange.owner, module)
    return NO_CONTENT


async def module_ptx(exchange: Exchange, module: str) -> Answer:
    """The module's PTX."""
    artifact, _ = await _build(exchange, module)
    if artifact.ptx is None:
        raise Unsupported("the module was sent as machine code, and has no PTX.")
    return Answer(TEXT, [artifact.ptx.encode()])


async def module_cubin(exchange: Exchange, module: str) -> Answer:
    """The module's machine code, as a cubin."""
    artifact, _ = await _build(exchange, module)
    if artifact.image is None:
        raise Unsupported(f"the module is for {artifact.arch}, and has no machine code for this device.")
    return Answer(BINARY, [artifact.image])


async def module_sass(exchange: Exchange, module: str) -> Answer:
    """The module's machine code, disassembled."""
    artifact, _ = await _build(exchange, module)
    return Answer(TEXT, [(await exchange.service.compiler.sass(exchange.owner, artifact)).encode()])
