"""RPyC with CuPy in the server's own process: no HTTP, no isolation and no checks.

Arrays go by value as bytes, and the remote method is looked up once. Compression is off, Nagle's algorithm is off and
messages are not cut into RPyC's 64 kB pieces, since each of those defaults slows it.
"""

import socket
import sys
import threading
from typing import Any

import numpy as np

from benchmarks.peers.adder import Adder
from benchmarks.servers import HOST
from benchmarks.workloads import Array

COMMAND = ["benchmarks.peers.remote_calls"]
PROBE = None


def _open(sock: socket.socket, **methods: Any) -> Any:
    import rpyc

    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    stream = type("WholeStream", (rpyc.SocketStream,), {"MAX_IO_CHUNK": 1 << 30})(sock)
    service = type("AddService", (rpyc.Service,), methods)
    return rpyc.connect_channel(rpyc.Channel(stream, compress=False), service)


class Caller:
    def __init__(self, port: int) -> None:
        self._connection = _open(socket.create_connection((HOST, port)))
        self._kernels = {"add": self._connection.root.add}

    def launch(self, kernel: str, a: Array, b: Array) -> Array:
        return np.frombuffer(self._kernels[kernel](a.tobytes(), b.tobytes()), np.float32)


def _serve(port: int) -> None:
    adder = Adder()

    def add(_service: object, a: bytes, b: bytes) -> bytes:
        return adder(np.frombuffer(a, np.float32), np.frombuffer(b, np.float32)).tobytes()

    with socket.create_server((HOST, port)) as listener:
        while True:
            connection = _open(listener.accept()[0], exposed_add=add)
            threading.Thread(target=connection.serve_all, daemon=True).start()


if __name__ == "__main__":
    _serve(int(sys.argv[-1]))
