"""The routes that describe the service itself."""

import asyncio

from fastapi import Request
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from launchbay import __version__
from launchbay.api.dependencies import Authorized, TheEngine
from launchbay.api.openapi import gives, router_for
from launchbay.api.replies import JSON, Reply, json_reply
from launchbay.compiler import toolkit
from launchbay.protocol.errors import Unavailable
from launchbay.protocol.results import Devices, Health, Versions

router = router_for("Status")
probes = router_for("Status")


@router.get("/devices", responses=gives(Devices, JSON))
async def devices(_: Authorized, engine: TheEngine) -> Reply:
    """The working devices, and the versions of the software that drives them."""
    pools = [device.pool for device in engine.scheduler.working]
    gpu = next((pool.opened for pool in pools if pool.opened.driver), None)
    nvrtc, ptx = await asyncio.to_thread(lambda: (toolkit.nvrtc_version(), toolkit.ptx_version()))
    versions = Versions(gpu.driver if gpu else None, gpu.runtime if gpu else None, nvrtc, ptx, __version__)
    return json_reply(Devices([pool.info for pool in pools], versions))


@probes.get("/healthz", responses=gives(Health, JSON))
async def healthz() -> Reply:
    """The process is alive."""
    return json_reply(Health("alive"))


@probes.get("/readyz", responses=gives(Health, JSON))
async def readyz(request: Request, engine: TheEngine) -> Reply:
    """The service is able to launch, and is not shutting down."""
    if request.app.state.draining:
        raise Unavailable("the service is shutting down.")
    if not any(device.ready for device in engine.scheduler.devices.values()):
        raise Unavailable("no device is able to launch. The server's log has the reason.")
    return json_reply(Health("ready"))


@probes.get("/metrics", responses=gives(None, "text/plain"))
async def metrics() -> Reply:
    """Metrics in Prometheus's text format."""
    return Reply([generate_latest()], CONTENT_TYPE_LATEST)


PROBE_PATHS = frozenset(probes.url_path_for(endpoint.__name__) for endpoint in (healthz, readyz, metrics))
