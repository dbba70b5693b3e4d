"""The routes that describe the service itself."""

import asyncio
from importlib.metadata import version

from launchbay.api.exchange import Answer, Exchange
from launchbay.api.replies import json_answer
from launchbay.compiler import toolkit
from launchbay.protocol.errors import Unavailable
from launchbay.protocol.results import Devices, Versions

VERSION = version("launchbay")


async def devices(exchange: Exchange) -> Answer:
    """The working devices, and the versions of the software that drives them."""
    lanes = exchange.service.fleet.working
    gpu = next((lane.crew.opened for lane in lanes if lane.crew.opened.driver), None)
    nvrtc, ptx = await asyncio.to_thread(lambda: (toolkit.nvrtc_version(), toolkit.ptx_version()))
    versions = Versions(gpu.driver if gpu else None, gpu.runtime if gpu else None, nvrtc, ptx, VERSION)
    return json_answer(Devices([lane.crew.info for lane in lanes], versions))


async def healthz(exchange: Exchange) -> Answer:
    """The process is alive."""
    return json_answer({"status": "alive"})


async def readyz(exchange: Exchange) -> Answer:
    """The service is able to launch, and is not shutting down."""
    if exchange.service.draining:
        raise Unavailable("the service is shutting down.")
    if not any(lane.ready for lane in exchange.service.fleet.lanes.values()):
        raise Unavailable("no device is able to launch. The server's log has the reason.")
    return json_answer({"status": "ready"})
