"""What HAProxy, with deploy/haproxy.cfg, adds to a launch.

Two float32 arrays are sent and one is returned. The kernel sets one element, so the device hardly counts.
"""

import argparse
import contextlib
import grp
import os
import pwd
import secrets
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.servers import HOST, ROOT, Server
from benchmarks.timing import Attempt
from benchmarks.workloads import ADD, connect, ensure_equal

_SIZES = (1024, 50_000, 1 << 20, 16 << 20)
_WARMUPS, _FEWEST = 2, 5


@contextlib.contextmanager
def _balancer(program: str, node: Server, folder: Path) -> Iterator[str]:
    """Yields its URL. All three of its servers are the one node, so both routes meet the same warm worker."""
    with socket.create_server((HOST, 0)) as listener:
        env = {f"BALANCER_NODE{number}": f"{HOST}:{node.port}" for number in (1, 2, 3)} | {
            "BALANCER_BIND": f"fd@{listener.fileno()}",
            "BALANCER_SOCKET": str(folder / "admin"),
            "BALANCER_USER": pwd.getpwuid(os.getuid()).pw_name,
            "BALANCER_GROUP": grp.getgrgid(os.getgid()).gr_name,
        }
        command = [program, "-db", "-f", str(ROOT / "deploy/haproxy.cfg")]
        process = subprocess.Popen(command, env=env, pass_fds=[listener.fileno()], stdout=sys.stderr)
        url = f"http://{HOST}:{listener.getsockname()[1]}"
    try:
        yield url
    finally:
        process.kill()
        process.wait()


def _medians(urls: list[str], key: str, size: int, seconds: float) -> tuple[list[float], int]:
    """Milliseconds by each route, and the samples of each. The routes take turns, so that noise falls on both."""
    a, c = np.random.default_rng().random((2, size), np.float32)
    expected = np.concatenate([a[:1] + 1, c[1:]])
    with contextlib.ExitStack() as stack:
        kernels = [stack.enter_context(connect(url, key)).compile(source=ADD)["add"] for url in urls]
        attempts = [
            Attempt(partial(add, a, [1.0], c, 1, threads=1), lambda result: ensure_equal(result["c"], expected))
            for add in kernels
        ]
        rounds: list[list[float]] = []
        deadline = time.monotonic() + seconds
        while len(rounds) < _WARMUPS + _FEWEST or time.monotonic() < deadline:
            rounds.append([attempt.milliseconds() for attempt in attempts])
    return [statistics.median(times) for times in zip(*rounds[_WARMUPS:], strict=True)], len(rounds) - _WARMUPS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.balancer", description=__doc__)
    parser.add_argument("--devices", default="auto", help="as for launchbay serve")
    parser.add_argument("--seconds", type=float, default=3, help="for each size")
    parser.add_argument("--sizes", type=int, nargs="+", default=_SIZES, help="elements in each array")
    options = parser.parse_args()
    program = shutil.which("haproxy") or shutil.which("/usr/sbin/haproxy") or sys.exit("haproxy is not installed.")
    key = secrets.token_hex(16)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="launchbay-")))
        arguments = ["launchbay", "serve", "--devices", options.devices, "--data-dir", str(folder / "data")]
        node = Server(arguments, "/readyz", folder / "log", {"LAUNCHBAY_KEYS": key})
        stack.callback(node.stop)
        node.wait()
        urls = [node.url, stack.enter_context(_balancer(program, node, folder))]
        print("| Elements | Direct, ms | Through HAProxy, ms | Added, ms | Samples |\n|---|---|---|---|---|")
        for size in options.sizes:
            (direct, balanced), samples = _medians(urls, key, size, options.seconds)
            print(f"| {size:,} | {direct:.3f} | {balanced:.3f} | {balanced - direct:.3f} | {samples} |", flush=True)


if __name__ == "__main__":
    main()
