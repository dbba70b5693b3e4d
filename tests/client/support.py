"""Kernels and tools that the client's and the command line's tests share."""

import asyncio
import contextlib
import inspect
import os
import re
import socket
import struct
import threading
from urllib.parse import urlsplit

from launchbay import AsyncClient, zeros

ADD = """__global__ void add(const float* a, const float* b, float* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b[i];
}"""
COPY = """__global__ void copy(const void* from, void* to, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) ((char*)to)[i] = ((const char*)from)[i];
}"""


def add(**fields):
    return {"source": ADD, "threads": 3, "args": {"a": [1, 2, 3], "b": [4, 5, 6], "c": zeros(3), "n": 3}} | fields


def environment(**variables):
    """This process's environment, without any server that the person running the tests has chosen."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("LAUNCHBAY_URL", "LAUNCHBAY_KEY")}
    return inherited | variables


class Awaited:
    """An AsyncClient that tests can call as they call a Client."""

    def __init__(self, *arguments, **settings):
        self.client = AsyncClient(*arguments, **settings)
        self.runner = asyncio.Runner()

    def __getattr__(self, name):
        member = getattr(self.client, name)
        if not inspect.iscoroutinefunction(member):
            return member
        return lambda *arguments, **fields: self.runner.run(member(*arguments, **fields))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self.runner.close()


def read_message(stream):
    """The head and the body of one HTTP message that states its length."""
    head = read_head(stream)
    return head, read_body(head, stream)


def read_head(stream):
    return b"".join(iter(lambda: stream.readline().replace(b"\r\n", b"\n").lstrip(b"\n"), b"")).replace(b"\n", b"\r\n")


def read_body(head, stream):
    length = re.search(rb"(?i)content-length: (\d+)", head)
    return stream.read(int(length[1])) if length else b""


class Proxy:
    """Stands before a real server, as a load balancer would. Each request meets the next action of the script.

    An action is the bytes to answer with, or a function of the Visit. After the script, requests are passed on.
    """

    def __init__(self, upstream, *script, tls=None):
        self.upstream = urlsplit(upstream)
        self.script = list(script)
        self.heads = []
        self.connections = []
        self.tls = tls
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=self.listener.accept()[:1], daemon=True).start()

    def _serve(self, sock):
        with contextlib.suppress(OSError, EOFError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sock = self.tls.wrap_socket(sock, server_side=True) if self.tls else sock
            self.connections.append(sock)
            with sock, sock.makefile("rb") as stream:
                while head := read_head(stream):
                    self.heads.append(head)
                    action = self.script.pop(0) if self.script else Visit.pass_on
                    visit = Visit(self.upstream, sock, stream, head)
                    action(visit) if callable(action) else visit.answer(action)


class Visit:
    def __init__(self, upstream, sock, stream, head):
        self.upstream, self.sock, self.stream, self.head = upstream, sock, stream, head

    def fetch(self):
        with socket.create_connection((self.upstream.hostname, self.upstream.port)) as sock:
            sock.sendall(self.head + b"\r\n" + read_body(self.head, self.stream))
            with sock.makefile("rb") as stream:
                return read_message(stream)

    def pass_on(self):
        head, body = self.fetch()
        self.sock.sendall(head + b"\r\n" + body)

    def answer(self, reply):
        read_body(self.head, self.stream)
        self.sock.sendall(reply)

    def hang_up(self):
        self.answer(b"")
        raise EOFError

    def reset(self):
        self.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        raise EOFError
