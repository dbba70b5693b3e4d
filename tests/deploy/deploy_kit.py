"""What the deployment tests share: programs, ports, and a launch whose result is known."""

import http.client
import json
import os
import shutil
import socket
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).parents[2]
KEY = "deployment-test-key"
ADD = """__global__ void add(const int* a, int b, int* c, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + b;
}"""
SPIN = {"source": "__global__ void spin(volatile int* stop) { while (!*stop); }", "threads": 1, "args": {"stop": [0]}}


def program(name, first_in=None):
    folders = [*([str(first_in)] if first_in else []), os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"needs program: {name}")


def reserve_port():
    """The port is given to nobody else while this socket is open, yet a server can listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def port_of(holder):
    return holder.getsockname()[1]


def add(a, b, n, **code):
    return (code or {"source": ADD}) | {"threads": n, "args": {"a": a, "b": b, "c": {"shape": [n]}, "n": n}}


def store(caller, values):
    return caller.post("/buffers", dtype="int32", data=values)["id"]


def begin(caller, path, start, length=None):
    """The connection of a request that has not been answered. With `length`, its body goes on after `start`."""
    connection = http.client.HTTPConnection(urlsplit(caller.url).netloc, timeout=60)
    headers = {"Authorization": f"Bearer {KEY}", "Content-Length": str(length or len(start))}
    connection.request("POST", path, start, headers)
    return connection


def begin_launch(caller, **request):
    return begin(caller, "/launch", json.dumps(request).encode())


def events(server, name):
    """Whole lines alone, since the server may be writing one."""
    return [json.loads(line) for line in server.log.split("\n")[:-1] if f'"event":"{name}"' in line]
