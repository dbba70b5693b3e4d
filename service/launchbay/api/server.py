"""Starts the service, keeps it tidy, and drains it on a signal."""

import asyncio
import contextlib
import gc
import resource
import signal
import socket
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import cast

import uvicorn
import uvloop
from prometheus_client import REGISTRY

from launchbay import log as logs
from launchbay.api.access import Access, is_loopback
from launchbay.api.app import Application
from launchbay.api.bodies import BodyReader
from launchbay.api.connection import Connection
from launchbay.api.metrics import ServiceCollector
from launchbay.engine.engine import Engine
from launchbay.log import log
from launchbay.processes.sandbox import why_no_landlock
from launchbay.protocol.errors import Unavailable
from launchbay.settings import Settings
from launchbay.store import Store, StoreError

_KEEP_ALIVE_SECONDS = 75
_SWEEP_SECONDS = 1
_OBJECTS_BETWEEN_COLLECTIONS = 5000  # at the usual 700, a batch's launches would be searched again and again
_THREADS = 64  # most wait for the disk, and a few large buffers must not take them all
_LINGER_SECONDS = 3  # for a load balancer to see /readyz fail, where the service listens beyond loopback


class _Server(uvicorn.Server):
    def __init__(self, app: Application, engine: Engine) -> None:
        settings = engine.settings
        config = uvicorn.Config(
            app,
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=cast(int, settings.drain_seconds),
        )
        super().__init__(config)
        self._app = app
        self._engine = engine
        self.failure: Exception | None = None

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, self._drain, number)
        yield

    def _drain(self, number: int) -> None:
        settings = self._engine.settings
        if number == signal.SIGTERM:
            default = 0 if is_loopback(settings.host) else _LINGER_SECONDS
            self.config.timeout_lame_duck = cast(
                int, default if settings.linger_seconds is None else settings.linger_seconds
            )
        self.force_exit = self.should_exit and number == signal.SIGINT
        self.should_exit = self._app.state.draining = True
        log("info", "draining")

    async def sweep(self) -> None:
        patience = self._engine.settings.stall_seconds
        while True:
            await asyncio.sleep(min(_SWEEP_SECONDS, patience / 2))
            for connection in list(self.server_state.connections):
                cast(Connection, connection).check_progress(time.monotonic(), patience)
            if not self._engine.scheduler.working:
                self.failure = Unavailable("workers cannot be started on any device any more.")
                self.should_exit = True


def _announce(settings: Settings, engine: Engine, listener: socket.socket, made_key: str | None) -> None:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    devices = {id: device.pool.info.name for id, device in engine.scheduler.devices.items()}
    log("info", "started", host=settings.host, port=port, devices=devices, data_dir=engine.store.path)
    lines = [f"Launchbay is ready on {url}"]
    if settings.devices == ["auto"] and "cpu" in devices:
        lines.append("No NVIDIA GPU was found, so kernels run on the CPU device: real results, but no timings.")
    if made_key is not None:
        lines.append(f"No LAUNCHBAY_KEYS are set, so this key is kept in {engine.store.path / 'key'}:")
        lines.append(f'  curl -H "Authorization: Bearer {made_key}" {url}/devices')
    print("\n".join(lines), flush=True)


async def _run(settings: Settings, store: Store, listener: socket.socket) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
    made_key = None if settings.keys or is_loopback(settings.host) else store.default_key()
    access = Access([made_key] if made_key else settings.keys, settings.max_queue)
    async with Engine(settings, store) as engine:
        reader = BodyReader(settings)
        REGISTRY.register(ServiceCollector(engine, access, reader.budget))
        server = _Server(Application(engine, access, reader), engine)
        listener.listen(server.config.backlog)
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        with contextlib.closing(reader.parsers), server.capture_signals():
            _announce(settings, engine, listener, made_key)
            sweeping = asyncio.create_task(server.sweep())
            await server.serve([listener])
            sweeping.cancel()
    if server.failure is not None:
        raise server.failure


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Connections inherit these, so a client whose machine has gone is noticed in a minute.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ((socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 10), (socket.TCP_KEEPCNT, 3)):
        listener.setsockopt(socket.IPPROTO_TCP, option, value)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise Unavailable(
            f"cannot listen on {host}, port {port}: {error.strerror}. Choose with --host and --port."
        ) from None
    return listener


def serve(settings: Settings) -> None:
    """Runs until a signal. Raises LaunchbayError if the service cannot start or go on."""
    if settings.sandbox and (reason := why_no_landlock()):
        raise Unavailable(
            f"{reason}. Without it, a kernel's #include could read the server's files. "
            "If you trust every client, use --no-sandbox."
        )
    logs.configure(settings.log_level)
    warnings.simplefilter("ignore")  # NumPy warns about odd uploads, in text that is not JSON and may quote them
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        with _bind(settings.host, settings.port) as listener:
            uvloop.run(_run(settings, Store(settings), listener))
    except StoreError as error:
        raise Unavailable(str(error)) from None
