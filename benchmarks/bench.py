"""What the suites share: the servers, the amount of work, and the handling of failures."""

import json
import tempfile
import traceback
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks.peers import handbuilt, kcoral, remote_calls
from benchmarks.rows import Reading
from benchmarks.servers import Server, last_line, start_python
from benchmarks.timing import WrongResult
from benchmarks.workloads import Connect, LaunchbayCaller, connect
from launchbay import Client
from launchbay.client.results import DeviceList
from launchbay.protocol.results import DeviceInfo

LAUNCHBAY = "Launchbay"
HAND_BUILT, RPYC, KCORAL = "hand-built", "RPyC", "KCoral"
NVRTC, CUPTI, KERNEL_TUNER, DRIVER = "NVRTC", "CUPTI", "Kernel-Tuner", "driver"
LOAD_INLINE = "load_inline"
NVCC, PYTORCH = "nvcc", "PyTorch"
PEER_PACKAGES = {
    NVCC: "cutlass_library",
    HAND_BUILT: "cupy",
    RPYC: "rpyc",
    KCORAL: "kcoral",
    NVRTC: "cuda",
    CUPTI: "torch",
    DRIVER: "cupy",
    LOAD_INLINE: "torch",
    PYTORCH: "torch",
    KERNEL_TUNER: "kernel_tuner",
}
_SERVED = {HAND_BUILT: handbuilt, RPYC: remote_calls, KCORAL: kcoral}
_PROGRAM_SECONDS = 180


class Absent(Exception):
    """A measurement that cannot be made in this run, through no fault."""


@dataclass(frozen=True)
class Scale:
    seconds: float = 1.0  # the usual time box
    add_sizes: tuple[int, ...] = (1024, 50_000, 1 << 20, 1 << 24)
    wide_sizes: tuple[int, ...] = (1009, 1_000_003)
    clients: int = 16
    faults: int = 6
    large_bytes: int = 1 << 30
    judged_elements: int = 1 << 24
    whole_space: bool = False


QUICK = Scale(0.02, (1024, 50_000), (101,), clients=2, faults=2, large_bytes=1 << 20, judged_elements=4096)


class Bench:
    def __init__(self, devices: str, peers: list[str], scale: Scale, logs: Path, scratch: Path) -> None:
        self.scale = scale
        self.scratch = scratch
        self._devices = devices
        self._peers = peers
        self._logs = logs
        self._servers: list[Server] = []
        self._starts: dict[str, Future[Server]] = {}
        self._threads = ThreadPoolExecutor(len(_SERVED))

    def start_launchbay(self, keys: str = "") -> Server:
        """A new server with an empty data folder."""
        arguments = ["launchbay", "serve", "--devices", self._devices, "--data-dir", tempfile.mkdtemp(dir=self.scratch)]
        server = Server(arguments, "/readyz", self._log(LAUNCHBAY), {"LAUNCHBAY_KEYS": keys})
        self._servers.append(server)
        server.wait()
        return server

    @cached_property
    def server(self) -> Server:
        return self.start_launchbay()

    @cached_property
    def client(self) -> Client:
        return connect(self.server.url)

    @cached_property
    def devices(self) -> DeviceList:
        return self.client.devices()

    @property
    def device(self) -> DeviceInfo:
        return self.devices[0]

    def need_gpu(self) -> None:
        if self.device.backend != "cuda":
            raise Absent("needs a GPU")

    def need(self, peer: str) -> None:
        if peer not in self._peers:
            raise Absent("left out")
        if find_spec(PEER_PACKAGES[peer]) is None:
            raise Absent("not installed")

    def start_peers(self, peers: Iterable[str]) -> None:
        """Begins in the background, since KCoral takes most of a minute."""
        for peer in peers:
            if peer not in self._starts:
                self._starts[peer] = self._threads.submit(self._start_peer, peer)

    def _start_peer(self, peer: str) -> Server:
        self.need(peer)
        adapter = _SERVED[peer]
        server = Server(adapter.COMMAND, adapter.PROBE, self._log(peer), self._peer_environment(peer))
        self._servers.append(server)
        server.wait()
        if peer == KCORAL:
            kcoral.warm_every_worker(server.port)
        return server

    def peer(self, peer: str) -> Server:
        self.start_peers([peer])
        return self._starts[peer].result()

    def settle(self) -> None:
        """Waits until no peer is starting, so that each has the processors to itself."""
        for start in self._starts.values():
            start.exception()

    def connector(self, name: str) -> Connect:
        if name == LAUNCHBAY:
            return partial(LaunchbayCaller, self.server.url)
        return partial(_SERVED[name].Caller, self.peer(name).port)

    def ask(self, peer: str, module: str, question: dict[str, Any]) -> Any:
        """Runs a peer that is a program, which replaces the question in a JSON file with its answer."""
        self.need(peer)
        self.need_gpu()
        file = self.scratch / f"{peer}.json"
        file.write_text(json.dumps(question))
        process = start_python(["-m", module, str(file)], self._log(peer), self._peer_environment(peer))
        try:
            if process.wait(_PROGRAM_SECONDS):
                raise RuntimeError(f"it exited: {last_line(self._log(peer))}")
        finally:
            process.kill()
        return json.loads(file.read_text())

    def read(self, name: str, measure: Callable[..., Reading], *args: Any, **kwargs: Any) -> Reading:
        """A failure becomes the reading, and the run goes on."""
        try:
            return measure(*args, **kwargs)
        except Exception as error:
            return self.explain(name, error)

    def in_rounds(self, measures: Mapping[str, Callable[[], Reading]], rounds: int) -> dict[str, Reading]:
        """The contestants take turns, so that a machine whose speed drifts treats them alike. Each keeps its median."""
        readings: dict[str, list[Reading]] = {name: [] for name in measures}
        for _ in range(rounds):
            for name, measure in measures.items():
                readings[name].append(self.read(name, measure))
        return {name: Reading.middle(each) for name, each in readings.items()}

    def explain(self, name: str, error: Exception) -> Reading:
        if isinstance(error, Absent):
            return Reading(problem=str(error))
        with self._log(f"{name}-failures").open("a") as log:
            traceback.print_exception(error, file=log)
        kind = "wrong result" if isinstance(error, WrongResult) else f"failed with {type(error).__name__}"
        return Reading(problem=f"{kind}: {' '.join(str(error).split())[:200]}", failed=True)

    def stop_servers(self) -> None:
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(Server.stop, self._servers))
        self._servers.clear()

    def _log(self, name: str) -> Path:
        return self._logs / f"{name.lower()}.log"

    def _peer_environment(self, peer: str) -> dict[str, str]:
        """Compiler caches start empty, as Launchbay's does."""
        folder = self.scratch / peer
        return {"CUPY_CACHE_DIR": str(folder / "cupy"), "CUDA_CACHE_PATH": str(folder / "driver")}
