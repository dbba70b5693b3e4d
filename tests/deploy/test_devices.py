"""One service, several devices."""

import contextlib
import functools
import json
import os
import subprocess
import sys

import psutil
import pytest

from deploy.deploy_kit import ADD, SPIN, add, begin_launch, store
from harness import Server, wait_for

IDS = ["cpu:0", "cpu:1", "cpu:2"]


@pytest.fixture(scope="module")
def three():
    with Server("--devices", ",".join(IDS)) as server:
        yield server


@pytest.fixture
def host(three):
    wait_for(lambda: three.metric("launchbay_requests_in_progress") == 0)
    return three


@contextlib.contextmanager
def occupied(host, device, waiting):
    """A launch holds the device, and this many wait behind it. It is they that show in the metrics."""
    host.compile(source=SPIN["source"])
    queued, admitted = counts(host)
    with contextlib.ExitStack() as stack:
        for _ in range(1 + waiting):
            stack.callback(begin_launch(host, **SPIN, device=device, timeout=100).close)
        wait_for(lambda: counts(host) == (queued + waiting, admitted + waiting + 1))
        yield


def counts(host):
    return host.metric("launchbay_queue_length"), host.metric("launchbay_requests_in_progress")


def listed(host):
    return [device["id"] for device in host.http.get("/devices").json()["devices"]]


def test_a_launch_runs_on_the_device_that_it_names(host):
    assert listed(host) == IDS
    module, buffer = host.compile(source=ADD)["module"], store(host, [1, 2])
    for number, device in enumerate(IDS):
        result = host.launch(**add({"buffer": buffer}, number, 2, module=module), device=device)
        assert (result["device"], result["outputs"]["c"]["data"]) == (device, [1 + number, 2 + number])


@pytest.mark.parametrize("device", ["cpu:3", "cuda:0"])
def test_an_unknown_device_is_refused_with_the_known_ones(host, device):
    assert ", ".join(IDS) in host.refused("unknown_device", **add([1], 1, 1), device=device)["detail"]


def kill_running_worker(host, device):
    """The launch that it was running is the only one to fail."""
    with contextlib.closing(begin_launch(host, **SPIN, device=device, timeout=100)) as connection:
        host.busy_worker().kill()
        assert json.load(connection.getresponse())["code"] == "unavailable"


def test_a_failed_device_leaves_the_others_serving_and_comes_back(host, request):
    launch = add([1], 1, 1)
    for device in IDS:
        host.launch(**launch, device=device)
    wait_for(lambda: all(host.metric(f'launchbay_device_spares{{device="{device}"}}') == 1 for device in IDS))
    # A new worker inherits this limit, and so runs out of descriptors as it opens its device.
    forks = host.fork_server("worker")
    mend = functools.partial(forks.rlimit, psutil.RLIMIT_NOFILE, limits := forks.rlimit(psutil.RLIMIT_NOFILE))
    request.addfinalizer(mend)
    forks.rlimit(psutil.RLIMIT_NOFILE, (min(worker.num_fds() for worker in host.workers()) - 2, limits[1]))
    for _ in ("the worker", "the spare"):
        kill_running_worker(host, "cpu:0")
        assert [host.output("c", **launch, device=other) for other in IDS[1:]] == [[2], [2]]

    wait_for(lambda: listed(host) == IDS[1:])
    assert host.http.get("/readyz").status_code == 200
    assert host.metric("launchbay_device_ready") == 2
    assert host.launch(**launch)["device"] == "cpu:1"
    assert "cpu:0" in host.refused("unavailable", **launch, device="cpu:0")["detail"]

    mend()
    wait_for(lambda: listed(host) == IDS, 60)
    assert host.output("c", **launch, device="cpu:0") == [2]


def test_the_least_busy_device_is_chosen(host):
    request = add([1], 1, 1)
    host.compile(source=ADD)
    with occupied(host, "cpu:0", waiting=2):
        assert host.launch(**request)["device"] == "cpu:1"
        with contextlib.ExitStack() as shortest:
            shortest.enter_context(occupied(host, "cpu:1", waiting=1))
            assert host.launch(**request)["device"] == "cpu:2"
            with occupied(host, "cpu:2", waiting=2), contextlib.closing(begin_launch(host, **request)) as waiter:
                wait_for(lambda: counts(host) == (6, 9))
                shortest.close()
                assert json.load(waiter.getresponse())["device"] == "cpu:1"


@pytest.mark.gpu
@pytest.mark.parametrize(("visible", "served"), [("0", "cuda:0"), ("", "cpu")])
def test_only_visible_cards_are_served(visible, served):
    with Server("--devices", "auto", env={"CUDA_VISIBLE_DEVICES": visible}) as host:
        assert listed(host) == [served]
        result = host.launch(**add([1], 1, 1))
        assert (result["device"], result["outputs"]["c"]["data"]) == (served, [2])


@pytest.mark.parametrize(("devices", "visible"), [("cuda", ""), pytest.param("auto", "99", marks=pytest.mark.gpu)])
def test_a_server_that_wants_a_gpu_and_sees_none_stops(devices, visible, tmp_path):
    command = [sys.executable, "-m", "launchbay", "serve", "--devices", devices, "--port", "0", "--data-dir", tmp_path]
    env = os.environ | {"CUDA_VISIBLE_DEVICES": visible}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2, result
    assert "cuda:0 cannot be opened" in result.stderr
    assert "Traceback" not in result.stderr
