"""A client that controls every byte on the wire, and the requests that the safety tests share."""

import http.client
import json
import os
import re
import socket
import struct
import time
import uuid
from pathlib import Path

import httpx
import numpy as np

from harness import wait_for
from launchbay.protocol import safetensors
from samples import one

DOUBLE = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }"
TENSORS = {"Content-Type": safetensors.MEDIA_TYPE}


def settings(**values):
    return {f"LAUNCHBAY_{name.upper()}": str(value) for name, value in values.items()}


def spin(seconds, **fields):
    """A launch that takes this long."""
    body = """long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now)); while (now - start < ns);"""
    return one(body, "long long ns", **{"args": [int(seconds * 1e9)], "timeout": 60} | fields)


def fresh():
    """A launch whose code no cache has."""
    return one(f"x[0] = 1; // {uuid.uuid4()}\n", args=[[0]])


def tensors(request, **arrays):
    layout = [(name, array.dtype.name, array.shape) for name, array in arrays.items()]
    header = safetensors.encode_header(layout, {"request": json.dumps(request)})
    return header + b"".join(array.tobytes() for array in arrays.values())


def doubling(count, start=0):
    """A safetensors launch, and the bytes that its reply must end with."""
    x = np.arange(start, start + count, dtype=np.int32)
    body = tensors({"source": DOUBLE, "threads": 1}, x=x)
    x[0] *= 2
    return body, x.tobytes()


def head(length, path="/launch", headers=None, key="ann", method="POST", version="1.1"):
    """A `length` of None means a chunked body."""
    framing = {"Transfer-Encoding": "chunked"} if length is None else {"Content-Length": length}
    fields = {"Host": "localhost", "Authorization": f"Bearer {key}"} | framing | (headers or {})
    lines = [f"{method} {path} HTTP/{version}", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
    return "\r\n".join(lines).encode()


def message(body, *arguments, **keywords):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    return head(len(body), *arguments, **keywords) + body


def chunked(body, size):
    pieces = [body[start : start + size] for start in range(0, len(body), size)]
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])


class Wire:
    def __init__(self, server, data=b"", window=None):
        self.socket = socket.socket()
        self.socket.settimeout(60)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if window:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, window)
        self.socket.connect(("127.0.0.1", httpx.URL(server.url).port))
        self.file = self.socket.makefile("rb")
        self.send(data)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self, reset=False):
        if reset:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.file.close()
        self.socket.close()

    def send(self, data, cuts=()):
        """At each cut, lets the server read what it has been sent, so that it gets the pieces apart."""
        for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
            patience = time.monotonic() + 0.2  # a server that is answering an earlier request may not read at all
            while start and self._unread() and time.monotonic() < patience:
                os.sched_yield()
            self.socket.sendall(data[start:end])

    def _unread(self):
        """Whether bytes wait at the server's end of this connection."""
        server, client = self.socket.getpeername()[1], self.socket.getsockname()[1]
        row = rf":{server:04X} \w+:{client:04X} 01 \w+:(\w+)"
        return any(int(count, 16) for count in re.findall(row, Path("/proc/net/tcp").read_text()))

    def reply_head(self):
        return int(self.file.readline().split()[1]), dict(http.client.parse_headers(self.file))

    def reply(self):
        status, headers = self.reply_head()
        if "transfer-encoding" in headers:
            content = b""
            while size := int(self.file.readline(), 16):
                content += self.file.read(size + 2)[:-2]
            self.file.readline()
        else:
            content = self.file.read(int(headers.get("content-length", -1)))
        return httpx.Response(status, headers=headers, content=content)

    def rest(self):
        """All that comes until the server ends the connection."""
        data = bytearray()
        try:
            while piece := self.file.read1(1 << 20):
                data += piece
        except ConnectionResetError:
            pass
        return bytes(data)


def in_progress(server):
    return server.metric("launchbay_requests_in_progress")


def reserved(server):
    return server.metric("launchbay_reserved_bytes")


def queued(server):
    return server.metric("launchbay_queue_length")


def settled(server):
    """Waits until no request holds a place or any memory."""
    return wait_for(lambda: not (in_progress(server) or reserved(server) or queued(server)))


def occupy(server, seconds=40, key="ann"):
    """Starts a long launch, and returns its connection and its worker once it runs."""
    with Wire(server, message(spin(0), key=key)) as first:
        assert first.reply().status_code == 200
    wire = Wire(server, message(spin(seconds), key=key))
    return wire, server.busy_worker()
