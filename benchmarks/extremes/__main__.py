"""Sends extreme requests to a server of its own, and asks for /healthz beside them: `python -m benchmarks.extremes`.

It exits with 1 if a request fails the server, if a reply or the server's memory is out of proportion to the job, or if
/healthz waits too long. The server runs under a cap on its memory.
"""

import argparse
import contextlib
import http.client
import json
import multiprocessing
import re
import sys
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from benchmarks.extremes.requests import TABLE, Extremes, Request
from benchmarks.soak import MIB, Service, serving

_MEMORY_CAP = 1536 * MIB
_REQUEST_SECONDS = 120
# What a reply and the API process's memory may come to: a fixed part, so much for each byte of the request and of the
# arrays that it asks for, and so much for each step, variant or launch. With 32 axes, one byte is 70 of JSON.
_REPLY_BYTES = 256 << 10, 70, 4 << 10
_MEMORY_BYTES = 48 * MIB, 12, 16 << 10


@dataclass
class Costs:
    statuses: Counter[int] = field(default_factory=Counter)
    reply_bytes: int = 0
    memory_bytes: int = 0
    seconds: float = 0
    faults: list[str] = field(default_factory=list)


def _allowed(request: Request, fixed: int, for_each_byte: int, for_each_part: int) -> int:
    return fixed + for_each_byte * (len(request.body or b"") + request.job_bytes) + for_each_part * request.parts


def _memory(pid: int, name: str) -> int:
    return 1024 * int(re.findall(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


def _send(service: Service, request: Request, costs: Costs) -> None:
    pid, started = service.process.pid, time.monotonic()
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # its peak starts again from now
    before = _memory(pid, "VmRSS")
    with contextlib.closing(http.client.HTTPConnection(service.address, timeout=_REQUEST_SECONDS)) as connection:
        headers = {"Authorization": f"Bearer {service.keys[0]}", "Content-Type": request.form}
        connection.request(request.method, request.path, request.body, headers)
        reply = connection.getresponse()
        size = len(reply.read())
    grown = _memory(pid, "VmHWM") - before
    costs.statuses[reply.status] += 1
    costs.reply_bytes, costs.memory_bytes = max(costs.reply_bytes, size), max(costs.memory_bytes, grown)
    costs.seconds = max(costs.seconds, time.monotonic() - started)
    memory = _allowed(request, *_MEMORY_BYTES) + 3 * request.held_bytes
    if reply.status >= 500 or size > _allowed(request, *_REPLY_BYTES) or grown > memory:
        body = request.body or b""
        shown = f"{request.path[:40]} {body[:200]!r}...{body[-200:]!r}"
        costs.faults.append(f"status {reply.status}, {size} bytes of reply and {grown} of memory for {shown}")


def _probe(address: str, pid: int, worst: Any) -> None:
    """Keeps the longest wait, and the most processor time that the server used during one."""
    connection, server_clock = http.client.HTTPConnection(address), ~pid << 3 | 2
    while True:
        started = time.monotonic(), time.clock_gettime(server_clock)
        connection.request("GET", "/healthz")
        connection.getresponse().read()
        worst[0] = max(worst[0], time.monotonic() - started[0])
        worst[1] = max(worst[1], time.clock_gettime(server_clock) - started[1])
        time.sleep(0.005)


def _extremes(service: Service, seed: int) -> Extremes:
    caller = service.caller(0)
    paths = json.loads(caller.send("GET", "/openapi.json"))["paths"]
    module = json.loads(caller.send("POST", "/kernels/compile", json.dumps({"source": TABLE}).encode()))["module"]
    routes = [(method.upper(), path) for path in paths for method in paths[path]]
    return Extremes(seed, routes, caller.send("GET", f"/kernels/{module}/cubin"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="default: every kind of request")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=20, help="requests of each kind")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--longest-wait", type=float, default=100, metavar="MS", help="of /healthz")
    options = parser.parse_args()
    context, faults = multiprocessing.get_context("fork"), []
    with serving(options.device, 1) as service:
        extremes, worst = _extremes(service, options.seed), context.RawArray("d", 2)
        service.process.rlimit(psutil.RLIMIT_DATA, (_MEMORY_CAP, _MEMORY_CAP))
        probe = context.Process(target=_probe, args=(service.address, service.process.pid, worst), daemon=True)
        probe.start()
        print("kind          longest s  reply KiB  memory MiB  /healthz ms  (server's CPU ms)  statuses")
        for kind in options.kinds or extremes.kinds:
            costs, worst[:] = Costs(), [0, 0]
            for _ in range(options.rounds):
                _send(service, extremes.kinds[kind](), costs)
            wait, busy = (1000 * seconds for seconds in worst)
            sizes = f"{costs.reply_bytes >> 10:10} {costs.memory_bytes // MIB:11}"
            print(
                f"{kind:13} {costs.seconds:9.2f} {sizes} {wait:12.0f} {busy:18.0f}  {dict(costs.statuses)}", flush=True
            )
            faults += costs.faults + [f"/healthz waited {wait:.0f} ms beside {kind}"] * (wait > options.longest_wait)
        faults += [] if probe.is_alive() else ["/healthz failed"]
        probe.kill()
    print(*faults, "FAILED" if faults else "passed", sep="\n")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
