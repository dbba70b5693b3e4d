"""Real servers for tests, and a plain HTTP caller."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil
import pytest

from family import named, running_kernel
from launchbay.scheduler.discovery import nvidia_gpu_present

HAS_GPU = nvidia_gpu_present()
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
READY = "Launchbay is ready on "


class Caller:
    def __init__(self, url, key=None):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.http = httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False)

    def post(self, path, **request):
        reply = self.http.post(path, json=request)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def compile(self, **request):
        return self.post("/kernels/compile", **request)

    def launch(self, **request):
        return self.post("/launch", **request)

    def output(self, name, **request):
        return self.launch(**request)["outputs"][name]["data"]

    def refused(self, code, path="/launch", **request):
        """The problem document of a request that must fail with this code."""
        return problem(self.http.post(path, json=request), code)


def problem(reply, code):
    assert reply.headers["content-type"] == "application/problem+json", reply.text[:2000]
    assert reply.json()["code"] == code, reply.text
    return reply.json()


def wait_for(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


class Server(Caller):
    """A `launchbay serve` process, on the CPU device and with a data folder of its own unless told otherwise."""

    def __init__(self, *arguments, env=None, key=None):
        self._folder = tempfile.TemporaryDirectory(prefix="launchbay-test-")
        self._log = Path(self._folder.name, "log")
        self._key = key
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("LAUNCHBAY_")}
        own = {"LAUNCHBAY_DEVICES": "cpu", "LAUNCHBAY_PORT": "0", "LAUNCHBAY_DATA_DIR": f"{self._folder.name}/data"}
        self.env = inherited | own | (env or {})
        self.data_dir = Path(self.env["LAUNCHBAY_DATA_DIR"])
        self._command = [sys.executable, "-m", "launchbay", "serve", *map(str, arguments)]

    def __enter__(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self.env, stdout=subprocess.PIPE, stderr=log, text=True)
        line = self.process.stdout.readline()
        assert line.startswith(READY), f"the server did not start:\n{self.log}"
        self.url = line.removeprefix(READY).strip()
        super().__init__(self.url, self._key)
        return self

    def __exit__(self, *_):
        self.http.close()
        self.stop()
        self.process.stdout.close()
        unexpected = [
            line
            for line in self.log.splitlines()
            if "request_failed" in line or "worker_failed" in line or "Traceback" in line
        ]
        log = self.log
        self._folder.cleanup()
        assert not unexpected, "\n".join(line for line in log.splitlines() if '"event":"request"' not in line)[-6000:]

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        try:
            return self.process.wait(40)
        finally:
            self.process.kill()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def caller(self, key):
        return Caller(self.url, key)

    @property
    def api(self):
        return psutil.Process(self.process.pid)

    def fork_server(self, name):
        (found,) = wait_for(lambda: named(self.api.children(), f"lb-{name}:fork"))
        return found

    def children(self, name):
        """The "worker", "compile" or "json" processes, oldest first."""
        forked = [child for forks in named(self.api.children(), f"lb-{name}:fork") for child in forks.children()]
        return named(forked, f"lb-{name}", f"lb-{name}:busy")

    def workers(self):
        return self.children("worker")

    def busy_worker(self):
        """Waits for a kernel to run."""
        return wait_for(lambda: list(filter(running_kernel, self.workers())))[0]

    def busy_compiler(self):
        """Waits for a compile to run."""
        return wait_for(lambda: named(self.children("compile"), "lb-compile:busy"))[0]

    def metric(self, name):
        lines = self.http.get("/metrics").text.splitlines()
        return sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith((f"{name} ", f"{name}{{")))
