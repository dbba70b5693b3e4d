"""Child processes, whose output goes to log files."""

import contextlib
import http.client
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

HOST = "127.0.0.1"
ROOT = Path(__file__).parents[1]
_START_SECONDS = 120
_STOP_SECONDS = 3


def start_python(arguments: list[str], log: Path, env: dict[str, str]) -> subprocess.Popen[bytes]:
    """No setting of Launchbay's is inherited, so that its defaults are what is measured."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LAUNCHBAY_")}
    with log.open("ab") as output:
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, cwd=ROOT, env=inherited | env, stdout=output, stderr=output)


def last_line(log: Path) -> str:
    return log.read_text(errors="replace").strip().rpartition("\n")[2]


class Server:
    """A Python module that listens on the `--port` it is given. With no `probe` path, a connection shows it ready."""

    def __init__(self, arguments: list[str], probe: str | None, log: Path, env: dict[str, str]) -> None:
        with socket.create_server((HOST, 0)) as spare:
            self.port: int = spare.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"
        self.start_seconds: float | None = None
        self._probe = probe
        self._log = log
        self._began = time.monotonic()
        self._process = start_python(["-m", *arguments, "--port", str(self.port)], log, env)

    def wait(self) -> None:
        while not self._ready():
            if self._process.poll() is not None:
                raise RuntimeError(f"it exited: {last_line(self._log)}")
            if time.monotonic() > self._began + _START_SECONDS:
                raise TimeoutError(f"it was not ready in {_START_SECONDS} s")
            time.sleep(0.02)
        self.start_seconds = time.monotonic() - self._began

    def _ready(self) -> bool:
        with contextlib.closing(http.client.HTTPConnection(HOST, self.port, timeout=5)) as connection:
            try:
                connection.connect()
                if self._probe is None:
                    return True
                connection.request("GET", self._probe)
                return connection.getresponse().status == 200
            except OSError:
                return False

    def family(self) -> list[psutil.Process]:
        if self._process.poll() is not None:
            return []
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]

    def memory_bytes(self) -> int:
        """The proportional set size of all its processes, in which shared pages count once."""
        total = 0
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().pss
        return total

    def stop(self) -> None:
        family = self.family()
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_SECONDS)
        for process in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
