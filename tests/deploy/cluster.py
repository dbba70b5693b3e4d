"""Real nodes that share a data folder, the committed HAProxy configuration before them, and a load."""

import contextlib
import csv
import grp
import itertools
import os
import pwd
import socket
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from deploy.deploy_kit import KEY, ROOT, port_of, program, reserve_port
from harness import Caller, Server, wait_for


class Nodes(contextlib.ExitStack):
    """Each node keeps its port when it is replaced."""

    def __init__(self, count, folder, key=KEY, **settings):
        super().__init__()
        self._env = {f"LAUNCHBAY_{name.upper()}": str(value) for name, value in settings.items()}
        self._env |= {"LAUNCHBAY_DATA_DIR": str(folder), "LAUNCHBAY_KEYS": key or ""}
        self._key = key
        self.ports = [port_of(self.enter_context(reserve_port())) for _ in range(count)]

    def __enter__(self):
        with contextlib.ExitStack() as on_failure, ThreadPoolExecutor() as pool:
            on_failure.push(self)
            self.current = list(pool.map(self._start, self.ports))
            on_failure.pop_all()
        return self

    def _start(self, port):
        return self.enter_context(Server("--port", port, env=self._env, key=self._key))

    def replace(self, index):
        self.current[index] = self._start(self.ports[index])


class Balancer(Caller):
    def __init__(self, ports):
        self._command = [program("haproxy"), "-db", "-f", ROOT / "deploy/haproxy.cfg"]
        self._ports = ports

    def __enter__(self):
        with contextlib.ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as listener:
            self._socket = Path(stack.enter_context(tempfile.TemporaryDirectory()), "admin")
            env = {f"BALANCER_NODE{number}": f"127.0.0.1:{port}" for number, port in enumerate(self._ports, 1)}
            assert len(env) == 3, "a node that is not named would get the configuration's default address"
            env |= {
                "BALANCER_BIND": f"fd@{listener.fileno()}",
                "BALANCER_SOCKET": str(self._socket),
                "BALANCER_USER": pwd.getpwuid(os.getuid()).pw_name,
                "BALANCER_GROUP": grp.getgrgid(os.getgid()).gr_name,
            }
            process = stack.enter_context(subprocess.Popen(self._command, env=env, pass_fds=[listener.fileno()]))
            stack.callback(process.kill)
            super().__init__(url := f"http://127.0.0.1:{port_of(listener)}", KEY)
            stack.callback(self.http.close)
            self.url = url
            wait_for(self._socket.exists)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def stats(self, field):
        """One of HAProxy's figures, for each node."""
        with socket.socket(socket.AF_UNIX) as admin:
            wait_for(lambda: admin.connect_ex(str(self._socket)) == 0)
            admin.sendall(b"show stat\n")
            with admin.makefile() as reply:
                return [row[field] for row in csv.DictReader(reply) if row["svname"].startswith("node")]

    def wait_until_up(self):
        wait_for(lambda: self.stats("status") == ["UP"] * 3)


class Failed(Exception):
    pass


class Load:
    """Clients that repeat `work(send, number)` and never retry. They stop by themselves after two minutes."""

    _MOST_SECONDS, _MOST_ROUNDS = 120, 100_000

    def __init__(self, url, work, clients=6):
        self.rounds = []
        self.failures = []  # the request's id, when it was sent, and what went wrong
        self._url, self._work, self._clients = url, work, clients
        self._numbers = itertools.count()
        self._stop = threading.Event()

    def __enter__(self):
        self._deadline = time.monotonic() + self._MOST_SECONDS
        self._pool = ThreadPoolExecutor(self._clients)
        self._running = [self._pool.submit(self._client) for _ in range(self._clients)]
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._pool.shutdown()
        for client in self._running:
            client.result()

    def run_on(self, rounds=30):
        goal = len(self.rounds) + rounds
        wait_for(lambda: len(self.rounds) >= goal or any(client.done() for client in self._running))

    def _client(self):
        with Caller(self._url, KEY).http as http:

            def send(method, path, **body):
                id, sent = f"load-{next(self._numbers)}", time.monotonic()
                try:
                    reply = http.request(method, path, headers={"X-Request-ID": id}, **body)
                    return reply.raise_for_status()
                except httpx.HTTPError as error:
                    self.failures.append((id, sent, repr(error)))
                    raise Failed from None

            while not self._stop.wait(0.02) and time.monotonic() < self._deadline:
                if (number := next(self._numbers)) > self._MOST_ROUNDS:
                    return
                with contextlib.suppress(Failed):
                    self._work(send, number)
                    self.rounds.append(number)
