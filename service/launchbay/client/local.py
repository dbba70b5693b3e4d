"""A private server in a child process."""

import os
import secrets
import selectors
import subprocess
import sys
import tempfile
import weakref

from launchbay.protocol.errors import Unavailable

_READY = "Launchbay is ready on "
_START_SECONDS = 180
_STOP_SECONDS = 10
_LOG_CHARACTERS = 4000


class LocalServer:
    """Listens on a free loopback port, takes only its own key, and keeps its files in a temporary folder."""

    def __init__(self, devices: str | None) -> None:
        if sys.platform != "linux":
            raise Unavailable(
                "a Launchbay server needs Linux, and the client does not. Set LAUNCHBAY_URL to use one elsewhere."
            )
        self.key = secrets.token_urlsafe(24)
        command = [sys.executable, "-P", "-m", "launchbay", "serve", "--host=127.0.0.1", "--port=0"]
        command += [f"--embedded-in={os.getpid()}", *([f"--devices={devices}"] if devices else [])]
        environment = os.environ | {"LAUNCHBAY_KEYS": self.key, "LAUNCHBAY_LOG_LEVEL": "error"}
        with tempfile.TemporaryFile("a+", errors="replace") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                text=True,
                start_new_session=True,  # Ctrl-C interrupts a call, and leaves the server up for the next
            )
            self.stop = weakref.finalize(self, _stop, process, os.getpid())
            line = _first_line(process)
            if not line.startswith(_READY):
                self.stop()
                log.seek(0)
                cause = log.read()[-_LOG_CHARACTERS:].strip().removeprefix("error: ")
                raise Unavailable(f"the embedded server did not start: {cause or 'it never became ready.'}")
        self.url = line.removeprefix(_READY).strip()


def _first_line(process: "subprocess.Popen[str]") -> str:
    assert process.stdout is not None
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        return process.stdout.readline() if selector.select(_START_SECONDS) else ""


def _stop(process: "subprocess.Popen[str]", owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the client
        return
    with process:
        process.terminate()
        try:
            process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
