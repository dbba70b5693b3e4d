"""The server that one would write for a single kernel: FastAPI, with CuPy in a worker behind a multiprocessing pipe.

It has uvloop and httptools, no access log, raw bytes both ways and a kernel compiled at start. The route talks to the
pipe without a thread. It checks nothing. The caller keeps one http.client connection and reads into its result.
"""

import http.client
import multiprocessing
import sys
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.peers.adder import Adder
from benchmarks.servers import HOST
from benchmarks.workloads import Array

COMMAND = ["benchmarks.peers.handbuilt"]
PROBE = None
_JOINED_BYTES = 1 << 16  # below this, a copy is cheaper than a second send


class Caller:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection(HOST, port, timeout=30)

    def launch(self, kernel: str, a: Array, b: Array) -> Array:
        parts = [a.data.cast("B"), b.data.cast("B")]
        body = b"".join(parts) if a.nbytes < _JOINED_BYTES else parts
        self._connection.request("POST", f"/{kernel}", body, {"Content-Length": str(2 * a.nbytes)})
        reply = self._connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"status {reply.status}: {reply.read()!r}")
        c = np.empty_like(a)
        reply.readinto(c.data.cast("B"))
        return c


def _work(pipe: Connection) -> None:
    add = Adder()
    pipe.send_bytes(b"ready")
    while True:
        a, b = np.frombuffer(pipe.recv_bytes(), np.float32).reshape(2, -1)
        pipe.send_bytes(add(a, b).data.cast("B"))


def _serve(port: int) -> None:
    import uvicorn
    from fastapi import FastAPI, Request, Response

    pipe, far_end = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=_work, args=(far_end,), daemon=True).start()
    far_end.close()
    pipe.recv_bytes()
    app = FastAPI()

    @app.post("/add")
    async def add(request: Request) -> Response:
        pipe.send_bytes(await request.body())
        return Response(pipe.recv_bytes(), media_type="application/octet-stream")

    uvicorn.run(app, host=HOST, port=port, loop="uvloop", http="httptools", ws="none", access_log=False)


if __name__ == "__main__":
    _serve(int(sys.argv[-1]))
