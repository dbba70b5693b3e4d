"""The private server of Client.local()."""

import asyncio
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from client.support import add, environment
from launchbay import AsyncClient, Client, Unauthorized, Unavailable


def assert_all_end(processes):
    assert processes
    for process in psutil.wait_procs(processes, timeout=30)[1]:
        assert process.status() == psutil.STATUS_ZOMBIE


def test_it_is_private_quiet_and_leaves_nothing(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    before = set(psutil.Process().children())
    with ThreadPoolExecutor(1) as thread:  # the server must outlive the thread that started it
        started = thread.submit(Client.local, "cpu")
    with started.result() as gpu:
        assert gpu.launch(**add(expect={"c": [5, 7, 9]})).verification.passed
        with Client(gpu.url, key="") as stranger, pytest.raises(Unauthorized):
            stranger.devices()
        (server,) = set(psutil.Process().children()) - before
        processes = [server, *server.children(recursive=True)]
    assert_all_end(processes)
    assert not list(tmp_path.glob("launchbay-*")) and capfd.readouterr() == ("", "")


def test_it_ends_when_its_parent_is_killed(tmp_path):
    program = "from launchbay import Client; gpu = Client.local('cpu'); print(gpu.url, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], env=environment(TMPDIR=str(tmp_path)), **pipes) as parent:
        assert parent.stdout.readline().startswith(b"http://127.0.0.1:")
        processes = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert_all_end(processes)
    assert not list(tmp_path.glob("launchbay-*"))


def test_the_async_client_has_one_too():
    async def main():
        async with AsyncClient.local("cpu") as gpu:
            return await gpu.launch(**add())

    assert asyncio.run(main())["c"].tolist() == [5, 7, 9]


def test_a_failure_to_start_gives_the_servers_reason():
    with pytest.raises(Unavailable, match=r"did not start.*abacus"):
        Client.local("abacus")
