"""Starts children by forking a process that has done their imports and has never seen a key or a request.

Children die with the fork server, and the fork server with the service, however that ends.
"""

import asyncio
import contextlib
import ctypes
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from launchbay.processes.channel import ParentChannel

T = TypeVar("T")
_PR_SET_PDEATHSIG, _PR_SET_NAME = 1, 15
_INHERITED = (
    "PATH",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
)


def clean_environment() -> dict[str, str]:
    """Only what a child needs to find its libraries and devices."""
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {"OPENBLAS_NUM_THREADS": "1"}


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def name_process(name: str) -> None:
    """What `ps` and `top` call this process, after the prefix `lb-`. Linux keeps 12 characters of it."""
    ctypes.CDLL(None).prctl(_PR_SET_NAME, f"lb-{name}".encode())


class Child(Generic[T]):
    """A running child. `on_close` is called when it has gone, also after `kill`."""

    def __init__(self, pid: int, channel: ParentChannel[T]) -> None:
        self.pid = pid
        self.channel = channel

    def kill(self) -> None:
        if not self.channel.closed:  # else the pid may be another process's by now
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)


class ForkServer:
    """Each child runs `main(sock, *arguments)` of the module `entry`, and `preload` names more to import first.

    In `ps` the children are `lb-NAME`, and the fork server is `lb-NAME:fork`.
    """

    def __init__(
        self, name: str, entry: str, preload: Sequence[str] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, name, entry, *preload]
        self._environment = clean_environment() | dict(environment or {})
        self._start()

    def _start(self) -> None:
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                self._command,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=self._environment,
                start_new_session=True,
            )

    async def spawn(
        self, arguments: Sequence[object], incoming: Any, on_message: Callable[[T], None], on_close: Callable[[], None]
    ) -> Child[T]:
        """Start a child whose messages are of the type `incoming`. Raises OSError if that cannot be done."""
        if self._process.poll() is not None:
            self._control.close()
            self._start()
        ours, theirs = socket.socketpair()
        try:
            with theirs:
                socket.send_fds(self._control, [msgspec.msgpack.encode(arguments)], [theirs.fileno()])
            ours.setblocking(False)
            pid = await asyncio.get_running_loop().sock_recv(ours, 4)
            if not pid:
                raise ChildProcessError("the fork server ended before it started a child")
        except BaseException:
            ours.close()
            raise
        return Child(int.from_bytes(pid, "little"), ParentChannel(ours, incoming, on_message, on_close))

    def preload(self, name: str) -> None:
        """Import one more module, for the children to come."""
        if name not in self._command:
            self._command.append(name)
            with contextlib.suppress(OSError):  # it has died, and its successor imports the module
                self._control.send(name.encode())

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._control.close()


def _run_child(name: str, main: Callable[..., None], sock: socket.socket, arguments: list[object]) -> None:
    status = 0
    try:
        die_with_parent()
        name_process(name)
        os.setpgid(0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        null = os.open(os.devnull, os.O_RDONLY)
        os.dup2(null, 0)
        os.close(null)
        sock.sendall(os.getpid().to_bytes(4, "little"))
        main(sock, *arguments)
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
        status = 1
    finally:
        os._exit(status)


def _serve(name: str, entry: str, *preload: str) -> None:
    die_with_parent()
    name_process(f"{name}:fork")
    gc.disable()  # imports leave little garbage, and looking for it takes a good part of their time
    for module in preload:
        importlib.import_module(module)
    main = importlib.import_module(entry).main
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control = socket.socket(fileno=0)
    while True:
        data, fds, _, _ = socket.recv_fds(control, 1 << 16, 1)
        if not data:
            return
        if not fds:
            importlib.import_module(data.decode())
            gc.freeze()
            continue
        with socket.socket(fileno=fds[0]) as sock:
            if os.fork() == 0:
                _run_child(name, main, sock, msgspec.msgpack.decode(data))


if __name__ == "__main__":
    _serve(*sys.argv[1:])
