"""A killed process, a full disk and a damaged file each cost at most the request in hand."""

import itertools
import random
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest

from compiler.compiler_kit import endless
from family import stopped
from harness import Server, problem, wait_for
from safety.safety_kit import Wire, fresh, message, occupy, queued, reserved, settings, settled, spin
from samples import add, npy


def works(caller):
    return caller.output("c", **add()) == [5, 7, 9]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def descendants(server):
    return server.api.children(recursive=True)


def test_killed_idle_and_spare_workers_cost_no_request(shared):
    for chosen in (slice(0, 1), slice(-1, None), slice(None)):
        assert works(shared)
        wait_for(lambda: shared.metric("launchbay_device_spares"))
        for worker in shared.workers()[chosen]:
            worker.kill()
        assert works(shared) and works(shared.caller("bob"))
        assert shared.http.get("/readyz").status_code == 200


def test_a_killed_running_worker_costs_only_its_request(shared):
    running, worker = occupy(shared)
    with running, Wire(shared, message(spin(0))) as own, Wire(shared, message(spin(0), key="bob")) as other:
        wait_for(lambda: queued(shared) == 2)
        worker.kill()
        reply = running.reply()
        problem(reply, "unavailable")
        assert reply.headers["retry-after"]
        assert own.reply().status_code == other.reply().status_code == 200
    settled(shared)


def test_a_frozen_worker_is_ended_by_its_deadline(shared):
    shared.launch(**spin(0))
    with Wire(shared, message(spin(40, timeout=2))) as wire:
        worker = shared.busy_worker()
        worker.suspend()
        problem(wire.reply(), "timeout")
    wait_for(lambda: gone(worker))
    assert works(shared)


def test_a_killed_compiler_costs_at_most_its_request(shared):
    shared.launch(**fresh())
    for compiler in shared.children("compile"):
        compiler.kill()
    shared.launch(**fresh())
    with Wire(shared, message({"source": endless().source}, "/kernels/compile")) as wire:
        for _ in range(2):
            compiler = shared.busy_compiler()
            compiler.kill()
            wait_for(lambda compiler=compiler: not compiler.is_running())
        problem(wire.reply(), "compile_error")
    assert shared.output("x", **fresh()) == [1]


@pytest.mark.parametrize("name", ["worker", "compile", "json"])
def test_a_killed_fork_server_is_replaced(shared, name):
    forks = shared.fork_server(name)
    family = [forks, *forks.children()]
    forks.kill()
    wait_for(lambda: all(map(gone, family)))
    assert shared.output("x", **fresh() | {"args": [[0] * 20_000]})[:2] == [1, 0]


def test_one_kill_of_the_fork_server_while_several_spares_start_is_one_failure():
    with Server() as server:
        forks = server.fork_server("worker")
        for _ in range(2):
            server.refused("timeout", **spin(40, timeout=0.01))
        wait_for(lambda: server.metric("launchbay_device_spares") >= 3)
        with stopped(forks):
            for worker in server.workers():
                worker.kill()
            wait_for(lambda: not server.metric("launchbay_device_spares"))
            time.sleep(0.2)  # until it has been asked for their replacements
            forks.kill()
        assert works(server)
        assert server.log.count("worker_start_failed") >= 3 and server.process.poll() is None


def test_idle_workers_and_compilers_retire():
    with Server(env=settings(idle_seconds=0.5)) as server:
        (first,) = server.workers()
        assert works(server)
        wait_for(lambda: gone(first) and not server.children("compile"))
        wait_for(lambda: len(server.workers()) == server.metric("launchbay_device_spares") == 1)
        assert works(server)


def test_the_server_is_unready_and_then_exits_when_no_worker_can_start():
    with Server() as server:
        assert works(server)
        wait_for(lambda: server.metric("launchbay_device_spares"))
        forks = server.fork_server("worker")
        forks.rlimit(psutil.RLIMIT_NOFILE, (7, 7))  # enough to fork, but not to open a device
        for worker in server.workers():
            worker.kill()
        with Wire(server, message(add())) as waiting:
            wait_for(lambda: server.http.get("/readyz").status_code == 503)
            assert server.http.get("/healthz").status_code == 200
            problem(waiting.reply(), "unavailable")
        assert server.process.wait(30) != 0
        assert "worker_start_failed" in server.log and "cannot be started" in server.log


