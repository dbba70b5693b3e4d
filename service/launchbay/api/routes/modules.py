"""The routes under /kernels."""

from launchbay.api.bodies import FORM
from launchbay.api.dependencies import Authorized, Reader, TheEngine
from launchbay.api.openapi import gives, router_for, takes
from launchbay.api.replies import JSON, Reply, json_reply
from launchbay.protocol.errors import InvalidRequest, Unsupported
from launchbay.protocol.requests import COMPILE_REQUEST, RECORD_REQUEST, CompileRequest, RecordRequest
from launchbay.protocol.results import ModuleInfo, RecordResult
from launchbay.protocol.wording import brief

router = router_for("Modules", "/kernels")
_TEXT = "text/plain; charset=utf-8"
_BINARY = "application/octet-stream"


@router.post("/compile", openapi_extra=takes(CompileRequest, JSON, FORM), responses=gives(ModuleInfo, JSON))
async def compile_module(exchange: Authorized, engine: TheEngine, reader: Reader) -> Reply:
    """Build code and describe its kernels. No GPU is used."""
    request, uploads = await reader.request(exchange, COMPILE_REQUEST)
    if uploads.parts:
        raise InvalidRequest(f"the part {brief(min(uploads.parts))} is an array, and compiling takes only code.")
    return json_reply(await engine.compile(exchange.owner, request))


@router.post("/record", openapi_extra=takes(RecordRequest, JSON), responses=gives(RecordResult, JSON))
async def record_launcher(exchange: Authorized, engine: TheEngine, reader: Reader) -> Reply:
    """Say what a launcher would launch and return, given its arguments' dtypes and shapes. No GPU is used."""
    request, uploads = await reader.request(exchange, RECORD_REQUEST)
    if uploads.parts:
        raise InvalidRequest(f"the part {brief(min(uploads.parts))} is an array. Give only its dtype and shape.")
    return json_reply(await engine.record(exchange.owner, request))


@router.get("/{module}", responses=gives(ModuleInfo, JSON))
async def describe_module(module: str, exchange: Authorized, engine: TheEngine) -> Reply:
    """Describe a module again."""
    return json_reply(await engine.describe(exchange.owner, module))


@router.delete("/{module}", status_code=204)
async def delete_module(module: str, exchange: Authorized, engine: TheEngine) -> Reply:
    """Remove a module from the cache."""
    await engine.compiler.delete(exchange.owner, module)
    return Reply([], _TEXT, status_code=204)


@router.get("/{module}/ptx", responses=gives(None, _TEXT))
async def module_ptx(module: str, exchange: Authorized, engine: TheEngine) -> Reply:
    """The module's PTX."""
    artifact, _ = await engine.build(exchange.owner, module)
    if artifact.ptx is None:
        raise Unsupported("the module was sent as machine code, and has no PTX.")
    return Reply([artifact.ptx.encode()], _TEXT)


@router.get("/{module}/cubin", responses=gives(None, _BINARY))
async def module_cubin(module: str, exchange: Authorized, engine: TheEngine) -> Reply:
    """The module's machine code, as a cubin."""
    artifact, _ = await engine.build(exchange.owner, module)
    if artifact.image is None:
        raise Unsupported(f"the module is for {artifact.arch}, and has no machine code for this device.")
    return Reply([artifact.image], _BINARY)


@router.get("/{module}/sass", responses=gives(None, _TEXT))
async def module_sass(module: str, exchange: Authorized, engine: TheEngine) -> Reply:
    """The module's machine code, disassembled."""
    artifact, _ = await engine.build(exchange.owner, module)
    return Reply([(await engine.compiler.sass(exchange.owner, artifact)).encode()], _TEXT)
