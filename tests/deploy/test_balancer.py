"""The committed HAProxy configuration before three nodes."""

import io
import json
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from deploy.cluster import Balancer, Load, Nodes
from deploy.deploy_kit import (
    ADD,
    KEY,
    ROOT,
    SPIN,
    add,
    begin,
    events,
    port_of,
    program,
    reserve_port,
    store,
)
from harness import problem, wait_for
from launchbay import Client, ConnectionFailed, zeros
from launchbay.protocol import npy

N = 64


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    program("haproxy")
    # 3 s is the default of a node that listens beyond loopback.
    with Nodes(3, tmp_path_factory.mktemp("data"), linger_seconds=3) as nodes, Balancer(nodes.ports) as balancer:
        yield nodes, balancer
        for node in nodes.current:
            node.process.send_signal(signal.SIGINT)


@pytest.fixture
def nodes(cluster):
    nodes, _ = cluster
    for index, node in enumerate(nodes.current):
        if node.process.poll() is not None:
            nodes.replace(index)
    return nodes


@pytest.fixture
def balancer(cluster, nodes):
    _, balancer = cluster
    balancer.wait_until_up()
    return balancer


class Work:
    """Stores an array, adds to it with a module that is known by its id alone, and checks the sum."""

    def __init__(self, balancer):
        self.module = balancer.compile(source=ADD)["module"]
        self.stored = {}

    def __call__(self, send, number):
        values = list(range(number, number + N))
        id = send("POST", "/buffers", json={"dtype": "int32", "data": values}).json()["id"]
        self.stored[id] = values
        result = send("POST", "/launch", json=add({"buffer": id}, number, N, module=self.module)).json()
        assert result["outputs"]["c"]["data"] == [value + number for value in values]

    def assert_nothing_lost(self, caller):
        assert self.stored
        for id, values in self.stored.items():
            assert np.load(io.BytesIO(caller.http.get(f"/buffers/{id}").content)).tolist() == values


def launches(node):
    return [each for each in events(node, "request") if each["route"] == "/launch"]


def busy_nodes(nodes):
    return [node for node in nodes.current if node.metric("launchbay_requests_in_progress")]


def test_what_one_node_compiled_and_stored_is_used_on_the_others(nodes, balancer):
    for index, first in enumerate(nodes.current):
        module = first.compile(source=f"{ADD} // {index}")["module"]
        buffer = store(first, [index, 10, 20])
        for other in [*nodes.current, balancer]:
            assert other.output("c", **add({"buffer": buffer}, 1, 3, module=module)) == [index + 1, 11, 21]
            assert other.compile(source=f"{ADD} // {index}")["cached"]


def test_a_busy_node_is_passed_over_and_stops_when_its_client_leaves(nodes, balancer):
    body = json.dumps(SPIN | {"timeout": 20}).encode()
    spinning = begin(balancer, "/launch", body[:1], len(body))
    (busy,) = wait_for(lambda: busy_nodes(nodes))
    spinning.send(body[1:])  # a body that comes after its head takes another path through HAProxy
    before = len(launches(busy))
    for number in range(6):
        assert balancer.output("c", **add([1], number, 1)) == [1 + number]
    assert len(launches(busy)) == before
    spinning.close()
    wait_for(lambda: len(launches(busy)) > before)
    assert launches(busy)[-1]["code"] == "client_gone"


def test_a_body_reaches_the_node_before_it_has_all_been_sent(nodes, balancer):
    values = np.arange(4 << 20, dtype=np.int32)
    body = npy.encode_header("int32", values.shape) + values.tobytes()
    upload = begin(balancer, "/buffers", body[:8192], len(body))
    wait_for(lambda: busy_nodes(nodes))
    upload.send(body[8192:])
    id = json.load(upload.getresponse())["id"]
    upload.close()
    assert balancer.http.get(f"/buffers/{id}").content == body


def test_large_arrays_and_errors_pass_through_unchanged(balancer):
    a = np.arange(300_000, dtype=np.int32)
    with Client(balancer.url, KEY) as gpu:
        for b in range(3):
            result = gpu.launch(source=ADD, threads=a.size, args={"a": a, "b": b, "c": zeros(a.size), "n": a.size})
            assert np.array_equal(result["c"], a + b)
    balancer.refused("timeout", **SPIN, timeout=0.05)
    problem(balancer.http.post("/launch", content=bytes(4 << 20), headers={"Authorization": "none"}), "unauthorized")
    for path in ("/metrics", "/metrics?x", "/%6detrics"):
        problem(balancer.http.get(path), "not_found")


def test_a_rolling_restart_fails_no_request(nodes, balancer):
    work = Work(balancer)
    with Load(balancer.url, work) as load:
        load.run_on()
        for index in range(3):
            assert nodes.current[index].stop() == 0
            assert events(nodes.current[index], "uvicorn.error") == [], "the drain ran out of time"
            nodes.replace(index)
            balancer.wait_until_up()
            wait_for(lambda index=index: launches(nodes.current[index]))
    assert load.failures == []
    work.assert_nothing_lost(balancer)


def test_a_killed_node_costs_only_its_requests_in_flight(nodes, balancer):
    work, victim = Work(balancer), nodes.current[0]
    with Load(balancer.url, work) as load:
        load.run_on()
        victim.process.send_signal(signal.SIGSTOP)  # so that it is sure to have a request when it dies
        load.run_on(10)
        wait_for(lambda: int(balancer.stats("scur")[0]))
        victim.stop(signal.SIGKILL)
        balancer.stats("status")  # HAProxy has had a turn to see the connections close
        died = time.monotonic()
        load.run_on()
        nodes.replace(0)
        balancer.wait_until_up()
        wait_for(lambda: launches(nodes.current[0]))
    assert load.failures
    assert [failure for failure in load.failures if failure[1] > died] == []
    work.assert_nothing_lost(nodes.current[0])


@pytest.mark.parametrize("warm", [False, True], ids=["new connection", "kept connection"])
def test_a_launch_that_may_have_run_is_sent_nowhere_else(nodes, balancer, warm):
    """Neither by HAProxy nor by the client, for which a kept connection that fails may only have been stale."""
    with Client(balancer.url, KEY) as gpu, ThreadPoolExecutor() as pool:
        for _ in range(3 if warm else 0):
            gpu.devices()
        launch = pool.submit(gpu.launch, **SPIN, timeout=20)
        (victim,) = wait_for(lambda: busy_nodes(nodes))
        victim.stop(signal.SIGKILL)
        assert isinstance(launch.exception(), ConnectionFailed)


def test_a_node_without_keys_is_not_published(tmp_path):
    with Nodes(1, tmp_path, key=None) as nodes, Balancer(nodes.ports * 3) as balancer:
        assert nodes.current[0].http.get("/devices").status_code == 200
        problem(balancer.http.get("/devices"), "forbidden")


def test_with_no_node_a_client_is_told_to_send_again():
    with reserve_port() as nobody, Balancer([port_of(nobody)] * 3) as balancer:
        reply = balancer.http.post("/launch", json=add([1], 1, 1))
    assert problem(reply, "unavailable")["status"] == reply.status_code == 503
    assert reply.headers["retry-after"] == "1"


def test_the_benchmark_runs():
    program("haproxy")
    command = [sys.executable, "-m", "benchmarks.balancer", "--devices", "cpu", "--seconds", "0", "--sizes", "1024"]
    row = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()[-1]
    assert re.fullmatch(r"\| 1,024 (\| -?[\d.]+ ){3}\| 5 \|", row)