def test_sigterm_finishes_what_it_can_and_ends_the_rest_at_the_deadline():
    with Server(env=settings(linger_seconds=1, drain_seconds=3)) as server:
        running, _ = occupy(server, 2)
        with running, Wire(server, message(spin(40))) as long, Wire(server, message(bytes(1 << 20))[:-1]) as stalled:
            wait_for(lambda: queued(server))
            children = descendants(server)
            server.process.send_signal(signal.SIGTERM)
            wait_for(lambda: server.http.get("/readyz").status_code == 503)
            assert running.reply().status_code == 200
            assert server.process.wait(20) == 0
            assert b"200 OK" not in long.rest() + stalled.rest()
        wait_for(lambda: all(map(gone, children)))


def test_sigkill_leaves_no_child_and_loses_no_acknowledged_buffer(tmp_path):
    env, acknowledged, enough = settings(data_dir=tmp_path), {}, threading.Event()

    def upload(url, seed):
        chance = random.Random(seed)
        for number in itertools.count():
            content = npy(np.frombuffer(chance.randbytes(chance.choice([10, 100_000, 3_000_000])), np.uint8))
            try:
                acknowledged[httpx.post(f"{url}/buffers", content=content, trust_env=False).json()["id"]] = content
            except httpx.TransportError:
                return
            if number == 3:
                enough.set()

    with Server(env=env) as server, ThreadPoolExecutor(3) as threads:
        running, _ = occupy(server)
        compiling = Wire(server, message({"source": endless().source}, "/kernels/compile"))
        server.busy_compiler()
        half = Wire(server, message(npy(np.ones(30 << 20, np.int8)), "/buffers")[: 20 << 20])
        wait_for(lambda: reserved(server) and any((tmp_path / "partial").iterdir()))
        uploads = [threads.submit(upload, server.url, seed) for seed in range(3)]
        with running, compiling, half:
            children = descendants(server)
            enough.wait(60)
            server.stop(signal.SIGKILL)
        assert [each.result() for each in uploads] == [None] * 3
        wait_for(lambda: all(map(gone, children)), 10)

    with Server(env=env) as server:
        listed = [buffer["id"] for buffer in server.http.get("/buffers").json()["buffers"]]
        assert len(acknowledged) >= 4 and acknowledged.keys() <= set(listed)
        assert len(listed) == len(list(tmp_path.glob("buffers/*/" + "?" * 32))) <= len(acknowledged) + 3
        for buffer in listed:
            reply = server.http.get(f"/buffers/{buffer}")  # the server checks the content against the id
            assert reply.status_code == 200 and reply.content == acknowledged.get(buffer, reply.content)
        assert not any((tmp_path / "partial").iterdir())


def test_damaged_files_are_never_served(tmp_path):
    content = npy(np.float32([1, 2, 3]))
    with Server(env=settings(data_dir=tmp_path)) as server:
        module = server.compile(source=add()["source"])["module"]
        buffer = server.http.post("/buffers", content=content).json()["id"]
    for path in [*tmp_path.glob("modules/**/*"), *tmp_path.glob("buffers/**/*")]:
        if path.is_file() and (data := path.read_bytes()):
            path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with Server(env=settings(data_dir=tmp_path)) as server:
        problem(server.http.get(f"/kernels/{module}"), "unknown_module")
        assert works(server)
        problem(server.http.get(f"/buffers/{buffer}"), "unknown_buffer")
        server.refused("unknown_buffer", **add(args={"a": {"buffer": buffer}}))
        server.http.post("/buffers", content=content)
        assert server.output("c", **add(args={"a": {"buffer": buffer}})) == [5, 7, 9]


def test_a_full_disk_fails_only_storing(tmp_path):
    script = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
    wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*wrapper, "true"], capture_output=True).returncode:
        pytest.skip("needs program: unshare, with leave to mount a tmpfs")
    server = Server(env=settings(data_dir=tmp_path))
    server._command[:0] = wrapper
    with server:
        disk = Path(f"/proc/{server.process.pid}/root{tmp_path}")
        upload = message(npy(np.ones(2 << 20, np.int8)), "/buffers")
        with Wire(server, upload[:10_000]) as wire, (disk / "filler").open("wb", buffering=0) as filler:
            wait_for(lambda: any((disk / "partial").iterdir()))
            filler.write(bytes(4 << 20))
            wire.send(upload[10_000:])
            problem(wire.reply(), "storage_full")
        server.refused("storage_full", **add(keep=["c"]))
        assert server.output("x", **fresh()) == [1]
        assert server.compile(source=fresh()["source"])["kernels"]
        assert server.http.get("/readyz").status_code == 200
        (disk / "filler").unlink()
        assert server.launch(**add(keep=["c"]))["buffers"]
